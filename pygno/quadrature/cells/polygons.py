"""Polygons, convex or not, flat or warped: their triangles and their weights."""

import numpy as np
import torch
from torch import Tensor

from pygno.quadrature.cells.elements import simplex
from pygno.quadrature.cells.isoparametric import shape_integrals


def polygon_shares(corners: Tensor) -> tuple[Tensor, int]:
    """Each corner's share of polygons ``[m, k, d]``, ``[m, k]``, and how many cross themselves.

    A polygon that its centre sees whole is a fan of triangles around that centre, which passes
    its share to all corners alike. Any other is cut into triangles between its corners.
    """
    m, k, _ = corners.shape
    corners = corners - corners[:, :1]
    spokes = corners - corners.mean(1, keepdim=True)
    area = _areas(torch.stack([0 * spokes, spokes, spokes.roll(-1, 1)], dim=2))
    share = (area + area.roll(1, 1) + area.mean(1, keepdim=True)) / 3

    flat = _flattened(spokes)
    turn = _cross(flat, np.roll(flat, -1, 1))
    angle = np.arctan2(turn, (flat * np.roll(flat, -1, 1)).sum(2))
    hidden = np.flatnonzero((turn <= 0).any(1) | (angle.sum(1) > 3 * np.pi))
    if not len(hidden):
        return share, 0
    ears = _clip_ears(flat[hidden])
    pieces = torch.from_numpy(hidden[:, None, None] * k + ears).to(corners.device)
    thirds = (_areas(corners.flatten(0, 1)[pieces]) / 3).repeat_interleave(3)
    share = share.index_fill(0, pieces[:, 0, 0] // k, 0)
    share = share.flatten().index_add(0, pieces.flatten(), thirds).view(m, k)

    a, b, c = np.moveaxis(flat[hidden[:, None, None], ears], 2, 0)
    scale = (flat[hidden] ** 2).sum(2).max(1)
    return share, int((_cross(b - a, c - a).min(1) < -1e-6 * scale).sum())


def polygon_triangles(index: Tensor, pos: Tensor) -> Tensor:
    """Triangles ``[m (k - 2), 3]`` that cover polygons ``[m, k]`` and keep their orientation."""
    corners = pos.detach().double()[index]
    ears = torch.from_numpy(_clip_ears(_flattened(corners - corners[:, :1])))
    return index.gather(1, ears.flatten(1).to(index.device)).view(-1, 3)


def _areas(triangles: Tensor) -> Tensor:
    """Of triangles ``[..., 3, d]``."""
    nodes = triangles.flatten(0, -3).permute(2, 1, 0).unbind()
    return shape_integrals(nodes, simplex(2), False)[0].sum(0).view(triangles.shape[:-2])


def _cross(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]


def _flattened(corners: Tensor) -> np.ndarray:
    """Polygons seen along the axis that shows most of their area, anticlockwise, ``[m, k, 2]``."""
    points = corners.detach().cpu().numpy()
    m, _, d = points.shape
    moment = points.transpose(0, 2, 1) @ np.roll(points, -1, 1)
    area = (moment - moment.transpose(0, 2, 1)) - np.diag(np.full(d, np.inf))
    axes = np.stack(np.divmod(area.reshape(m, -1).argmax(1), d), axis=1)
    return np.take_along_axis(points, axes[:, None], axis=2)


def _clip_ears(flat: np.ndarray) -> np.ndarray:
    """The corner numbers ``[m, k - 2, 3]`` of triangles that cover polygons ``[m, k, 2]``.

    Every polygon walks its ring of corners, and cuts off each convex one whose triangle holds
    no other corner. After a lap without one it crosses itself or has no area, and cuts anyway.
    """
    m, k, _ = flat.shape
    after = np.tile((np.arange(k) + 1) % k, (m, 1))
    left = np.ones((m, k), dtype=bool)
    ears = np.empty((m, k - 2, 3), dtype=np.int64)
    at, count, misses = np.zeros((3, m), dtype=np.int64)
    rounding = 1e-12 * np.ptp(flat, axis=1).prod(1, keepdims=True)
    while len(rows := np.flatnonzero(count < k - 2)):
        tip = after[rows, at[rows]]
        ear = np.stack([at[rows], tip, after[rows, tip]], axis=1)
        a, b, c = (flat[rows, corner][:, None] for corner in ear.T)
        others, inside = flat[rows], left[rows]
        for u, v in ((a, b), (b, c), (c, a)):
            inside &= (_cross(v - u, others - u) >= -rounding[rows]) & (others != u).any(2)
        is_ear = (_cross(b - a, c - a) > rounding[rows])[:, 0] & ~inside.any(1)
        is_ear |= (b == c).all((1, 2)) | (misses[rows] >= k - count[rows])
        cut = rows[is_ear]
        ears[cut, count[cut]] = ear[is_ear]
        after[cut, at[cut]] = ear[is_ear, 2]
        left[cut, tip[is_ear]] = False
        count[cut] += 1
        misses[rows] = np.where(is_ear, 0, misses[rows] + 1)
        at[rows] = np.where(is_ear, ear[:, 2], tip)
    return ears
