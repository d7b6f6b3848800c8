"""What holds for every transform."""

import copy

import pytest
import torch
from torch_geometric.data import Batch, Data
from transforms.samples import block

import pygno
from pygno import transforms as T

HALF = (0, [0.5, 1])
TRANSFORMS = [
    T.AddBoundaryDistance("left"),
    T.AddBoundaryMask(),
    T.AddNormals(),
    T.AddQueries(),
    T.CellsToPoints(),
    T.Coarsen(0.4),
    T.ComputeWeights(),
    T.ComputeWeights("monte_carlo", density="u", measure=1),
    T.ExtractBoundary(),
    T.ExtractRegion(HALF),
    T.LatentGrid([2, 3], (0, 1), padding=0.1),
    T.NormalizeCoordinates((-1, 2)),
    T.RadiusGraph(0.4),
    T.Refine(),
    T.Refine(2, region=HALF),
    T.Rotate((0, 90)),
    T.Scale([2, 1 / 3]),
    T.SelectFields(["u", "pos"], "left"),
    T.Subsample(7),
]
pytestmark = pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda t: type(t).__name__)


def sample(kind, cells):
    """It has edges, a value for the whole sample, and a last node that no cell uses."""
    mesh = block(kind, cells, jitter=0.3)
    pos = torch.cat([mesh.pos, mesh.pos.new_tensor([[0.21, 0.43]])]).float()
    data = pygno.from_cells(
        pos,
        mesh.cells(),
        point_fields={"u": 1 + pos[:, 0], "material_index": torch.arange(len(pos)) % 3},
        cell_fields={"number": mesh.cell_number},
        groups={"left": pos[:, 0] == 0},
    )
    data.update({"latent_heat": pos[:, 1], "edge_length": pos[:, 1], "speed": torch.ones(1, 1)})
    return T.RadiusGraph(0.3)(data)


def assert_same(a, b):
    assert set(a.keys()) == set(b.keys())
    for key, value in a:
        torch.testing.assert_close(value, b[key], rtol=0, atol=0, msg=key)


def test_every_transform_is_listed(transform):
    assert {type(t).__name__ for t in TRANSFORMS} == set(T.__all__)


def test_the_input_is_unchanged(transform):
    data = sample("triangle", 3)
    before = copy.deepcopy(data)
    transform(data)
    assert_same(data, before)


def test_repr_makes_the_same_transform(transform):
    twin, data = eval(repr(transform), vars(T)), sample("quad", 3)
    results = [(torch.manual_seed(0), t(data))[1] for t in (transform, twin)]
    assert_same(*results)


def test_nothing_is_stale(transform):
    data = transform(sample("triangle", 3))
    n = len(data.pos)
    assert data.pos.dtype == data.quad_weight.dtype == data.u.dtype == torch.float32
    assert data.quad_weight.shape == data.groups()["left"].shape == (n,)
    assert {"u", "material_index", "latent_heat", "edge_length"} <= set(data.point_fields())
    assert all(len(value) == len(data.cell_size) for value in data.cell_fields().values())
    assert data.speed.shape == (1, 1)
    if len(data.cell_size) and getattr(transform, "quadrature", None) is None:
        fresh = pygno.from_cells(data.pos, data.cells())
        torch.testing.assert_close(data.quad_weight, fresh.quad_weight)
        assert sorted(data.face.T.tolist()) == sorted(fresh.face.T.tolist())
    if "edge_index" in data:
        radius = getattr(transform, "radius", 0.3)
        assert data.edge_index.tolist() == pygno.radius_graph(data.pos, radius).tolist()


def test_a_batch_gives_what_its_samples_give(transform):
    samples = [sample("triangle", 3), sample("quad", 4), sample("triangle", 2)]
    for data in samples:
        del data.edge_index
    torch.manual_seed(0)
    alone = Batch.from_data_list([transform(data) for data in samples], follow_batch=["u"])
    torch.manual_seed(0)
    assert_same(transform(Batch.from_data_list(samples, follow_batch=["u"])), alone)


def test_what_is_set_on_a_batch_is_carried_along(transform):
    batch = T.RadiusGraph(0.5)(Batch.from_data_list([sample("triangle", 3), sample("quad", 2)]))
    batch.prediction = batch.u.clone()
    result = transform(batch)
    assert torch.equal(result.prediction, result.u)


def test_a_plain_data_gives_what_a_mesh_gives(transform):
    mesh = sample("triangle", 3)
    keys = ("pos", "face", "quad_weight", "u", "group_left")
    torch.manual_seed(0)
    plain = transform(Data(**{key: mesh[key] for key in keys}, num_nodes=len(mesh.pos)))
    torch.manual_seed(0)
    full = transform(mesh)
    assert type(plain) is Data
    assert Batch.from_data_list([plain, plain]).num_nodes == 2 * len(plain.pos)
    assert all(torch.equal(plain[key], full[key]) for key in ("pos", "quad_weight", "u"))
