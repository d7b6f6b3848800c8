"""Weights for a bare cloud from its Voronoi cells, cut off at its convex hull."""

import itertools
import math

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import ConvexHull, HalfspaceIntersection
from torch import Tensor

from pygno.quadrature.clouds.delaunay import check_filled, delaunay, hull_points
from pygno.quadrature.clouds.holes import circumcentres
from pygno.quadrature.clouds.points import as_cloud, cloud_weights
from pygno.quadrature.orders import converges

_CHUNK = 1 << 14


@converges(voronoi=2)
def voronoi_weights(pos: Tensor) -> Tensor:
    """The measure of the part of the convex hull that is nearest to each point, ``[n]``."""
    points, rows, scale = as_cloud(pos)
    simplices, beside, solid = delaunay(points)
    check_filled(points, simplices, beside)
    outer, simplices = hull_points(simplices, beside), simplices[solid]
    n, dim = points.shape
    parts = np.array_split(simplices, len(simplices) // _CHUNK + 1)
    share = np.concatenate([_signed_shares(points[part]) for part in parts])
    measure = np.bincount(simplices.ravel(), share.ravel(), n)
    used = np.bincount(simplices.ravel(), minlength=n) > 0
    if dim > 1:
        # Large shares that cancel have lost their digits, as on a grid that is almost regular.
        noisy = np.bincount(simplices.ravel(), np.abs(share).ravel(), n) > 1e3 * measure
        _clip_cells(measure, points, simplices, np.union1d(outer[used[outer]], noisy.nonzero()[0]))
    return cloud_weights(pos, rows[used], measure[used] * scale**dim)


def _signed_shares(corners: np.ndarray) -> np.ndarray:
    """The shares ``[m, k]`` of simplices ``[m, k, dim]`` that add up to each inner Voronoi cell.

    A simplex is a sum of cones from its circumcentre to its facets, whose signed fractions are
    the centre's barycentric coordinates. Each cone is shared as its facet is.
    """
    m, k, dim = corners.shape
    fraction: dict[tuple[int, ...], np.ndarray] = {(i,): np.eye(k)[i] for i in range(k)}
    for size in range(2, k + 1):
        for face in itertools.combinations(range(k), size):
            edges = corners[:, face[1:]] - corners[:, face[:1]]
            # Through a QR factorisation, since the Gram matrix would square the condition.
            r = np.asarray(np.linalg.qr(edges.transpose(0, 2, 1), mode="r"))
            half = (edges**2).sum(2, keepdims=True) / 2
            centre = np.linalg.solve(r, np.linalg.solve(r.transpose(0, 2, 1), half))[..., 0]
            cones = np.column_stack([1 - centre.sum(1), centre])
            facets = [fraction[face[:i] + face[i + 1 :]] for i in range(size)]
            fraction[face] = np.sum([cones[:, [i]] * f for i, f in enumerate(facets)], axis=0)
    volume = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / math.factorial(dim)
    return volume.reshape(m, 1) * fraction[tuple(range(k))]


def _clip_cells(
    measure: np.ndarray, points: np.ndarray, simplices: np.ndarray, front: np.ndarray
) -> None:
    """Measures anew the cells of ``front`` and all those, inwards from it, that cross the hull."""
    m, k = simplices.shape
    planes = ConvexHull(points).equations
    planes = planes[np.unique(planes.round(12), axis=0, return_index=True)[1]]
    star = csr_array((np.ones(m * k), (simplices.ravel(), np.arange(m).repeat(k))))
    centres = circumcentres(points[simplices])[0]
    done = np.zeros(len(points), dtype=bool)
    while len(front):
        done[front] = True
        for i in front:
            near = np.unique(simplices[star.indices[star.indptr[i] : star.indptr[i + 1]]])
            measure[i] = _clipped_cell(points[i], points[near[near != i]], planes)
        neighbours = np.unique(simplices[star[front].indices])
        tried = np.unique(star[neighbours[~done[neighbours]]].indices)
        parts = np.array_split(centres[tried], len(tried) * len(planes) // (1 << 22) + 1)
        height = [(part @ planes[:, :-1].T + planes[:, -1]).max(1) for part in parts]
        front = np.unique(simplices[tried[np.concatenate(height) > 0]])
        front = front[~done[front]]


def _clipped_cell(point: np.ndarray, neighbours: np.ndarray, planes: np.ndarray) -> float:
    """The measure of one Voronoi cell within the hull's ``planes``, which surround the origin."""
    offset = neighbours - point
    length = np.linalg.norm(offset, axis=1, keepdims=True)
    box = np.vstack([np.eye(len(point)), -np.eye(len(point))])
    sides = np.block([[offset / length, -length / 2], [box, np.full((len(box), 1), -2.0)]])
    hull = np.column_stack([planes[:, :-1], planes[:, :-1] @ point + planes[:, -1]])
    inside = -point * min(length.min() / (4 * np.linalg.norm(point) + 1e-300), 0.5)
    cutting = hull[:, -1] > -length.min() / 2
    while True:
        corners = HalfspaceIntersection(
            np.vstack([sides, hull[cutting]]), inside, qhull_options="QJ"
        ).intersections
        height = np.where(cutting, 0, corners @ hull[:, :-1].T + hull[:, -1])
        beyond = height.max(1) > 1e-12 * length.min()
        if not beyond.any():
            return ConvexHull(corners, qhull_options="QJ").volume
        cutting[height.argmax(1)[beyond]] = True
