"""Exact distances from points to a set of segments or triangles, through a tree of boxes."""

from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor

# Pairs of a point and a box in one pass. This bounds the memory, whatever the geometry.
_CHUNK = 1 << 15


class _Boxes(NamedTuple):
    """One level of the tree. Box ``i`` holds boxes ``2i`` and ``2i + 1`` of the next.

    Each is turned to fit its simplices, so it is as thin around a slanted wall as a straight one.
    """

    axes: Tensor
    low: Tensor
    high: Tensor

    def distance(self, points: Tensor, box: Tensor) -> Tensor:
        axes, low, high = (part.index_select(0, box) for part in self)
        local = torch.einsum("pi,pij->pj", points, axes)
        return (local - local.clamp(low, high)).norm(dim=1)


def distance_to(points: Tensor, simplices: Tensor) -> Tensor:
    """From each point ``[n, d]`` to the nearest of some points, segments or triangles.

    ``simplices`` holds their corners, ``[m, k, d]``. Both are float64 and on the CPU.
    """
    centre = simplices.mean((0, 1))
    points, simplices = points - centre, simplices - centre
    centroids = KDTree(simplices.mean(1).numpy(), compact_nodes=False, balanced_tree=False)
    guess = torch.from_numpy(centroids.query(points.numpy())[1])
    chunks = zip(points.split(_CHUNK), guess.split(_CHUNK), strict=True)
    best = torch.cat([_distance(chunk, simplices[near]) for chunk, near in chunks])
    levels, leaves = _tree(simplices)

    def descend(depth: int, all_rows: Tensor, all_boxes: Tensor) -> None:
        for rows, box in zip(all_rows.split(_CHUNK), all_boxes.split(_CHUNK), strict=True):
            bound = levels[depth].distance(points.index_select(0, rows), box)
            closer = (bound < best.index_select(0, rows)).nonzero().squeeze(1)
            rows, box = rows[closer], box[closer]
            if depth + 1 == len(levels):
                best.scatter_reduce_(0, rows, _distance(points[rows], leaves[box]), "amin")
            elif len(rows):
                descend(depth + 1, rows.repeat(2), torch.cat([2 * box, 2 * box + 1]))

    descend(0, torch.arange(len(points)), torch.zeros(len(points), dtype=torch.long))
    return best


def _tree(simplices: Tensor) -> tuple[list[_Boxes], Tensor]:
    """The levels of a full binary tree, and the simplex in each box of the last."""
    m, k, d = simplices.shape
    depth = (m - 1).bit_length()
    simplices = simplices[torch.arange(2**depth) * m // 2**depth]
    levels = []
    for level in range(depth + 1):
        corners = simplices.view(2**level, -1, d)
        spread = corners - corners.mean(1, keepdim=True)
        axes = torch.linalg.eigh(spread.mT @ spread).eigenvectors
        local = corners @ axes
        levels.append(_Boxes(axes.contiguous(), *local.aminmax(dim=1)))
        order = local[..., -1].reshape(2**level, -1, k).sum(2).argsort(dim=1)
        simplices = simplices.view(2**level, -1, k, d)[torch.arange(2**level)[:, None], order]
    return levels, simplices.view(-1, k, d)


def _distance(points: Tensor, simplices: Tensor) -> Tensor:
    """From point ``[p, d]`` to simplex ``[p, k, d]``, row by row."""
    offset = points - simplices[:, 0]
    match (simplices[:, 1:] - simplices[:, :1]).unbind(1):
        case [u]:
            along = (_dot(offset, u) / _dot(u, u)).nan_to_num(0).clamp(0, 1)
            offset = offset - along * u
        case [u, v]:
            lean = _dot(u, v) / _dot(u, u)
            height = v - lean * u
            t = _dot(offset, height) / _dot(height, height)
            s = _dot(offset, u) / _dot(u, u) - lean * t
            inside = ((s >= 0) & (t >= 0) & (s + t <= 1)).squeeze(1)
            face = torch.where(inside, (offset - s * u - t * v).norm(dim=1), torch.inf)
            sides = [_distance(points, simplices[:, side]) for side in ([0, 1], [1, 2], [2, 0])]
            return torch.stack([face, *sides]).amin(0)
    return offset.norm(dim=1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
