"""The Delaunay triangles around each point of a surface, found in its own tangent plane."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

# A point looks at more neighbours until its triangles close around it.
_NEIGHBOURS = (24, 64, 192, 512, 1536)
_CHUNK = 1 << 18


class Stars(NamedTuple):
    """Triangles, each as its first corner sees it.

    Attributes:
        corners: The points, ``[t, 3]``.
        edges: From the first corner to the others, anticlockwise in its plane, ``[t, 2, 2]``.
        centre: From the first corner to the place in its plane equally far from all, ``[t, 2]``.
    """

    corners: np.ndarray
    edges: np.ndarray
    centre: np.ndarray


def cross(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]


def angles(edges: np.ndarray) -> np.ndarray:
    """Between pairs of edges ``[t, 2, 2]``."""
    return np.arctan2(cross(edges[:, 0], edges[:, 1]), edges.prod(1).sum(1))


def tangent_stars(points: np.ndarray) -> tuple[Stars, np.ndarray]:
    """The triangles around all points ``[n, d]``, and each neighbourhood's thickness over width."""
    n, d = points.shape
    tree = KDTree(points)
    axes, spread = np.empty((n, d, d)), np.empty((n, d))
    has_plane, pending = np.zeros(n, dtype=bool), np.arange(n)
    found = []
    sizes = sorted({min(k, n - 1) for k in _NEIGHBOURS})
    for k in sizes:
        is_open = np.zeros(n, dtype=bool)
        for rows in np.array_split(pending, len(pending) * k // _CHUNK + 1):
            distance, near = tree.query(points[rows], k + 1)
            offset = points[near] - points[rows, None]
            new = ~has_plane[rows]
            axes[rows[new]], spread[rows[new]] = _principal_axes(offset[new])
            local = (offset @ axes[rows])[:, 1:]
            row, pair, centre = _wrap(local, np.linalg.norm(spread[rows, 2:], axis=1))
            # No point further away can lie in a circle that the neighbourhood holds whole.
            sure = (2 * np.linalg.norm(centre, axis=1) <= distance[row, -1]) | (k == n - 1)
            row, pair, centre = row[sure], pair[sure], centre[sure]
            edges = local[row[:, None], pair, :2]
            angle = np.bincount(row, angles(edges), len(rows))
            # Neighbours along one scan line do not fix a plane.
            has_plane[rows] |= (angle > 0) & (spread[rows, 1] > 0.25 * spread[rows, 0])
            is_open[rows] = ~(has_plane[rows] & (angle > 2 * np.pi - 1e-6)) & (k < sizes[-1])
            corners = np.column_stack([rows[row], near[row[:, None], pair + 1]])
            found.append([part[~is_open[rows[row]]] for part in (corners, edges, centre)])
        pending = np.flatnonzero(is_open)
    thickness = np.linalg.norm(spread[:, 2:], axis=1) / np.maximum(spread[:, 1], 1e-300)
    return Stars(*map(np.concatenate, zip(*found, strict=True))), thickness


def _principal_axes(offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes ``[m, d, d]`` of neighbourhoods, as columns, widest first, and their spread."""
    centred = offset - offset.mean(1, keepdims=True)
    variance, axes = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred / offset.shape[1])
    return axes[..., ::-1], np.sqrt(variance[:, ::-1].clip(min=0))


def _wrap(local: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walks around the Voronoi cell of the origin among neighbours ``[m, k, d]`` in the plane.

    A height above the plane counts towards a neighbour's distance only beyond the ``noise``. So
    a rough scan is flattened, while the far side of a body stays far away.

    Returns:
        For each corner of a cell, its row, its two neighbours anticlockwise, and its place.
    """
    x, y = local[..., 0], local[..., 1]
    height = (np.linalg.norm(local[..., 2:], axis=2) - 5 * noise[:, None]).clip(min=0)
    length = np.hypot(x, y)
    level = (length**2 + height**2) / 2  # the cell is where (x, y) · place <= level
    with np.errstate(divide="ignore", invalid="ignore"):
        start = np.where(length > 0, level / length, np.inf).argmin(1)
    corners = []
    is_open = np.ones(len(local), dtype=bool)
    for way in (1, -1):  # from an edge of the surface the walk cannot come round
        rows = np.flatnonzero(is_open)
        at, turned = start[rows], np.zeros(len(rows))
        while len(rows):
            u, size = local[rows, at, :2], length[rows, at, None]
            foot = u * level[rows, at, None] / size**2
            along = way * u[:, ::-1] * [-1, 1] / size
            rate = x[rows] * along[:, :1] + y[rows] * along[:, 1:]
            slack = level[rows] - x[rows] * foot[:, :1] - y[rows] * foot[:, 1:]
            ahead = rate > 1e-9 * length[rows]
            step = np.divide(slack, rate, out=np.full_like(rate, np.inf), where=ahead)
            on = ahead.any(1)
            rows, at, to = rows[on], at[on], step.argmin(1)[on]
            pair = np.column_stack([at, to])[:, ::way]
            corners.append((rows, pair, foot[on] + step.min(1)[on, None] * along[on]))
            turned = turned[on] + angles(local[rows[:, None], pair, :2])
            on = turned < 2 * np.pi - 1e-6
            is_open[rows[~on]] = False
            rows, at, turned = rows[on], to[on], turned[on]
    empty = np.empty(0, dtype=int), np.empty((0, 2), dtype=int), np.empty((0, 2))
    row, pair, place = map(np.concatenate, zip(empty, *corners, strict=True))
    return row, pair, place
