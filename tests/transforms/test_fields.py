import math
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose
from transforms.samples import KINDS, block, unit_box

import pygno
from pygno import transforms as T
from pygno.quadrature import cell_centers


def test_weights_come_from_faces_or_else_from_points():
    pos = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]])
    half = Data(pos=pos, face=torch.tensor([[0], [1], [2]]))
    assert T.ComputeWeights()(half).quad_weight.tolist() == pytest.approx([1 / 6] * 3 + [0])
    assert T.ComputeWeights("delaunay")(half).quad_weight.sum() == pytest.approx(1)
    assert T.ComputeWeights()(Data(pos=pos)).quad_weight.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="from_cells"):
        T.ComputeWeights()(Data(pos=pos, face=torch.arange(4)[:, None]))
    with pytest.raises(TypeError, match="concave"):
        T.ComputeWeights(concave=True)


def test_fields_become_columns_under_the_names_of_the_file():
    fields = {"x": [5.0, 6], "flow": [[1.0, 2], [3, 4]], "material_index": [0, 1]}
    mesh = pygno.from_cells([0, 1], {"line": [[0, 1]]}, point_fields=fields, cell_fields={"k": [1]})
    data = T.SelectFields(["x", "flow", "pos"], "material_index")(mesh)
    assert data.x.tolist() == [[5, 1, 2, 0], [6, 3, 4, 1]]
    assert torch.equal(data.y, torch.tensor([[0.0], [1.0]]))
    with pytest.raises(ValueError, match=r"no field 'p'.*'flow'.*'material_index'.*'k'"):
        T.SelectFields("p")(mesh)
    with pytest.raises(ValueError, match="CellsToPoints"):
        T.SelectFields("k")(mesh)


@pytest.mark.parametrize("kind", KINDS)
def test_cell_fields_keep_their_integral_on_the_points(kind):
    mesh, measure = unit_box(kind), cell_centers(unit_box(kind))[1]
    mesh.cell_flux = torch.randn(len(measure), 2, dtype=torch.float64)
    mesh.cell_flux[measure == 0] = math.nan
    data = T.CellsToPoints()(mesh)
    torch.testing.assert_close(data.quad_weight @ data.flux, measure @ mesh.cell_flux.nan_to_num())


def test_a_node_takes_the_label_of_its_larger_cell_and_keeps_its_own_fields():
    fields = {"point_fields": {"p": [1.0, 1, 1]}, "cell_fields": {"tag": [9, 4], "p": [0.0, 3]}}
    mesh = pygno.from_cells([0, 1, 3], {"line": [[0, 1], [1, 2]]}, **fields)
    assert T.CellsToPoints()(mesh).tag.tolist() == [9, 4, 4]
    assert T.CellsToPoints()(mesh).p.tolist() == [1, 1, 1]
    assert T.CellsToPoints("p")(mesh).p.tolist() == [0, 2, 3]


def test_a_layer_takes_a_batch_with_queries_as_it_takes_each_sample():
    prepare = Compose([T.SelectFields("u", "u"), T.AddQueries(), T.Coarsen(0.3)])
    samples = [prepare(block("triangle", cells)) for cells in (3, 6, 4)]
    batch = next(iter(DataLoader(samples, batch_size=3)))
    assert batch.query_batch.bincount().tolist() == [16, 49, 25]
    torch.testing.assert_close(batch.query_y, 1 + batch.query_pos[:, :1])
    layer = pygno.nn.GNOConv(1, 2, dim=2, radius=0.5).double()
    out = layer(
        batch.x, (batch.pos, batch.query_pos), batch.quad_weight, (batch.batch, batch.query_batch)
    )
    alone = [layer(data.x, (data.pos, data.query_pos), data.quad_weight) for data in samples]
    torch.testing.assert_close(out, torch.cat(alone))


def test_given_queries_stay_even_if_they_are_as_many_as_the_nodes():
    mesh = block("quad")
    mesh.query_pos, mesh.query_y = torch.rand(16, 2), torch.rand(16, 1)
    data = T.Subsample(5)(T.AddQueries()(mesh))
    assert data.query_pos is mesh.query_pos
    assert data.query_y is mesh.query_y
    assert data.query_batch.tolist() == [0] * 16


def test_the_latent_grid_is_the_midpoint_rule_on_a_box():
    data = T.LatentGrid([1, 2], padding=0.5)(block("triangle", grading=2))
    assert data.latent_pos.tolist() == [[0.5, 0], [0.5, 1]]
    assert data.latent_quad_weight.tolist() == [2, 2]
    fixed = T.LatentGrid(2, (0, 4))(block("quad")).latent_pos.view(2, 2, 2)
    assert fixed[0, 1].tolist() == [1, 3]
    with pytest.raises(ValueError, match="outside"):
        T.LatentGrid(2, (0, 0.5))(block("quad"))


def test_the_example_in_the_manual_runs(monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.chdir(root)
    manual, names = (root / "docs/transforms.md").read_text(encoding="utf-8"), {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert len(names["out"]) == len(names["batch"].query_pos) > len(names["batch"].pos)


def test_queries_set_on_a_batch_stay_with_their_samples():
    batch = next(iter(DataLoader([block("quad")] * 2, batch_size=2)))
    batch.query_pos = torch.rand(32, 2)
    with pytest.raises(ValueError, match="before batching"):
        T.Scale(2)(batch)
    batch.query_batch = (torch.arange(32) >= 3).long()
    scaled = T.Scale(2)(batch)
    assert torch.equal(scaled.query_batch, batch.query_batch)
    assert torch.equal(scaled.query_pos, 2 * batch.query_pos)
