import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_allclose

from pygno import MeshError, from_points, read

DATASETS = Path(__file__).parents[2] / "datasets"


def obj(folder, points, faces="f 1 2 3"):
    (folder / "a.obj").write_text("".join(f"v {x} {y} {z}\n" for x, y, z in points) + faces)
    return folder / "a.obj"


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(MeshError, match=r"a\.msh: there is no such file"):
        read(tmp_path / "a.msh")
    with pytest.raises(MeshError, match="not a file"):
        read(tmp_path)


def test_dim_keeps_a_zero_axis_but_never_drops_another():
    assert read(DATASETS / "plate_with_hole.vtu", dim=3).pos.size(1) == 3
    with pytest.raises(MeshError, match="dim=2"):
        read(DATASETS / "torus.off", dim=2)


@pytest.mark.filterwarnings("error")
def test_far_coordinates_warn_unless_centred_or_double(tmp_path):
    points = [[5e5, 5.6e6, 0], [500_000.2, 5.6e6, 0], [5e5, 5_600_000.2, 0]]
    with pytest.warns(UserWarning, match="center=True.*float64"):
        read(obj(tmp_path, points))
    exact, centred = (
        read(tmp_path / "a.obj", **options)
        for options in ({"dtype": torch.float64}, {"center": True})
    )
    assert_allclose(centred.pos + centred.origin, exact.pos, rtol=0, atol=1e-8)
    assert_allclose(centred.quad_weight, 0.02 / 3, rtol=1e-6)


def test_a_layer_too_thin_for_float32_warns(tmp_path):
    with pytest.warns(UserWarning, match="collapse"):
        read(obj(tmp_path, [[0, 1, 0], [1, 1, 0], [1, 1 + 1e-8, 0]]))


def test_bare_points_get_delaunay_weights_and_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="convex hull"):
        cloud = read(obj(tmp_path, [[0, 0, 0], [1, 0, 0], [0, 1, 0]], faces=""))
    assert_allclose(cloud.quad_weight, 1 / 6)


def test_a_hole_carries_no_weight():
    mesh = read(DATASETS / "plate_with_hole.vtu", dtype=torch.float64)
    assert_allclose(mesh.quad_weight.sum(), 4 - math.sin(math.pi / 16))  # less a regular 32-gon


def test_airfoil_is_weighted_by_its_cells(shared):
    mesh = read(shared / "meshes/mesh_NACA0012_inv.su2", dtype=torch.float64)
    triangles = mesh.cells()["triangle"]
    area = torch.linalg.det(mesh.pos[triangles[:, 1:]] - mesh.pos[triangles[:, :1]]).abs() / 2
    assert_allclose(mesh.quad_weight, triangles.flatten().bincount(area.repeat_interleave(3) / 3))
    assert (from_points(mesh.pos).quad_weight / mesh.quad_weight).max() > 7


def test_importing_pygno_loads_no_reader():
    code = (
        "import sys, pygno; print({'meshio', 'trimesh', 'pyvista', 'vtkmodules'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
