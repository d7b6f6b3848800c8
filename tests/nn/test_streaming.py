"""Without gradients, edges come in blocks and nodes in pieces. Neither changes a result."""

import pytest
import torch
from layers import LAYERS
from torch_geometric.data import Batch, Data

from pygno import models
from pygno.nn import Geometry, GNOConv
from pygno.ops import chunking
from pygno.ops.graph import stream

BATCH = torch.repeat_interleave(torch.tensor([70, 0, 1, 90]))
LOCAL = ["nonlinear", "periodic", "own kernel", "local conv", "smooth local", "varying radius"]
LOCAL += ["thinned attention", "gno", "gino", "multiscale", "integral fno"]


def shrink(monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_EDGES", 100)
    monkeypatch.setattr(stream, "EDGES_PER_SOURCE", 0)
    for name, value in {"BLOCK_VALUES": 0, "GPU_BLOCK_VALUES": 0, "LEAST_POINTS": 50}.items():
        monkeypatch.setattr(chunking, name, value)


@pytest.mark.parametrize("name", LOCAL)
def test_blocks_give_what_the_whole_graph_gives(backend, monkeypatch, name):
    layer, n = LAYERS[name]().double().eval(), len(BATCH)
    x, pos, weight = torch.randn(2, n, layer.in_channels), torch.rand(n, 2), torch.rand(n) / n
    call = x.double(), pos.double(), weight.double(), BATCH.to(x.device)
    expected = layer(*call)
    shrink(monkeypatch)
    with torch.no_grad():
        torch.testing.assert_close(layer(*call), expected, rtol=1e-11, atol=1e-12)


def test_no_block_is_much_larger_than_its_limit(monkeypatch):
    shrink(monkeypatch)
    layer, pos = GNOConv(1, 1, 2, 0.1), torch.rand(400, 2)
    with torch.no_grad():
        blocks = list(layer._neighborhoods(Geometry(pos, torch.ones(400))).rows)
    neighbours = (torch.cdist(pos.double(), pos.double()) <= 0.1).sum(1)
    assert max(len(rows.graph.index) for rows in blocks) <= 100 + neighbours.max()
    assert sum(len(rows.graph.index) for rows in blocks) == neighbours.sum()


def test_the_limit_on_edges_holds_for_blocks_too(monkeypatch):
    shrink(monkeypatch)
    with torch.no_grad(), pytest.raises(ValueError, match="joins over 1,000 pairs"):
        GNOConv(1, 1, 2, 2, max_edges=1000)(torch.ones(99, 1), torch.rand(99, 2), torch.ones(99))


@pytest.mark.parametrize(
    "make",
    [
        lambda: models.GINO(1, 2, 2, channels=4, depth=1, resolution=4, skip=True),
        lambda: models.GINO(1, 2, 2, channels=4, depth=1, resolution=4, period=1),
        lambda: models.MultiScaleGNO(1, 2, 2, channels=4, depth=1, cell_size=0.3, skip=True),
        lambda: models.MultiScaleGNO(1, 2, 2, channels=4, depth=1, cell_size=0.12, period=1),
        lambda: models.TransformerNO(1, 2, 2, channels=4, depth=1),
    ],
)
def test_pieces_give_the_outputs_and_gradients_of_the_whole(monkeypatch, make):
    model = make().double()
    data = Batch.from_data_list(
        [
            Data(torch.randn(n, 1), pos=torch.rand(n, 2), quad_weight=torch.rand(n) / n)
            for n in (70, 1, 90)
        ]
    ).apply(torch.Tensor.double, "x", "pos", "quad_weight")
    leaves = [data[key].requires_grad_() for key in ("x", "pos", "quad_weight")]
    queries = torch.rand(400, 2).double(), torch.arange(400) // 150

    def results():
        out = model(data)
        out = out if model.query_lift is None else torch.cat([out, model(data, *queries)])
        return out, *torch.autograd.grad(out.sin().sum(), [*leaves, *model.parameters()])

    expected = results()
    shrink(monkeypatch)
    torch.testing.assert_close(results(), expected, rtol=1e-9, atol=1e-11)
