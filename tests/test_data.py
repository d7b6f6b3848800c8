import subprocess
import sys

import pytest
import torch
from torch_geometric import transforms
from torch_geometric.data import Batch
from torch_geometric.transforms import FaceToEdge, LargestConnectedComponents

from pygno import from_cells, from_points
from pygno.models import GNO
from pygno.transforms import AddQueries, ComputeWeights, LatentGrid, Refine

SQUARE = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]
NAMES = ["material_index", "size", "x", "Nodal Displacement", "batch_id", "field_x", "cell_size"]
NAMES += ["pos", "num_nodes", "_private", "cells", "edge_index", "group_wall", "face"]
NAMES += ["query_pos", "query_time", "latent_pos", "latent_quad_weight", "latent_heat"]


def samples():
    fields = {name: torch.arange(8).view(4, 2) + i for i, name in enumerate(NAMES)}
    return fields, [
        from_cells(SQUARE, {"triangle": [[0, 1, 2], [0, 2, 3]]}, point_fields=fields),
        from_points(SQUARE, point_fields=fields),
        from_cells(SQUARE, {"line": [[0, 1]], "quad": [[0, 1, 2, 3]]}, point_fields=fields),
    ]


def test_triangles_quads_and_clouds_share_a_batch_and_come_back():
    _, meshes = samples()
    batch = Batch.from_data_list(meshes)
    assert {name: index.tolist() for name, index in batch.cells().items()} == {
        "triangle": [[0, 1, 2], [0, 2, 3]],
        "line": [[8, 9]],
        "quad": [[8, 9, 10, 11]],
    }
    assert batch.face.T.tolist() == [[0, 1, 2], [0, 2, 3], [8, 9, 10], [8, 10, 11]]
    for mesh, back in zip(meshes, batch.to_data_list(), strict=True):
        torch.testing.assert_close(back.to_dict(), mesh.to_dict(), rtol=0, atol=0)


def test_point_fields_of_any_name_are_intact_in_a_batch():
    fields, meshes = samples()
    batch = Batch.from_data_list(meshes)
    assert batch.x is None
    assert torch.equal(meshes[0]["Nodal Displacement"], fields["Nodal Displacement"])
    torch.testing.assert_close(batch.point_fields(), {k: v.repeat(3, 1) for k, v in fields.items()})


@pytest.mark.parametrize("name", ["index", "size", "material_index", "field_size", "fields"])
def test_cell_fields_of_any_name_are_intact_in_a_batch(name):
    mesh = from_cells(SQUARE, {"quad": [[0, 1, 2, 3]]}, cell_fields={name: [7]})
    batch = Batch.from_data_list([mesh, mesh])
    torch.testing.assert_close(batch.cell_fields(), {name: torch.tensor([7, 7])})
    assert batch.cell_size.tolist() == [4, 4]


def test_queries_and_latent_points_are_not_point_fields_but_their_namesakes_are():
    fields, (mesh, *_) = samples()
    mesh = LatentGrid(2)(AddQueries()(mesh))  # as many points as nodes
    mesh.query_y = torch.ones(4)
    torch.testing.assert_close(mesh.point_fields(), fields)
    torch.testing.assert_close(mesh.query_pos, mesh.pos)
    assert {name: len(v) for name, v in Refine()(mesh).point_fields().items()} == dict.fromkeys(
        NAMES, 9
    )


def islands(pos, cells, labels):
    pos = torch.tensor(pos)
    fields = {"point_fields": {"edge_length": pos[:, 0], "x": pos}, "cell_fields": {"k": labels}}
    return FaceToEdge(False)(from_cells(pos, cells, groups={"top": pos[:, 1] > 0}, **fields))


def test_subgraph_gives_the_mesh_of_whole_pieces():
    pos = [[5.0, 0.0], [6.0, 0.0], [5.0, 1.0], *SQUARE]
    cells = {"triangle": [[0, 1, 2]], "quad": [[3, 4, 5, 6]], "line": [[3, 4], [0, 1], [4, 5]]}
    both = islands(pos, cells | {"vertex": [[0], [1], [2]]}, range(8))
    square = islands(SQUARE, {"quad": [[0, 1, 2, 3]], "line": [[0, 1], [1, 2]]}, [1, 2, 4])
    torch.testing.assert_close(LargestConnectedComponents()(both).to_dict(), square.to_dict())
    part = both.subgraph(torch.tensor([2, 0, 1]))
    assert part.pos[part.cells()["triangle"]].tolist() == [pos[:3]]
    assert part.cell_k.tolist() == [0, 3, 5, 6, 7]
    assert len(both.pos) == 7


def test_subgraph_of_a_cloud_keeps_weights_and_queries():
    cloud = AddQueries()(samples()[1][1])
    part = cloud.subgraph(torch.tensor([3, 1]))
    assert torch.equal(part.quad_weight, cloud.quad_weight[[3, 1]])
    assert torch.equal(part.query_pos, cloud.pos)
    expected = {name: value[[3, 1]] for name, value in cloud.point_fields().items()}
    torch.testing.assert_close(part.point_fields(), expected)


def test_subgraph_refuses_what_would_leave_wrong_weights():
    mesh, cloud, _ = samples()[1]
    with pytest.raises(ValueError, match="ExtractRegion"):
        mesh.subgraph(torch.tensor([0, 1, 2]))
    with pytest.raises(ValueError, match="at most once"):
        cloud.subgraph(torch.tensor([0, 0]))
    with pytest.raises(TypeError, match="Batch"):
        Batch.from_data_list([cloud, cloud]).subgraph(torch.arange(4))


def test_pyg_transforms_see_the_faces():
    assert FaceToEdge()(samples()[1][2]).num_edges == 10


def test_a_new_process_loads_a_mesh_without_pickle_or_any_reader(tmp_path):
    torch.save(samples()[1][0], tmp_path / "mesh.pt")
    script = (
        "import sys, torch; from pygno import MeshData, read;"
        "assert len(torch.load(sys.argv[1], weights_only=True).cells()['triangle']) == 2;"
        "assert not {'meshio', 'pyvista', 'trimesh', 'vtkmodules'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "mesh.pt"], check=True)


@pytest.mark.parametrize(
    ("stretch", "area"),
    [
        (transforms.NormalizeScale(), 4),
        (transforms.RandomScale((3, 3)), 9),
        (transforms.LinearTransformation(torch.tensor([[2.0, 1], [0, 1]])), 2),
    ],
)
def test_a_stretching_transform_of_pyg_leaves_no_stale_weights(stretch, area):
    mesh = from_cells(SQUARE, {"quad": [[0, 1, 2, 3]]})
    stretched = stretch(mesh)
    with pytest.raises(AttributeError, match="NormalizeCoordinates"):
        stretched.quad_weight.sum()
    with pytest.raises(TypeError, match="NormalizeCoordinates"):
        GNO(2, 1, 2)(stretched.update({"x": stretched.pos}))
    assert ComputeWeights()(stretched).quad_weight.sum() == pytest.approx(area, rel=1e-5)
    assert transforms.RandomRotate(90)(mesh).quad_weight.sum() == 1


def test_a_sampling_transform_of_pyg_names_ours():
    with pytest.raises(ValueError, match=r"FixedPoints .* pygno\.transforms\.Subsample"):
        transforms.FixedPoints(2)(from_points(SQUARE))


def test_edges_from_sources_to_queries_are_batched_by_both_counts():
    mesh = from_points(SQUARE[:3])
    mesh.query_pos, mesh.edge_index = torch.rand(2, 2), torch.tensor([[2], [1]])
    assert Batch.from_data_list([mesh, mesh]).edge_index.T.tolist() == [[2, 1], [5, 3]]
