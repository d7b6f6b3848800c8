"""Weights for a bare cloud from its Delaunay triangulation (Algorithm 1 of Berner et al.)."""

import numpy as np
import torch
from scipy.spatial import Delaunay, KDTree, QhullError
from torch import Tensor

from pygno.quadrature.cells import simplex_weights

# A cloud thinner than this fraction of its length is flat: coordinates that went through
# float32 or six printed digits scatter about that far from their plane.
_FLAT = 1e-5


def delaunay_weights(pos: Tensor) -> Tensor:
    """Each simplex's measure, shared equally among its corners, ``[n]``, in float64."""
    simplices = triangulate(pos)
    weight = simplex_weights(pos, simplices)
    owner = _nearest_corner(pos, simplices)
    return weight[owner] / torch.bincount(owner)[owner]


def triangulate(pos: Tensor) -> Tensor:
    """The Delaunay simplices that fill a cloud's convex hull, ``[m, k]``.

    A cloud that lies in a line or plane is triangulated there, so ``k - 1`` is the cloud's own
    dimension. Of the points at one place, only one is used.
    """
    points, first = np.unique(pos.detach().double().cpu().numpy(), axis=0, return_index=True)
    points = _own_coordinates(points, torch.finfo(pos.dtype).eps)
    if points.shape[1] == 1:
        order = points[:, 0].argsort()
        simplices = np.column_stack([order[:-1], order[1:]])
    else:
        try:
            simplices = Delaunay(points).simplices
        except QhullError as error:
            raise ValueError(
                f"pos has no Delaunay triangulation ({str(error).splitlines()[0]}). "
                'Give its cells to from_cells, or use quadrature="monte_carlo".'
            ) from None
        # Where many points share a sphere, as on a grid, Qhull adds simplices with no volume.
        edges = points[simplices[:, 1:]] - points[simplices[:, :1]]
        scale = np.linalg.norm(edges, axis=2).prod(1)
        simplices = simplices[np.abs(np.linalg.det(edges)) > 1e-13 * scale]
    return torch.from_numpy(first[simplices]).to(pos.device)


def _own_coordinates(points: np.ndarray, eps: float) -> np.ndarray:
    """Coordinates of order one in the smallest affine space that holds the points.

    Qhull squares them, so far from the origin it would take distinct points for one.
    """
    centred = points - points[0]
    centred -= centred.mean(0)
    axes = np.linalg.svd(centred, full_matrices=False).Vh.T
    extent = np.ptp(centred @ axes, axis=0)
    rounding = 2 * eps * np.abs(points).max(0) @ np.abs(axes)
    spanned = extent > np.maximum(_FLAT * extent.max(), rounding)
    if not spanned.any():
        raise ValueError(
            "the points of pos are all at one place, to within rounding, so they enclose "
            'nothing. Use quadrature="monte_carlo" with a measure.'
        )
    if spanned.sum() < points.shape[1]:
        centred = centred @ axes[:, spanned]
    return centred / extent.max()


def _nearest_corner(pos: Tensor, simplices: Tensor) -> Tensor:
    """Each point itself or, if no simplex uses it, the used point that it repeats, ``[n]``."""
    used = np.bincount(simplices.cpu().numpy().ravel(), minlength=len(pos)) > 0
    owner = np.arange(len(pos))
    if not used.all():
        points = pos.detach().double().cpu().numpy()
        owner[~used] = owner[used][KDTree(points[used]).query(points[~used])[1]]
    return torch.from_numpy(owner).to(pos.device)
