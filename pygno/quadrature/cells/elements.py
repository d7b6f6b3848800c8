"""Shape functions sampled at the points of a Gauss rule, derived from each element's lattice."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import roots_sh_jacobi

from pygno.cells.elements import ELEMENTS as ELEMENTS
from pygno.cells.elements import Element

# Each shape is a cube in which some axes shrink to nothing along a later one.
_SHRINKS = {"triangle": {1: [0]}, "wedge": {1: [0]}, "tetra": {1: [0], 2: [0, 1]}}
_SHRINKS["pyramid"] = {2: [0, 1]}


@dataclass(frozen=True)
class Rule:
    """A rule of ``q`` points on a reference cell with ``k`` nodes.

    Attributes:
        value: The shape functions, ``[q, k]``.
        gradient: Their derivatives along the reference axes, ``[dim, q, k]``.
        weight: The weights of the rule, ``[q]``.
        is_curved: Whether the cell's edges can bend.
    """

    value: np.ndarray
    gradient: np.ndarray
    weight: np.ndarray
    is_curved: bool = False

    @property
    def dim(self) -> int:
        return self.gradient.shape[0]

    @property
    def is_simplex(self) -> bool:
        """Whether the Jacobian is constant: the edges from the first node."""
        return len(self.weight) == 1

    @cached_property
    def is_positive(self) -> bool:
        """Whether every shape function has a positive integral."""
        return bool((self.weight @ self.value > 1e-9).all())


def simplex(dim: int) -> Rule:
    """The linear simplex. Its Jacobian is constant, so the centroid rule is exact."""
    gradient = np.hstack([-np.ones((dim, 1)), np.eye(dim)])
    value = np.full((1, dim + 1), 1 / (dim + 1))
    return Rule(value, gradient[:, None], np.array([1 / math.factorial(dim)]))


@cache
def gauss_rule(element: Element) -> Rule:
    """A rule that integrates the element's shape functions exactly over solid and flat cells."""
    if element.nodes == element.dim + 1:
        return simplex(element.dim)
    points, weight = _gauss_points(element)
    # A step along the imaginary axis differentiates with no cancellation.
    steps = [shape_functions(element, points + 1e-30j * axis) for axis in np.eye(element.dim)]
    return Rule(steps[0].real, np.array(steps).imag * 1e30, weight, element.order > 1)


def shape_functions(element: Element, points: np.ndarray) -> np.ndarray:
    """The functions that are one at one node and zero at the others, ``[q, k]``."""
    at_nodes = _basis(element, element.lattice / element.order)
    return _basis(element, points) @ np.linalg.inv(at_nodes)


def _basis(element: Element, points: np.ndarray) -> np.ndarray:
    """Products of Legendre polynomials that span the element's functions, ``[q, k]``."""
    degrees, factor = _degrees(element), 1
    if element.shape == "pyramid":
        # Only rational functions meet both a square base and triangular sides.
        width = 1 - points[:, 2:]
        points = np.hstack([points[:, :2] / np.where(width == 0, 1, width), points[:, 2:]])
        factor = width ** degrees[:, :2].max(1)
    legendre = legvander(2 * points - 1, element.order)
    return factor * legendre[:, np.arange(element.dim), degrees].prod(2)


def _degrees(element: Element) -> np.ndarray:
    """The degrees of the basis along each axis, ``[k, dim]``: the points of the full lattice."""
    degrees = element.layout(element.shape, element.order)
    if element.is_complete:
        return degrees
    # A serendipity cell drops what is quadratic in two directions at once.
    by_direction = degrees @ [[1, 0], [1, 0], [0, 1]] if element.shape == "wedge" else degrees
    return degrees[(by_direction == 2).sum(1) < 2]


def _gauss_points(element: Element) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Jacobi points on the cube, shrunk to the element's shape, and their weights."""
    dim, order, shrinks = element.dim, element.order, _SHRINKS.get(element.shape, {})
    degree = (dim + 1) * order - (dim if element.shape in ("triangle", "tetra") else 1)
    # The length or area element of a bent cell is no polynomial, and needs more points.
    n = degree // 2 + 1 + {1: 10, 2: 1 if order == 1 else 3, 3: 0}[dim]
    axes = [roots_sh_jacobi(n, len(shrinks.get(axis, [])) + 1, 1) for axis in range(dim)]
    points, weights = (
        np.stack(np.meshgrid(*part), axis=-1).reshape(-1, dim) for part in zip(*axes, strict=True)
    )
    for axis, shrunk in shrinks.items():
        points[:, shrunk] *= 1 - points[:, [axis]]
    return points, weights.prod(1)
