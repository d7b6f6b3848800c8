import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull, KDTree, SphericalVoronoi
from scipy.spatial.transform import Rotation

import pygno
from pygno.quadrature import tensor_grid

pytestmark = pytest.mark.filterwarnings("error")

TILT = Rotation.from_rotvec([0.3, -0.7, 0.2]).as_matrix()


def grid(*shape):
    data = tensor_grid(shape, dtype=torch.float64)
    return data.pos.numpy(), data.quad_weight.numpy()


def weights(pos, *args, **kwargs):
    return pygno.from_points(pos, *args, **kwargs).quad_weight.double().numpy()


def sphere(n):
    pos = np.random.default_rng(0).normal(size=(n, 3))
    return pos / np.linalg.norm(pos, axis=1, keepdims=True)


def l_shape(pos):
    return 2 * pos[~(pos > 0.5 + 1e-9).all(1)]


@pytest.mark.parametrize("shape", [(21, 21), (201, 21)])
@pytest.mark.parametrize(
    "options", [{"convex": False}, {"alpha": 0.075}, {"quadrature": "surface"}]
)
def test_notch_of_an_l_shape_is_left_out(shape, options):
    pos = l_shape(grid(*shape)[0])
    weight, cell = weights(pos + 1e5, **options), 4 / np.prod(np.subtract(shape, 1))
    assert weights(pos).sum() == pytest.approx(3.5)
    assert weight.sum() == pytest.approx(3, rel=0.003)
    assert weight.min() > cell / 7
    assert weight[np.linalg.norm(pos - 1, axis=1) > 0.15].max() < 1.34 * cell


def test_each_point_of_an_l_shape_gets_a_third_of_its_triangles():
    # Sheared, the grid has one Delaunay triangulation: each cell cut along its short diagonal.
    pos, shear = l_shape(grid(21, 21)[0]), np.array([[1, 0], [0.25, 1]])
    expected = np.zeros(len(pos))
    for offsets in ([[0, 0], [0.1, 0], [0, 0.1]], [[0, 0], [-0.1, 0], [0, -0.1]]):
        gap, corners = KDTree(pos).query(pos[:, None] + offsets)
        inside = (gap < 1e-9).all(1) & ~(pos[corners].mean(1) > 1).all(1)
        np.add.at(expected, corners[inside], 0.005 / 3)
    assert expected.sum() == pytest.approx(3)
    # The points alone do not tell how sharp the notch is.
    clear = np.linalg.norm(pos - 1, axis=1) > 0.25
    assert_allclose(weights(pos @ shear, convex=False)[clear], expected[clear])


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_random_cloud_loses_its_hole_and_little_else(dim):
    pos = np.random.default_rng(0).random((6000, dim))
    assert weights(pos, convex=False).sum() == pytest.approx(weights(pos).sum(), rel=0.01)
    pos = pos[np.linalg.norm(pos - 0.5, axis=1) > 0.3]
    hole = {1: 0.6, 2: np.pi * 0.3**2, 3: 4 / 3 * np.pi * 0.3**3}[dim]
    weight = weights(pos, convex=False)
    assert weight.min() > 0
    assert weights(pos).sum() - weight.sum() == pytest.approx(hole, rel=0.25 if dim == 3 else 0.08)


def test_graded_and_partly_random_clouds_have_no_holes():
    assert weights(grid(30, 30)[0] ** 3, convex=False).sum() == pytest.approx(1)
    pos = np.vstack([grid(50, 50)[0], np.random.default_rng(0).random((1000, 2)) + np.eye(2)[0]])
    assert weights(pos, convex=False).sum() == pytest.approx(weights(pos).sum(), rel=0.02)


def test_airfoil_gets_the_weights_of_its_cells(shared):
    mesh = pygno.read(shared / "meshes" / "mesh_NACA0012_inv.su2", dtype=torch.float64)
    pos, index = mesh.pos.numpy(), mesh.cells()["triangle"].numpy()
    area = abs(np.linalg.det(pos[index[:, 1:]] - pos[index[:, :1]])) / 2
    expected = np.bincount(index.ravel(), np.repeat(area / 3, 3))
    assert_allclose(mesh.quad_weight, expected)
    wall = (pygno.quadrature.boundary_weights(mesh).numpy() > 0) & (abs(pos).max(1) < 2)
    assert weights(pos)[wall].sum() > 5 * expected[wall].sum()
    assert np.median(weights(pos, convex=False)[wall] / expected[wall]) == pytest.approx(1)


def test_far_grid_has_its_cells_shared_in_sixths():
    sixths = weights(grid(11, 11)[0] + 1e7) * 600
    assert_allclose(sixths, sixths.round().clip(1, 8), atol=1e-5)


def test_delaunay_weights_are_differentiable():
    pos = torch.rand(12, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda pos: pygno.from_points(pos).quad_weight, pos)


@pytest.mark.parametrize("shape", [(7,), (9, 6), (60, 3), (5, 4, 6)])
@pytest.mark.parametrize("shift", [0, 1e3, 1e7])
def test_voronoi_on_a_grid_in_any_order_and_place_is_the_trapezoid_rule(shape, shift):
    pos, expected = grid(*shape)
    order = np.random.default_rng(0).permutation(len(pos))
    moved = pos[order] @ TILT[: len(shape)] + shift
    assert_allclose(weights(moved, "voronoi"), expected[order], rtol=1e-7 + 1e-12 * shift)


@given(seed=st.integers(0, 1000), dim=st.integers(2, 3), n=st.integers(5, 40))
def test_voronoi_cells_match_a_count_of_nearest_points(seed, dim, n):
    pos = np.random.default_rng(seed).random((n, dim))
    hull = ConvexHull(pos)
    probes = tensor_grid([200, 200] if dim == 2 else [35] * 3, rule="midpoint").pos.numpy()
    inside = (probes @ hull.equations[:, :-1].T + hull.equations[:, -1] < 0).all(1)
    expected = np.bincount(KDTree(pos).query(probes[inside])[1], minlength=n) / len(probes)
    weight = weights(pos, "voronoi")
    assert_allclose(weight.sum(), hull.volume, rtol=1e-6)
    assert_allclose(weight, expected, atol=1e-3)


@pytest.mark.parametrize("rule", ["voronoi", "surface"])
def test_repeated_points_share_a_weight(rule):
    pos, expected = grid(5, 5)
    expected[12] /= 3
    repeated = np.vstack([pos, pos[12], pos[12] + 1e-16]) @ TILT[:2]
    assert_allclose(weights(repeated, rule), [*expected, expected[12], expected[12]], rtol=1e-6)


@pytest.mark.parametrize("noise", [0, 0.003])
def test_points_on_a_sphere_get_their_spherical_voronoi_cells(noise):
    pos = sphere(10_000)
    expected = SphericalVoronoi(pos).calculate_areas()
    rough = pos * np.random.default_rng(1).normal(1, noise, size=(len(pos), 1))
    weight = weights(rough + 1e6, "surface")
    assert weight.sum() == pytest.approx(4 * np.pi, rel=0.002)
    assert np.quantile(abs(weight / expected - 1), 0.99) < (0.05 if noise else 0.01)


@pytest.mark.parametrize("shape", [(60, 20), (200, 8)])
def test_open_surface_sampled_along_lines(shape):
    flat, expected = grid(*shape)
    pos = np.column_stack([np.cos(3 * flat[:, 0]), np.sin(3 * flat[:, 0]), flat[:, 1]])
    assert_allclose(weights(pos, "surface"), 3 * expected, rtol=0.03)


def test_estimated_density_removes_the_bias_of_the_sample():
    pos = np.random.default_rng(0).random((20_000, 2)) ** [0.7, 1] * [1, 100]
    weight = weights(pos, "monte_carlo", density="estimate")
    assert weight.sum() == pytest.approx(100, rel=0.03)
    assert weight @ pos[:, 0] / weight.sum() == pytest.approx(0.5, abs=0.01)  # unweighted, 0.59


@pytest.mark.parametrize(
    ("pos", "options", "message"),
    [
        (sphere(300), {}, "lie on a surface"),
        (sphere(300), {"quadrature": "monte_carlo", "density": "estimate"}, "do not fill"),
        (np.random.default_rng(0).random((300, 3)), {"quadrature": "surface"}, "sheet"),
    ],
)
def test_a_rule_of_the_wrong_dimension_is_refused(pos, options, message):
    with pytest.raises(ValueError, match=message):
        weights(pos, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.01}, "nothing is left"),
        ({"alpha": -1}, "positive"),
        ({"quadrature": "voronoi", "convex": False}, "convex needs"),
        ({"quadrature": "monte_carlo", "density": "kde"}, "kde"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        weights(grid(3, 3)[0], **options)
