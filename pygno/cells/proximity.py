"""The nearest of many simplices to each point, exactly, through a tree of boxes."""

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


def nearest_simplex(points: Tensor, simplices: Tensor) -> tuple[Tensor, Tensor]:
    """For each point ``[n, d]``, the number of the nearest simplex and the distance to it.

    ``simplices`` holds their corners, ``[m, k, d]``. Both are float64 and on the CPU.
    """
    centre = simplices.mean((0, 1))
    points, simplices = points - centre, simplices - centre
    centroids = KDTree(simplices.mean(1).numpy(), compact_nodes=False, balanced_tree=False)
    nearest = torch.from_numpy(centroids.query(points.numpy())[1])
    chunks = zip(points.split(_CHUNK), nearest.split(_CHUNK), strict=True)
    best = torch.cat([_distance(chunk, simplices[near]) for chunk, near in chunks])
    levels, leaves = _tree(simplices)

    def descend(depth: int, all_rows: Tensor, all_boxes: Tensor) -> None:
        for rows, box in zip(all_rows.split(_CHUNK), all_boxes.split(_CHUNK), strict=True):
            bound = levels[depth].distance(points.index_select(0, rows), box)
            closer = (bound < best.index_select(0, rows)).nonzero().squeeze(1)
            rows, box = rows[closer], box[closer]
            if depth + 1 == len(levels):
                distance = _distance(points[rows], simplices[leaves[box]])
                best.scatter_reduce_(0, rows, distance, "amin")
                wins = distance == best[rows]
                nearest.scatter_reduce_(
                    0, rows[wins], leaves[box[wins]], "amin", include_self=False
                )
            elif len(rows):
                descend(depth + 1, rows.repeat(2), torch.cat([2 * box, 2 * box + 1]))

    descend(0, torch.arange(len(points)), torch.zeros_like(nearest))
    return nearest, best


def nearest_simplex_untied(points: Tensor, simplices: Tensor) -> tuple[Tensor, Tensor]:
    """As :func:`nearest_simplex`, but a fixed direction decides between two sides equally near.

    Otherwise the numbering would, and a point in the middle of a hole would change its side from
    one mesh of the domain to the next.
    """
    nearest, distance = nearest_simplex(points, simplices)
    is_off = distance > 1e-5 * (simplices.amax((0, 1)) - simplices.amin((0, 1))).max()
    if is_off.any():
        direction = torch.arange(1, 1 + points.shape[1]).to(points).sin()  # on no axis of symmetry
        leaning = points[is_off] + 1e-4 * distance[is_off, None] * direction
        nearest[is_off] = nearest_simplex(leaning, simplices)[0]
    return nearest, distance


def nearest_point(points: Tensor, simplices: Tensor) -> Tensor:
    """The barycentric coordinates ``[p, k]`` of the point of each simplex nearest to its point."""
    coordinates = _projection(points, simplices)
    # That point lies on a side from which the projection is seen. A flat simplex gives NaN.
    beyond = ~(coordinates >= -1e-12)
    best = points.new_full([len(points)], torch.inf)
    for corner in beyond.any(0).nonzero().flatten().tolist():
        rows = beyond[:, corner].nonzero().squeeze(1)
        others = [k for k in range(simplices.shape[1]) if k != corner]
        on_side = coordinates.new_zeros(len(rows), len(others) + 1)
        on_side[:, others] = nearest_point(points[rows], simplices[rows][:, others])
        distance = _offset(points[rows], simplices[rows], on_side).detach().norm(dim=1)
        wins = distance < best[rows]
        best[rows[wins]] = distance[wins]
        coordinates = coordinates.index_copy(0, rows[wins], on_side[wins])
    return coordinates


def _projection(points: Tensor, simplices: Tensor) -> Tensor:
    """The barycentric coordinates of the points' projections, by Gram and Schmidt."""
    offset, edges = points - simplices[:, 0], (simplices[:, 1:] - simplices[:, :1]).unbind(1)
    heights: list[Tensor] = []
    for height in edges:
        for earlier in heights:
            height = height - _dot(height, earlier) / _dot(earlier, earlier) * earlier
        heights.append(height)
    along: list[Tensor] = []
    for edge, height in zip(edges[::-1], heights[::-1], strict=True):
        along.insert(0, _dot(offset, height) / _dot(height, height))
        offset = offset - along[0] * edge
    return torch.cat([torch.ones_like(points[:, :1]) - sum(along), *along], dim=1)


def _tree(simplices: Tensor) -> tuple[list[_Boxes], Tensor]:
    """The levels of a full binary tree, and the number of the simplex in each box of the last."""
    m, k, d = simplices.shape
    depth = (m - 1).bit_length()
    leaves = torch.arange(2**depth) * m // 2**depth
    levels = []
    for level in range(depth + 1):
        corners = simplices[leaves].view(2**level, -1, d)
        spread = corners - corners.mean(1, keepdim=True)
        axes = torch.linalg.eigh(spread.mT @ spread).eigenvectors
        local = corners @ axes
        levels.append(_Boxes(axes.contiguous(), *local.aminmax(dim=1)))
        order = local[..., -1].reshape(2**level, -1, k).sum(2).argsort(dim=1)
        leaves = leaves.view(2**level, -1).gather(1, order).flatten()
    return levels, leaves


def _distance(points: Tensor, simplices: Tensor) -> Tensor:
    return _offset(points, simplices, nearest_point(points, simplices)).norm(dim=1)


def _offset(points: Tensor, simplices: Tensor, coordinates: Tensor) -> Tensor:
    return (coordinates.unsqueeze(2) * (simplices - points.unsqueeze(1))).sum(1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
