"""Weights for bare points on a surface: the area of each Voronoi cell in its tangent plane."""

import numpy as np
import torch
from scipy.spatial import ConvexHull, KDTree
from torch import Tensor

from pygno.quadrature.clouds.holes import widest_gap
from pygno.quadrature.clouds.points import as_cloud, cloud_weights
from pygno.quadrature.clouds.stars import Stars, angles, cross, tangent_stars
from pygno.quadrature.orders import converges


@converges(surface=2)
def surface_weights(pos: Tensor, alpha: float | None = None) -> Tensor:
    """Each point's share of the area, ``[n]``. Holes and the edges of a patch are respected."""
    points, rows, scale = as_cloud(pos)
    n, dim = points.shape
    if dim < 2:
        raise ValueError('the points of pos lie on a line. Use quadrature="delaunay".')
    stars, thickness = tangent_stars(points)
    radius = np.linalg.norm(stars.centre, axis=1)
    if len(radius):
        limit = widest_gap(stars.corners, radius) if alpha is None else alpha / scale
        stars = Stars(*(part[radius <= limit] for part in stars))
    if not len(stars.corners):
        raise ValueError("the points of pos span no surface, or alpha is less than their spacing.")
    on_edge = np.bincount(stars.corners[:, 0], angles(stars.edges), n) < 2 * np.pi - 1e-6
    area = _areas(stars, on_edge)
    doubtful = (thickness > 0.35) | (area == 0) | (n > 50 and on_edge.mean() > 0.9)
    if doubtful.mean() > 0.15 or (area == 0).mean() > 0.01:
        raise ValueError(
            f"around {doubtful.mean():.0%} of these points the neighbours do not form a sheet, so "
            "they have no area. The cloud may be a volume or a curve, too noisy, or "
            "too sparse for its folds. Give its cells to from_cells, if it has any."
        )
    return cloud_weights(pos, rows, area * scale**2)


def is_sheet(points: np.ndarray) -> bool:
    """Whether distinct points ``[n, d]`` sample a curved surface, and not a volume.

    The layers of a volume may each look like one, but together they far outgrow their hull.
    """
    if points.shape[1] != 3 or len(points) < 200:
        return False
    near = KDTree(points).query(points[:: len(points) // 200], 24)[1]
    spread = np.linalg.svd(points[near] - points[near].mean(1, keepdims=True), compute_uv=False)
    if np.quantile(spread[:, 2] / spread[:, 1], 0.8) > 0.35:
        return False
    try:
        return float(surface_weights(torch.from_numpy(points)).sum()) < 2 * ConvexHull(points).area
    except ValueError:
        return False


def _areas(stars: Stars, on_edge: np.ndarray) -> np.ndarray:
    """Voronoi cells inside the surface. At its edge, the mixed cells of Meyer et al. (2003).

    A Voronoi cell does not depend on which diagonals its neighbours chose, but it reaches out
    of an obtuse triangle, and so may reach over the edge. A mixed cell stays inside.
    """
    point, (u, v) = stars.corners[:, 0], stars.edges.transpose(1, 0, 2)
    uu, uv, vv = (u * u).sum(1), (u * v).sum(1), (v * v).sum(1)
    # The kite between the point, the centre and the centre's feet on the two edges.
    feet = [edge * ((edge * stars.centre).sum(1) / e)[:, None] for edge, e in ((u, uu), (v, vv))]
    kite = cross(feet[0] - feet[1], stars.centre) / 2
    triangle = cross(u, v) / 2
    mixed = np.select([uv < 0, uv > np.minimum(uu, vv)], [triangle / 2, triangle / 4], kite)
    n = len(on_edge)
    area = np.bincount(point, np.where(on_edge[stars.corners].any(1), mixed, kite), n)
    return np.where(area > 0, area, np.bincount(point, triangle / 3, n))
