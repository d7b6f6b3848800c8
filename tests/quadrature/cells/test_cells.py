import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pygno import from_cells

pytestmark = pytest.mark.filterwarnings("error")

CUBE = np.array([[x, y, z] for z in (0.0, 1) for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]])
SQUARE = CUBE[:4, :2]
# Corners of the cube that make each cell, and the integrals of its shape functions.
REFERENCE = {
    "line": ([0, 1], [1 / 2] * 2),
    "triangle": ([0, 1, 3], [1 / 6] * 3),
    "quad": ([0, 1, 2, 3], [1 / 4] * 4),
    "tetra": ([0, 1, 3, 4], [1 / 24] * 4),
    "pyramid": ([0, 1, 2, 3, 4], [1 / 16] * 4 + [1 / 12]),
    "wedge": ([0, 1, 3, 4, 5, 7], [1 / 12] * 6),
    "hexahedron": (list(range(8)), [1 / 8] * 8),
}


def one_cell(kind, pos):
    return from_cells(pos, {kind: [list(range(len(pos)))]})


@pytest.mark.parametrize("kind", REFERENCE)
@pytest.mark.parametrize("mirror", [1, -1])
@given(seed=st.integers(0, 1000), d=st.integers(3, 4))
def test_affine_image_of_a_reference_cell(kind, mirror, seed, d):
    corners, weights = REFERENCE[kind]
    matrix = mirror * np.random.default_rng(seed).normal(size=(3, d))
    spanned = matrix[CUBE[corners].any(0)]
    stretch = np.sqrt(np.linalg.det(spanned @ spanned.T))
    mesh = one_cell(kind, CUBE[corners] @ matrix)
    assert_allclose(mesh.quad_weight, stretch * np.array(weights), rtol=1e-8)


def test_only_distinct_cells_of_the_highest_dimension_carry_weight():
    cells = {
        "vertex": [[4]],
        "line": [[0, 1], [1, 2], [2, 3], [3, 0]],
        "triangle": [[0, 1, 2], [0, 2, 3], [2, 1, 0]],
        "tetra": [],
    }
    mesh = from_cells([*SQUARE.tolist(), [5, 5]], cells)
    assert_allclose(mesh.quad_weight, [1 / 3, 1 / 6, 1 / 3, 1 / 6, 0], rtol=1e-6)
    assert mesh.face.T.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_many_random_tetrahedra_match_brute_force():
    rng = np.random.default_rng(0)
    pos, index = rng.random((60, 3)), rng.integers(60, size=(100_000, 4))
    distinct = np.unique(np.sort(index), axis=0)
    volume = abs(np.linalg.det(pos[distinct[:, 1:]] - pos[distinct[:, :1]])) / 6
    expected = np.bincount(distinct.ravel(), np.repeat(volume / 4, 4))
    assert_allclose(from_cells(pos, {"tetra": index}).quad_weight, expected)


def test_frustum_has_its_volume_and_first_moment():
    pos = CUBE * np.where(CUBE[:, 2:] > 0, [2, 2, 1], 1)
    weight = one_cell("hexahedron", pos).quad_weight.numpy()
    assert_allclose([weight.sum(), weight @ pos[:, 2]], [7 / 3, 17 / 12])


@given(notch=st.floats(0.01, 0.99), start=st.integers(0, 3), turn=st.sampled_from([1, -1]))
def test_non_convex_quad_has_its_true_area(notch, start, turn):
    dart = np.array([[-1, 0], [0, notch], [1, 0], [0, 1]])
    mesh = one_cell("quad", np.roll(dart, start, axis=0)[::turn])
    assert mesh.quad_weight.min() >= 0
    assert_allclose(mesh.quad_weight.sum(), 1 - notch)
    assert_allclose(from_cells(mesh.pos, {"triangle": mesh.face.T}).quad_weight.sum(), 1 - notch)


def test_quad_that_crosses_itself_is_refused():
    with pytest.raises(ValueError, match="1 of 2 cells cross themselves"):
        from_cells(CUBE, {"quad": [[0, 1, 3, 2], [4, 5, 6, 7]]})


def test_far_cells_and_slivers_keep_their_digits():
    assert_allclose(one_cell("hexahedron", CUBE + 1e12).quad_weight, 1 / 8, rtol=1e-14)
    sliver = np.array([[0, 0, 0], [1, 0, 0], [1, 1e-12, 0]])
    assert_allclose(one_cell("triangle", sliver).quad_weight, 1e-12 / 6)


def test_weights_are_differentiable_in_the_coordinates():
    pos = (torch.tensor(CUBE) + torch.rand(8, 3) / 9).requires_grad_()
    cells = {"triangle": [[4, 5, 6]], "quad": [[0, 1, 2, 3]]}
    assert torch.autograd.gradcheck(lambda pos: from_cells(pos, cells).quad_weight, pos)


@pytest.mark.parametrize(
    ("pos", "dtype"),
    [
        (SQUARE.astype(">f8"), torch.float64),
        (SQUARE.astype(np.float32), torch.float32),
        (torch.tensor(SQUARE).bfloat16(), torch.bfloat16),
        (SQUARE.astype(np.uint16), torch.float32),
        (SQUARE.tolist(), torch.float32),
    ],
)
def test_floating_input_keeps_its_dtype(pos, dtype):
    mesh = one_cell("quad", pos)
    assert mesh.pos.dtype == mesh.quad_weight.dtype == dtype


@pytest.mark.parametrize(
    ("pos", "cells", "message"),
    [
        (SQUARE, {"triangle": [[1, 2, 4]]}, "node 4"),
        (SQUARE, {"triangle": [[-1, 0, 1]]}, "node -1"),
        (SQUARE, {"triangle": [[0, 1, 2, 3]]}, r"\[m, 3\]"),
        (SQUARE, {"triangle": [[0.0, 1, 2]]}, "integers"),
        (SQUARE, {"triangle5": [[0, 1, 2, 3, 0]]}, "triangle5 cells are not supported"),
        (SQUARE, {"polygon": [[0, 1, 2], [0, 1]]}, "cannot have 2 nodes"),
        (SQUARE, {"polygon": [0, 1, 2]}, "list of nodes"),
        (SQUARE, {"VTK_LAGRANGE_TRIANGLE": [[0, 1, 2, 3]]}, "cannot have 4 nodes"),
        (CUBE, {"polyhedron": [[0, 1, 2, 3]]}, "list of faces"),
        (SQUARE, {"tetra": [[0, 1, 2, 3]]}, "3 coordinates"),
        (SQUARE, {"triangle": [[0, 1, 1]]}, "no length, area or volume"),
        (SQUARE, {}, "from_points"),
        (SQUARE, [[0, 1, 2]], "name the kind"),
        ([[0], [np.nan]], {"line": [[0, 1]]}, "node 1 is at"),
    ],
)
def test_bad_input_is_named(pos, cells, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_cells(pos, cells)
