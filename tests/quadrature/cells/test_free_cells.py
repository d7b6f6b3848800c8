import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from torch_geometric.data import Batch, Data

from pygno import from_cells, from_points
from pygno.cells.elements import ELEMENTS
from pygno.quadrature import boundary_weights, cell_centers
from pygno.quadrature.cells.linear import linear_cells

pytestmark = pytest.mark.filterwarnings("error")

TILT = Rotation.from_rotvec([0.3, -0.7, 0.2]).as_matrix()
CUBE = ELEMENTS["hexahedron"].lattice.astype(float)
COMB = np.array([[0, 0], [3, 0], [3, 3], [2, 3], [2, 1], [1, 1], [1, 3], [0, 3]], dtype=float)
# Two unit squares side by side.
STRIP = np.array([[x, y] for x in range(3) for y in range(2)], dtype=float)


def prism(k):
    sides = [[i, (i + 1) % k, (i + 1) % k + k, i + k] for i in range(k)]
    return [list(range(k)), list(range(k, 2 * k)), *sides]


def polygon(pos):
    return from_cells(pos, {"polygon": [list(range(len(pos)))]})


def shoelace(pos):
    after = np.roll(pos, -1, axis=0)
    twice = pos[:, 0] * after[:, 1] - pos[:, 1] * after[:, 0]
    return abs(twice.sum()) / 2, twice @ (pos + after) / (3 * twice.sum())


@given(seed=st.integers(0, 10_000), k=st.integers(4, 40), turn=st.sampled_from([1, -1]))
def test_any_simple_polygon_has_its_area_and_centroid(seed, k, turn):
    rng = np.random.default_rng(seed)
    angle = 2 * np.pi * (np.arange(k) + 0.9 * rng.random(k)) / k
    pos = (rng.uniform(0.05, 1, k) * [np.cos(angle), np.sin(angle)]).T[::turn]
    area, centroid = shoelace(pos)
    mesh = polygon(pos @ TILT[:2] + 1e4)
    assert mesh.quad_weight.min() > 0
    assert_allclose(mesh.quad_weight.sum(), area)
    assert_allclose(mesh.quad_weight.numpy() @ pos / area, centroid, atol=1e-9)
    assert_allclose(from_cells(pos, {"triangle": mesh.face.T}).quad_weight.sum(), area)


@pytest.mark.parametrize("start", range(16))
def test_polygon_with_hanging_nodes_and_a_notch(start):
    pos = np.stack([COMB, (COMB + np.roll(COMB, -1, axis=0)) / 2], axis=1).reshape(-1, 2)
    weight = polygon(np.roll(pos, start, axis=0) @ TILT[:2]).quad_weight
    assert weight.min() > 1e-3
    assert_allclose(weight.sum(), 7)


@pytest.mark.parametrize("start", range(5))
def test_each_corner_of_a_notched_polygon_gets_a_third_of_its_triangles(start):
    # Its only triangles are those around the last corner, of areas 4, 2 and 4.
    pos = np.array([[0.0, 4], [0, 0], [4, 0], [4, 4], [2, 1]])
    weight = polygon(np.roll(pos, start, axis=0)).quad_weight
    assert_allclose(weight * 3, np.roll([4, 6, 6, 4, 10], start))


def test_polygon_may_reach_a_hole_through_a_slit():
    pos = np.vstack([3 * CUBE[:4, :2], CUBE[:4, :2] + 1])
    mesh = from_cells(pos, {"polygon": [[0, 1, 2, 3, 0, 4, 7, 6, 5, 4]]})
    assert_allclose(mesh.quad_weight.sum(), 8)


def test_regular_and_warped_polygons_treat_their_corners_alike():
    angle = np.arange(6) * np.pi / 3
    flat = np.column_stack([np.cos(angle), np.sin(angle)])
    assert_allclose(polygon(flat).quad_weight, 3**0.5 / 4)
    # Each triangle of the fan has the sides (1, 0, h) and (1/2, √3/2, -h).
    warped = np.column_stack([flat, 0.2 * (-1) ** np.arange(6)])
    assert_allclose(polygon(warped).quad_weight, (3 / 4 + 3 * 0.2**2) ** 0.5 / 2)


def test_polygon_that_crosses_itself_is_refused():
    with pytest.raises(ValueError, match="cross themselves"):
        polygon(np.array([[0.0, 0], [2, 1], [2, 0], [0, 2]]))


def test_polylines_and_strips_are_their_simplices():
    lines = from_cells(STRIP, {"polyline": [[0, 2, 4, 5], [1, 3], [3, 1]]})
    assert_allclose(lines.quad_weight, [0.5, 0.5, 1, 0.5, 1, 0.5])
    strip = from_cells(STRIP, {"triangle_strip": [range(6)]})
    assert_allclose(strip.quad_weight, np.array([1, 2, 3, 3, 2, 1]) / 6)
    assert strip.face.T.tolist() == [[0, 1, 2], [2, 1, 3], [2, 3, 4], [4, 3, 5]]
    assert_allclose(boundary_weights(strip), 1)


@given(seed=st.integers(0, 1000), n=st.integers(4, 30))
def test_convex_polyhedron_with_faces_in_any_orientation(seed, n):
    pos = np.random.default_rng(seed).normal(size=(n, 3))
    hull = ConvexHull(pos)
    mesh = from_cells(pos + 1e4, {"polyhedron": [hull.simplices]})
    tetrahedra = from_cells(pos, linear_cells(mesh.cells(), mesh.pos)).quad_weight.numpy()
    assert mesh.quad_weight[hull.vertices].min() > 0
    assert_allclose([mesh.quad_weight.sum(), tetrahedra.sum()], hull.volume)
    assert_allclose(mesh.quad_weight.numpy() @ pos, tetrahedra @ pos, atol=1e-8)
    assert_allclose(boundary_weights(mesh).sum(), hull.area)


def test_cube_as_a_polyhedron_has_the_weights_of_a_hexahedron():
    mesh = from_cells(CUBE, {"polyhedron": [prism(4), prism(4)[::-1]]})
    assert_allclose(mesh.quad_weight, 1 / 8)


def test_polyhedron_whose_centre_is_outside_it():
    pos = np.array([[*xy, z] for z in (0, 2) for xy in COMB])
    mesh = from_cells(pos, {"polyhedron": [prism(8)]})
    assert mesh.quad_weight.min() > 0
    assert_allclose(mesh.quad_weight.sum(), 14)
    assert_allclose(cell_centers(mesh)[0], [[*shoelace(COMB)[1], 1]])
    with pytest.raises(ValueError, match="not convex"):
        linear_cells(mesh.cells(), mesh.pos)


def test_open_polyhedron_is_refused():
    with pytest.raises(ValueError, match="closed surface"):
        from_cells(CUBE, {"polyhedron": [prism(4)[1:]]})


@pytest.mark.parametrize(
    "cells",
    [
        {"tetra": [[0, 1, 3, 4], [1, 2, 3, 6]]},
        {"polyline": [range(8)]},
        {"polygon": [[0, 1, 2, 3], [4, 5, 6]]},
        {"polyhedron": [prism(4)]},
        {"triangle6": [[0, 2, 7, 1, 6, 4]]},
    ],
)
def test_weights_are_differentiable(cells):
    pos = (torch.tensor(CUBE) + torch.rand(8, 3) / 9).requires_grad_()
    assert torch.autograd.gradcheck(lambda pos: from_cells(pos, cells).quad_weight, pos)


def test_ragged_cells_and_groups_survive_a_batch():
    cells = {"polygon": [[0, 1, 2, 3], [4, 5, 6], [4, 5, 6, 7]], "polyhedron": [prism(4)]}
    mesh = from_cells(CUBE, cells, cell_fields={"id": range(4)}, groups={"index": [0, 7]})
    batch = Batch.from_data_list([mesh, mesh])
    listed = batch.cells()
    assert [cell.tolist() for cell in listed["polygon"][:3]] == cells["polygon"]
    assert [(face - 8).tolist() for face in listed["polyhedron"][1]] == prism(4)
    assert batch.groups()["index"].nonzero().flatten().tolist() == [0, 7, 8, 15]
    assert_allclose(from_cells(batch.pos, listed).quad_weight, batch.quad_weight)
    torch.testing.assert_close(batch[1].to_dict(), mesh.to_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ([8], "node 8"),
        ([True], "shape"),
        ([0.5], "mask or node numbers"),
        ([0, 1] * 4, "mask of integers"),
    ],
)
def test_bad_groups_are_named(group, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_cells(CUBE, {"line": [[0, 1]]}, groups={"wall": group})


def test_boundary_and_centres_of_a_mixed_mesh():
    cells = {"line": [[2, 3]], "pixel": [[0, 2, 1, 3]], "polygon": [[2, 4, 5], [2, 5, 3]] * 2}
    groups = {"floor": STRIP[:, 1] == 0, "interface": [2, 3], "corner": [0]}
    mesh = from_cells(STRIP, cells, groups=groups)
    assert_allclose(boundary_weights(mesh), 1)
    assert_allclose(boundary_weights(mesh, "floor"), [0.5, 0, 1, 0, 0.5, 0])
    assert_allclose(boundary_weights(mesh, "interface"), [0, 0, 0.5, 0.5, 0, 0])
    centers, weight = cell_centers(mesh)
    assert_allclose(centers[:4], [[1, 1 / 2], [1 / 2, 1 / 2], [5 / 3, 1 / 3], [4 / 3, 2 / 3]])
    assert_allclose(weight, [0, 1, 0.5, 0.5, 0, 0])
    with pytest.raises(ValueError, match="no side"):
        boundary_weights(mesh, "corner")
    with pytest.raises(ValueError, match="'floor', 'interface'"):
        boundary_weights(mesh, "roof")


def test_collapsed_hexahedron_meets_a_tetrahedron():
    pos = np.vstack([CUBE, [0, 0, 2]])
    mesh = from_cells(pos, {"hexahedron": [[0, 1, 3, 3, 4, 5, 7, 7]], "tetra": [[4, 5, 7, 8]]})
    assert_allclose(mesh.quad_weight.sum(), 1 / 2 + 1 / 6)
    assert_allclose(boundary_weights(mesh).sum(), 3.5 + 2**0.5 + 3**0.5 / 2)


def test_plain_data_needs_faces_and_a_batch_is_refused():
    data = Data(pos=torch.tensor(STRIP), face=torch.tensor([[0], [2], [1]]))
    assert_allclose(cell_centers(data)[1], [0.5])
    with pytest.raises(TypeError, match="Batch"):
        cell_centers(Batch.from_data_list([data]))
    with pytest.raises(ValueError, match="no cells"):
        boundary_weights(from_points(STRIP))
