import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from pygno import from_points

TILT = Rotation.from_rotvec([0.3, -0.7, 0.2]).as_matrix()


def grid(n, d):
    return np.stack(np.meshgrid(*[np.linspace(0, 1, n)] * d), axis=-1).reshape(-1, d)


def weights(pos, *args, **kwargs):
    return from_points(pos, *args, **kwargs).quad_weight.double().numpy()


def test_one_dimension_is_the_trapezoid_rule():
    assert_allclose(weights([3.0, 0.0, 1.0]), [1, 0.5, 1.5])
    assert_allclose(weights(np.outer([3, 0, 1], TILT[0])), [1, 0.5, 1.5])


@given(seed=st.integers(0, 1000), d=st.integers(2, 4), extra=st.integers(1, 30))
def test_weights_fill_the_convex_hull_in_any_order(seed, d, extra):
    pos = np.random.default_rng(seed).random((d + extra, d))
    assert weights(pos).min() > 0
    assert_allclose(weights(pos).sum(), ConvexHull(pos).volume)
    assert_allclose(weights(pos[::-1]), weights(pos)[::-1])


@pytest.mark.parametrize(
    "pos", [grid(11, 2) + 1e7, grid(5, 3) + 1e7, grid(5, 3) @ TILT, grid(11, 2) @ TILT[:2]]
)
def test_grid_anywhere_has_positive_weights_of_total_one(pos):
    assert weights(pos).min() > 0.02 / len(pos)
    assert_allclose(weights(pos).sum(), 1)


@pytest.mark.parametrize("gap", [0, 1e-16])
def test_repeated_points_share_a_weight(gap):
    pos = np.array([[0, 0], [1, 0], [0, 1], [gap, 0], [0, gap]], dtype=float)
    assert_allclose(weights(pos), [1 / 18, 1 / 6, 1 / 6, 1 / 18, 1 / 18])


@pytest.mark.parametrize("rounded", [np.float64, np.float32, lambda pos: pos.round(6)])
def test_tilted_plane_has_the_weights_of_the_flat_one(rounded):
    flat = np.random.default_rng(0).random((50, 2))
    assert_allclose(weights(rounded(flat @ TILT[:2] + 3)), weights(flat), rtol=1e-3)


def test_delaunay_is_of_second_order():
    def error(n):
        pos = grid(n + 1, 2) ** 2
        return abs(weights(pos) @ np.exp(pos[:, 0]) - (np.e - 1))

    assert np.log2(error(16) / error(32)) == pytest.approx(2, abs=0.1)


def test_monte_carlo_divides_by_the_density():
    pos, density = np.array([0.1, 0.5]), np.array([0.5, 2.0])
    assert_allclose(weights(pos, "monte_carlo", density=density), [1, 1 / 4])
    assert_allclose(weights(pos, "monte_carlo", measure=3), [1.5, 1.5])
    assert_allclose(weights(pos, "monte_carlo", density=density, measure=5), [4, 1])


def test_monte_carlo_removes_the_bias_of_the_sample():
    x = torch.rand(100_000, dtype=torch.float64).sqrt()
    assert weights(x, "monte_carlo", density=2 * x) @ x.numpy() ** 2 == pytest.approx(1 / 3, 0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pos": [[1.0, 2.0]] * 3}, "one place"),
        ({"pos": []}, "empty"),
        ({"pos": torch.eye(3, 50)}, "Transpose"),
        ({"quadrature": "simpson"}, "simpson"),
        ({"measure": 1}, "monte_carlo"),
        ({"quadrature": "monte_carlo"}, "needs measure"),
        ({"quadrature": "monte_carlo", "measure": -1}, "positive"),
        ({"quadrature": "monte_carlo", "density": [1, 0]}, "positive"),
        ({"quadrature": "monte_carlo", "density": [1]}, "shape"),
        ({"point_fields": {"u": [1]}}, "'u' must have 2 rows"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        from_points(**{"pos": [0.0, 1.0], **arguments})
