"""Weights for a bare cloud from its Delaunay triangulation (Algorithm 1 of Berner et al.)."""

import numpy as np
import torch
from scipy.spatial import Delaunay, QhullError
from torch import Tensor

from pygno.quadrature.cells.weights import simplex_weights
from pygno.quadrature.clouds.holes import circumcentres, find_holes
from pygno.quadrature.clouds.points import as_cloud, shared_weights
from pygno.quadrature.clouds.surface import is_sheet
from pygno.quadrature.orders import converges


@converges(delaunay=2)
def delaunay_weights(pos: Tensor, convex: bool = True, alpha: float | None = None) -> Tensor:
    """Each simplex's measure, shared equally among its corners, ``[n]``, in float64."""
    simplices, used = _triangulate(pos, convex, alpha)
    return shared_weights(pos, simplex_weights(pos, simplices), used)


def triangulate(pos: Tensor, convex: bool = True, alpha: float | None = None) -> Tensor:
    """The Delaunay simplices that fill a cloud's convex hull or its outline, ``[m, k]``.

    A cloud that lies in a line or plane is triangulated there, so ``k - 1`` is the cloud's own
    dimension. Of the points at one place, only one is used.
    """
    return _triangulate(pos, convex, alpha)[0]


def delaunay(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Simplices ``[m, k]``, the one opposite each corner or -1, and whether they have volume."""
    if points.shape[1] == 1:
        order, number = points[:, 0].argsort(), np.arange(len(points) - 1)
        beside = np.column_stack([np.append(number[1:], -1), number - 1])
        return np.column_stack([order[:-1], order[1:]]), beside, number >= 0
    try:
        mesh = Delaunay(points)
    except QhullError as error:
        raise ValueError(
            f"pos has no Delaunay triangulation ({str(error).splitlines()[0]}). "
            'Give its cells to from_cells, or use quadrature="monte_carlo".'
        ) from None
    # Where many points share a sphere, as on a grid, Qhull adds simplices with no volume.
    edges = points[mesh.simplices[:, 1:]] - points[mesh.simplices[:, :1]]
    lengths = np.linalg.norm(edges, axis=2)
    solid = np.abs(np.linalg.det(edges)) > 1e-14 * lengths.prod(1) / lengths.min(1)
    return mesh.simplices.astype(np.int64), mesh.neighbors, solid


def _triangulate(pos: Tensor, convex: bool, alpha: float | None) -> tuple[Tensor, np.ndarray]:
    """Also returns the rows of ``pos`` that Qhull could tell apart."""
    points, rows, scale = as_cloud(pos)
    simplices, beside, keep = delaunay(points)
    used = rows[np.bincount(simplices[keep].ravel(), minlength=len(points)) > 0]
    check_filled(points, simplices, beside)
    if alpha is not None:
        keep[keep] = circumcentres(points[simplices[keep]])[1] * scale <= alpha
        if not keep.any():
            raise ValueError(f"alpha={alpha} is less than the spacing of pos, so nothing is left.")
    elif not convex:
        keep &= ~find_holes(points, simplices, beside, keep)
    return torch.from_numpy(rows[simplices[keep]]).to(pos.device), used


def hull_points(simplices: np.ndarray, beside: np.ndarray) -> np.ndarray:
    """The points on the boundary of a triangulation."""
    outer = beside < 0
    return np.unique(simplices[outer.sum(1, keepdims=True) > outer])


def check_filled(points: np.ndarray, simplices: np.ndarray, beside: np.ndarray) -> None:
    n, dim = points.shape
    is_hull = dim <= 3 and n >= 200 and len(hull_points(simplices, beside)) > 0.95 * n
    if is_hull or is_sheet(points):
        raise ValueError(
            "these points lie on a surface or curve, and do not fill the space inside it. For the "
            'area of a surface, use quadrature="surface". Otherwise give the cells to from_cells.'
        )
