"""The nearest point on a set of simplices, without a tree, in steps that ``torch.export`` keeps."""

import torch
from torch import Tensor

from pygno.mesh.nearest.tree import offset_to, projection

_POINTS = 256  # in one pass over the simplices


class SimplexScan:
    """Answers as a ``SimplexTree`` does, at the cost of the points times the simplices."""

    def __init__(self, corners: Tensor) -> None:
        self.corners = corners

    def nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        simplex = _search(points, self.corners)
        return simplex, _nearest_point(points, self.corners[simplex])

    def distance(self, points: Tensor) -> Tensor:
        return _distance(points, self.corners[_search(points, self.corners)])


def _search(points: Tensor, corners: Tensor) -> Tensor:
    """A simplex is measured only if the ball around it comes nearer than some centroid is."""
    centroids = corners.mean(1)
    radii = (corners - centroids[:, None]).norm(dim=2).amax(1)
    slots, padded = torch.arange(_POINTS), torch.nn.functional.pad(points, (0, 0, 0, _POINTS))
    count = torch.ones_like(points[:, 0], dtype=torch.long).sum()

    def is_unfinished(start: Tensor, found: Tensor) -> Tensor:
        return start < count

    def step(start: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        chunk = padded[(start + slots).clamp(max=count - 1)]
        apart = torch.cdist(chunk, centroids, compute_mode="donot_use_mm_for_euclid_dist")
        point, simplex = (apart - radii <= apart.amin(1, keepdim=True)).nonzero().unbind(1)
        distance = _distance(chunk[point], corners[simplex])
        least = chunk[:, 0].scatter_reduce(0, point, distance, "amin", include_self=False)
        winners = simplex.masked_fill(distance > least[point], 0)
        best = torch.zeros_like(slots).scatter_reduce(0, point, winners, "amax")
        return start + _POINTS, found.index_copy(0, start + slots, best)

    first = torch.zeros_like(count), torch.zeros_like(padded[:, 0], dtype=torch.long)
    return torch.while_loop(is_unfinished, step, first)[1][torch.arange(points.shape[0])]


def _distance(points: Tensor, corners: Tensor) -> Tensor:
    return offset_to(points, corners, _nearest_point(points, corners)).norm(dim=1)


def _nearest_point(points: Tensor, corners: Tensor) -> Tensor:
    """The projection if it lies inside, and else the nearest point of the nearest side."""
    if corners.shape[1] == 1:
        return torch.ones_like(points[:, :1])
    best = projection(points, corners)
    least = torch.where((best >= -1e-12).all(1), -1.0, torch.inf)
    for k in range(corners.shape[1]):
        on_side = _nearest_point(points, torch.cat([corners[:, :k], corners[:, k + 1 :]], 1))
        on_side = torch.cat([on_side[:, :k], torch.zeros_like(best[:, :1]), on_side[:, k:]], 1)
        distance = offset_to(points, corners, on_side).norm(dim=1)
        best, least = on_side.where((distance < least)[:, None], best), distance.minimum(least)
    return best
