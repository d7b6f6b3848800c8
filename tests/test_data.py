import subprocess
import sys

import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.transforms import FaceToEdge

from pygno import from_cells, from_points

SQUARE = [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]]
NAMES = ["material_index", "size", "x", "Nodal Displacement", "batch_id", "field_x", "cell_size"]
NAMES += ["pos", "num_nodes", "_private", "cells", "edge_index", "group_wall", "face"]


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
