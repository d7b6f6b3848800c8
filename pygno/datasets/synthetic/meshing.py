"""Triangles of any size and grading on a square with holes.

The inner nodes are the seeds of a sunflower about the domain's focus. Those are evenly spread
at any radial density, so a few steps of smoothing suffice where other meshers take hundreds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.spatial import Delaunay

from pygno.datasets.synthetic.domain import HoledSquare

OUTLINE, INSIDE = -1, -2

_CORNERS = np.array([0, 1, 1 + 1j, 1j])
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_LEAST_ON_HOLE = 10

_Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Triangulation:
    """A mesh of a domain.

    Attributes:
        nodes: Complex coordinates, ``[n]``.
        triangles: Anticlockwise, ``[m, 3]``.
        curve: For each node, the number of the hole that it lies on, ``OUTLINE`` or ``INSIDE``.
    """

    domain: HoledSquare
    nodes: np.ndarray
    triangles: np.ndarray
    curve: np.ndarray


def triangulate(domain: HoledSquare, nodes: int, grading: float = 1.0) -> Triangulation:
    """About this many nodes, in cells whose widths differ by the factor ``grading``."""
    finest = (nodes * grading) ** -0.5
    for _ in range(8):
        z, curve = _place_nodes(domain, finest, grading)
        if abs(len(z) / nodes - 1) < 0.02:
            break
        finest *= np.sqrt(len(z) / nodes)
    triangles = _connect(z, curve)
    for _ in range(2):
        z = _smooth(z, triangles, curve == INSIDE)
        triangles = _connect(z, curve)
    # Euler's formula fails if any triangle reaches into a hole.
    if len(triangles) != 2 * len(z) - (curve != INSIDE).sum() + 2 * len(domain.holes) - 2:
        raise ValueError(
            f"{nodes} nodes cannot follow the holes at grading={grading}. Use more nodes or less "
            "grading."
        )
    return Triangulation(domain, z, triangles, curve)


def _place_nodes(
    domain: HoledSquare, finest: float, grading: float
) -> tuple[np.ndarray, np.ndarray]:
    reach = abs(_CORNERS - domain.focus).max()

    def width(z: np.ndarray) -> np.ndarray:
        return finest * grading ** (np.sin(np.pi / 2 * abs(z - domain.focus) / reach) ** 2)

    sides = zip(_CORNERS, np.roll(_CORNERS, -1), strict=True)
    outline = [a + (b - a) * _divide(np.linspace(a, b, 200), width, 1) for a, b in sides]
    circle = np.linspace(0, 2 * np.pi, 200)
    holes = [
        hole.at(2 * np.pi * _divide(hole.at(circle), width, _LEAST_ON_HOLE))
        for hole in domain.holes
    ]
    seeds = _sunflower(domain.focus, reach, width)
    seeds = seeds[np.maximum(abs(seeds.real - 0.5), abs(seeds.imag - 0.5)) < 0.5]
    parts = [seeds[domain.distance(seeds) > 0.5 * width(seeds)], np.concatenate(outline), *holes]
    curve = np.repeat([INSIDE, OUTLINE, *range(len(holes))], [len(part) for part in parts])
    return np.concatenate(parts), curve


def _divide(path: np.ndarray, width: _Function, least: int) -> np.ndarray:
    """The parameters in [0, 1) at which a path is cut into pieces of the local width."""
    pieces = np.append(0, np.cumsum(abs(np.diff(path)) / width((path[1:] + path[:-1]) / 2)))
    cuts = np.linspace(0, pieces[-1], max(round(pieces[-1]), least), endpoint=False)
    return np.interp(cuts, pieces, np.linspace(0, 1, len(path)))


def _sunflower(center: complex, reach: float, width: _Function) -> np.ndarray:
    """Points in a disc, as dense as the corners of equilateral triangles of the local width."""
    radius = np.linspace(0, reach, 2000)
    density = 2 / (np.sqrt(3) * width(center + radius) ** 2)
    within = cumulative_trapezoid(density, np.pi * radius**2, initial=0)
    seed = np.arange(0.5, within[-1])
    return center + np.sqrt(np.interp(seed, within, radius**2)) * np.exp(1j * _GOLDEN_ANGLE * seed)


def _connect(z: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Delaunay's triangles. A hole is convex, so those in it have all their corners on it."""
    triangles = Delaunay(np.column_stack([z.real, z.imag])).simplices
    on = curve[triangles]
    return triangles[(on[:, 0] < 0) | (on != on[:, :1]).any(1)].astype(np.int64)


def _smooth(z: np.ndarray, triangles: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Moves each free node towards the mean of the centres of its triangles."""
    corners, degree = triangles.ravel(), np.bincount(triangles.ravel())
    for _ in range(4):
        centers = z[triangles].mean(1).repeat(3)
        total = np.bincount(corners, centers.real) + 1j * np.bincount(corners, centers.imag)
        z = np.where(free, total / degree, z)
    return z
