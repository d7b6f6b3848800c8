"""Files that solvers, meshers and scanners wrote, with counts and measures from other readers."""

import json

import pytest
import torch
from numpy.testing import assert_allclose
from torch_geometric.data import Batch

from pygno import from_cells, from_points, read, write

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*(convex hull|time steps|after the third|surface|bound none)"
)


def assert_same(mesh, other, rtol=0.0):
    assert set(mesh.keys()) == set(other.keys())
    for key, value in mesh.items():
        assert_allclose(other[key].reshape(value.shape), value, rtol=rtol, err_msg=key)


def test_files_load_survive_writing_and_batch(shared, subtests, tmp_path, capfd):
    cases = json.loads((shared / "meshes/expected.json").read_text())
    assert len(cases) >= 38
    for case in cases:
        name = case["file"]
        with subtests.test(name):
            mesh = read(shared / "meshes" / name, dtype=torch.float64)
            n = case["points_used" if name.endswith(".STL") else "points_in_file"]
            assert mesh.pos.shape == (n, case["ambient_dim"])
            assert {kind: len(index) for kind, index in mesh.cells().items()} == case["cell_counts"]
            assert set(mesh.point_fields()) == set(case["point_fields"])
            assert set(mesh.cell_fields()) - {"gmsh:physical"} == set(case["cell_fields"])
            assert mesh.quad_weight.min() >= 0
            if case["measure"]:
                assert_allclose(mesh.quad_weight.sum(), case["measure"], case["measure_rtol"])
            for field, total in case.get("point_field_sums", {}).items():
                assert_allclose(mesh[field].sum(), total, rtol=1e-5)

            for suffix in [".npz", ".vtu", ".xdmf"] + [".msh"] * ("polygon" not in mesh.cells()):
                write(tmp_path / f"a{suffix}", mesh)
                assert_same(mesh, read(tmp_path / f"a{suffix}", dtype=torch.float64), 1e-12)
            assert_same(mesh, Batch.from_data_list([mesh, mesh]).to_data_list()[1])
            assert capfd.readouterr() == ("", "")


def test_triangles_quads_and_a_cloud_share_a_batch(tmp_path):
    pos = [[0.0, 0], [1, 0], [1, 1], [0, 1]]
    write(tmp_path / "a.msh", from_cells(pos, {"triangle": [[0, 1, 2], [0, 2, 3]]}))
    write(tmp_path / "b.vtu", from_cells(pos, {"quad": [[0, 1, 2, 3]]}))
    write(tmp_path / "c.csv", from_points(pos))
    meshes = [read(path) for path in sorted(tmp_path.iterdir())]
    batch = Batch.from_data_list(meshes)
    assert batch.cell_index.tolist() == [0, 1, 2, 0, 2, 3, 4, 5, 6, 7]
    for mesh, other in zip(meshes, batch.to_data_list(), strict=True):
        assert_same(mesh, other)
