"""The table of reference elements: shape functions sampled at the points of a Gauss rule."""

import itertools
import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Element:
    """A reference cell with ``k`` nodes and a rule of ``q`` points on it.

    Attributes:
        value: The shape functions, ``[q, k]``.
        gradient: Their derivatives along the reference axes, ``[dim, q, k]``.
        weight: The weights of the rule, ``[q]``.
    """

    value: np.ndarray
    gradient: np.ndarray
    weight: np.ndarray

    @property
    def dim(self) -> int:
        return self.gradient.shape[0]

    @property
    def nodes(self) -> int:
        return self.value.shape[1]


def simplex(dim: int) -> Element:
    """The linear simplex. Its Jacobian is constant, so the centroid rule is exact."""
    gradient = np.hstack([-np.ones((dim, 1)), np.eye(dim)])
    value = np.full((1, dim + 1), 1 / (dim + 1))
    return Element(value, gradient[:, None], np.array([1 / math.factorial(dim)]))


def box(corners: list[int], points: int) -> Element:
    """The multilinear image of the unit square or cube.

    Args:
        corners: The node at each corner, with the last axis running fastest. A node at several
            corners gets the sum of their shape functions, which makes wedges and pyramids.
        points: Gauss points along each axis.
    """
    dim = len(corners).bit_length() - 1
    abscissa, weight = np.polynomial.legendre.leggauss(points)
    at = np.array(list(itertools.product((abscissa + 1) / 2, repeat=dim)))
    corner = np.array(list(itertools.product((0, 1), repeat=dim)))
    factor = np.where(corner, at[:, None], 1 - at[:, None])
    slope = [np.delete(factor, a, axis=2).prod(2) * (2 * corner[:, a] - 1) for a in range(dim)]
    merge = np.eye(max(corners) + 1)[corners]
    weight = np.prod(list(itertools.product(weight / 2, repeat=dim)), axis=1)
    return Element(factor.prod(2) @ merge, np.array(slope) @ merge, weight)


# Two points along each axis are exact for solids and flat quads. The area element of a warped
# quad is no polynomial, so quads get a third.
ELEMENTS = {
    "vertex": simplex(0),
    "line": simplex(1),
    "triangle": simplex(2),
    "tetra": simplex(3),
    "quad": box([0, 3, 1, 2], points=3),
    "hexahedron": box([0, 4, 3, 7, 1, 5, 2, 6], points=2),
    "wedge": box([0, 3, 2, 5, 1, 4, 2, 5], points=2),
    "pyramid": box([0, 4, 3, 4, 1, 4, 2, 4], points=2),
}
