import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pygno import MeshError, read
from pygno.io.formats.stl import merged_triangles
from pygno.io.numbers import read_rows
from pygno.nn import GNOConv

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


def test_a_new_process_loads_a_saved_mesh_and_layer_without_pickle_or_readers(tmp_path):
    mesh, layer = read(DATASETS / "plate_with_hole.vtu"), GNOConv(2, 1, 2, 0.3)
    output = layer(mesh.pos, mesh.pos, mesh.quad_weight)
    torch.save((mesh, layer.state_dict(), output), tmp_path / "a.pt")
    code = """
import sys, torch, pygno
mesh, state, output = torch.load(sys.argv[1], weights_only=True)
layer = pygno.nn.GNOConv(2, 1, 2, 0.3)
layer.load_state_dict(state)
torch.testing.assert_close(layer(mesh.pos, mesh.pos, mesh.quad_weight), output)
assert not {"meshio", "trimesh", "pyvista", "vtkmodules", "h5py"} & {*sys.modules}
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.pt"], check=True)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lambda text: text.encode("utf-16"), "UTF-16"),
        (lambda text: text.replace("\n", "\r").encode(), "CR alone"),
    ],
)
def test_a_way_of_saving_text_is_named(tmp_path, saved, cause):
    (tmp_path / "a.ply").write_bytes(saved("ply\nformat ascii 1.0\nend_header\n"))
    with pytest.raises(MeshError, match=cause):
        read(tmp_path / "a.ply")


@given(st.lists(st.lists(st.floats(allow_nan=False), max_size=4)), st.sampled_from([" ", "\t "]))
def test_ragged_rows_are_those_of_a_loop_over_the_lines(rows, gap):
    values, size = read_rows("\n".join(gap.join(map(repr, row)) for row in rows), float)
    assert values.tolist() == [value for row in rows for value in row]
    assert size.tolist() == [len(row) for row in rows if row]


@given(st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, 1 + 2e-16])] * 3), min_size=3))
def test_corners_merge_only_if_equal_and_keep_their_order(corners):
    corners = corners[: len(corners) // 3 * 3]
    merged, distinct = merged_triangles(np.array(corners)), list(dict.fromkeys(corners))
    assert list(map(tuple, merged.points.tolist())) == distinct
    assert merged.cells.nodes.tolist() == list(map(distinct.index, corners))
