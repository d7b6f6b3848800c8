"""A bare cloud as the rules want it: without repeats, in its own space, at a scale of one."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

# A cloud thinner than this fraction of its length is flat: coordinates that went through
# float32 or six printed digits scatter about that far from their plane.
_FLAT = 1e-5


class DistinctPoints(NamedTuple):
    """The distinct points of ``pos``.

    Attributes:
        points: Their coordinates in the smallest affine space that holds them, ``[m, dim]``.
            Qhull squares them, so far from the origin it would take distinct points for one.
        rows: Where each is in ``pos``, ``[m]``.
        scale: The length that is one in ``points``.
    """

    points: np.ndarray
    rows: np.ndarray
    scale: float


def as_cloud(pos: Tensor) -> DistinctPoints:
    if 1 < len(pos) <= 3 < pos.size(1):
        raise ValueError(
            f"pos must have a row for each point, not {list(pos.shape)}. Transpose it."
        )
    points, rows = np.unique(pos.detach().double().cpu().numpy(), axis=0, return_index=True)
    centred = points - points[0]
    centred -= centred.mean(0)
    axes = np.linalg.svd(centred, full_matrices=False).Vh.T
    extent = np.ptp(centred @ axes, axis=0)
    rounding = 2 * torch.finfo(pos.dtype).eps * np.abs(points).max(0) @ np.abs(axes)
    spanned = extent > np.maximum(_FLAT * extent.max(), rounding)
    if not spanned.any():
        raise ValueError(
            "the points of pos are all at one place, to within rounding, so they enclose "
            'nothing. Use quadrature="monte_carlo" with a measure.'
        )
    if spanned.sum() < points.shape[1]:
        centred = centred @ axes[:, spanned]
    centred /= extent.max()
    # Points that differ in their last digits are one point too.
    twins = KDTree(centred).query_pairs(1e-12, output_type="ndarray")[:, 1]
    return DistinctPoints(np.delete(centred, twins, 0), np.delete(rows, twins), float(extent.max()))


def shared_weights(pos: Tensor, weight: Tensor, used: np.ndarray) -> Tensor:
    """Weights ``[n]`` in which each point that is not ``used`` shares with the nearest that is."""
    if len(used) == len(pos):
        return weight
    points = pos.detach().double().cpu().numpy()
    nearest = used[KDTree(points[used]).query(points)[1]]
    owner = torch.from_numpy(nearest).to(pos.device)
    return weight[owner] / torch.bincount(owner)[owner]


def cloud_weights(pos: Tensor, rows: np.ndarray, measure: np.ndarray) -> Tensor:
    """The ``measure`` at some ``rows`` of ``pos`` as weights for all of them, ``[n]``."""
    weight = np.zeros(len(pos))
    weight[rows] = measure
    return shared_weights(pos, torch.from_numpy(weight).to(pos.device), rows)
