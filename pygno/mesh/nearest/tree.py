"""The nearest point on a set of simplices, exactly, through a hierarchy of oriented boxes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor

from pygno.ops.backends import native
from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.tracing import is_transformed

# The children of a node in the compiled core: `tree_width` in csrc/kernels.h.
_TREE_WIDTH = 4
# Pairs of a point and a box in one pass of the reference. This bounds its memory.
_CHUNK = 1 << 15


class SimplexTree:
    """Finds the nearest point on a set of points, segments, triangles or tetrahedra.

    The search runs on the CPU in float64, whatever the device and dtype of the inputs.

    Args:
        corners: The corners of each simplex, ``[s, k, d]``. A simplex may be degenerate. The
            compiled core serves ``k <= 4`` and ``d <= 3``, and plain torch the rest.
    """

    def __init__(self, corners: Tensor) -> None:
        if corners.dim() != 3 or not corners.numel():
            raise ValueError(
                "corners must be [simplices, corners, coordinates], with at least one of each, "
                f"not {list(corners.shape)}."
            )
        self.corners = corners
        _on_values(self._keep, corners)

    def nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest simplex to each of the points ``[n, d]``, and the nearest point on it.

        Among simplices that are equally near, any may be chosen, but always the same one.

        Returns:
            The number of the simplex, ``[n]``, and the barycentric coordinates of the nearest
            point, ``[n, k]``, in float64. Both are on the device of ``points``. The coordinates
            are differentiable in the points and the corners.
        """
        simplex, barycentric = _on_values(self._search, points)
        simplex = simplex.to(points.device)
        needs_grad = points.requires_grad or self.corners.requires_grad
        if barycentric is None or (needs_grad and torch.is_grad_enabled()) or is_transformed():
            barycentric = nearest_point(points.double(), self._corners_of(simplex))
        return simplex, barycentric.to(points.device)

    def distance(self, points: Tensor) -> Tensor:
        """From each of the points ``[n, d]`` to the nearest simplex, ``[n]``, in float64."""
        return self._distance(points, *self.nearest(points))

    def nearest_untied(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest simplex and the distance, where a fixed direction decides between ties.

        Otherwise the numbering would, and a point in the middle of a hole would change its side
        from one mesh of the domain to the next.
        """
        simplex, barycentric = self.nearest(points)
        distance = self._distance(points, simplex, barycentric)
        low, high = self._cpu_corners.flatten(0, 1).aminmax(dim=0)
        is_off = distance > 1e-5 * (high - low).max().item()
        direction = torch.arange(1, 1 + points.size(1)).to(distance).sin()  # on no symmetry axis
        leaning = points[is_off] + 1e-4 * distance[is_off, None] * direction
        simplex[is_off] = _on_values(self._search, leaning)[0].to(simplex.device)
        return simplex, distance

    def _keep(self, corners: Tensor) -> Tensor:
        self._cpu_corners = _finite_on_cpu(corners, "corners").clone()
        return self._cpu_corners

    def _distance(self, points: Tensor, simplex: Tensor, barycentric: Tensor) -> Tensor:
        return offset_to(points.double(), self._corners_of(simplex), barycentric).norm(dim=1)

    def _corners_of(self, simplex: Tensor) -> Tensor:
        return self.corners[simplex.to(self.corners.device)].to(simplex.device, torch.float64)

    def _search(self, points: Tensor) -> tuple[Tensor, Tensor | None]:
        """The simplices, and the barycentric coordinates if the search gives them too."""
        _, k, d = self.corners.shape
        if points.shape[1:] != (d,):
            raise ValueError(f"points must be [n, {d}] like the corners, not {list(points.shape)}.")
        points = _finite_on_cpu(points, "points")
        has_core = backend_for(points) == "native" and not native.runs_gpu_kernels(points.device)
        if not has_core or k > 4 or d > 3:
            return self._reference_tree.search(points), None
        simplex = points.new_empty(len(points), dtype=torch.int64)
        barycentric = points.new_empty(len(points), k)
        native.call("find_nearest", points.device, self._native_tree, points, simplex, barycentric)
        return simplex, barycentric

    @functools.cached_property
    def _native_tree(self) -> tuple[Tensor, Tensor, Tensor]:
        corners = self._cpu_corners
        s, _, d = corners.shape
        boxes = corners.new_empty(s, d + 2, d, _TREE_WIDTH)
        children = corners.new_empty(s, _TREE_WIDTH, dtype=torch.int64)
        nodes = children.new_zeros(1)
        native.call("build_tree", corners.device, (corners, boxes, children), nodes)
        return corners, boxes[: int(nodes)].clone(), children[: int(nodes)].clone()

    @functools.cached_property
    def _reference_tree(self) -> "_ReferenceTree":
        return _ReferenceTree(self._cpu_corners)


def nearest_point(points: Tensor, corners: Tensor) -> Tensor:
    """The barycentric coordinates ``[n, k]`` of the point of each simplex nearest to its point."""
    barycentric = projection(points, corners)
    # If the projection is outside, that point lies on a side opposite a negative coordinate.
    beyond = ~(barycentric >= -1e-12)
    best = points.new_full([len(points)], torch.inf)
    for corner in beyond.any(0).nonzero().flatten().tolist():
        rows = beyond[:, corner].nonzero().squeeze(1)
        others = [k for k in range(corners.size(1)) if k != corner]
        on_side = barycentric.new_zeros(len(rows), len(others) + 1)
        on_side[:, others] = nearest_point(points[rows], corners[rows][:, others])
        distance = offset_to(points[rows], corners[rows], on_side).detach().norm(dim=1)
        wins = distance < best[rows]
        best[rows[wins]] = distance[wins]
        barycentric = barycentric.index_copy(0, rows[wins], on_side[wins])
    return barycentric


def projection(points: Tensor, corners: Tensor) -> Tensor:
    """The barycentric coordinates of the points' projections, by Gram and Schmidt."""
    offset, edges = points - corners[:, 0], (corners[:, 1:] - corners[:, :1]).unbind(1)
    heights: list[Tensor] = []
    for edge in edges:
        height = edge
        for earlier in heights:
            height = height - _component(height, earlier) * earlier
        # What rounding leaves of a flat simplex's height has no meaningful derivative.
        is_flat = _dot(height, height) <= (8 * torch.finfo(edge.dtype).eps) ** 2 * _dot(edge, edge)
        heights.append(height.masked_fill(is_flat, 0))
    along: list[Tensor] = []
    for edge, height in zip(edges[::-1], heights[::-1], strict=True):
        along.insert(0, _component(offset, height))
        offset = offset - along[0] * edge
    return torch.cat([torch.ones_like(points[:, :1]) - sum(along), *along], dim=1)


def _component(vector: Tensor, direction: Tensor) -> Tensor:
    """The multiple of ``direction`` that is nearest to ``vector``; zero if it has no length."""
    square = _dot(direction, direction)
    return _dot(vector, direction) / square.masked_fill(square < torch.finfo(square.dtype).tiny, 1)


def offset_to(points: Tensor, corners: Tensor, barycentric: Tensor) -> Tensor:
    """From each point to the place on its simplex that has these coordinates."""
    return (barycentric.unsqueeze(2) * (corners - points.unsqueeze(1))).sum(1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def _finite_on_cpu(coordinates: Tensor, name: str) -> Tensor:
    coordinates = coordinates.cpu().double().contiguous()
    # The sum is finite only if every term is, and costs far less than a mask.
    if not coordinates.sum().isfinite():
        raise ValueError(f"{name} must be finite.")
    return coordinates


def _on_values(function: Callable[[Tensor], Any], tensor: Tensor) -> Any:
    """Calls a function that reads a tensor's memory, which ``torch.func`` would hide from it."""
    tensor = tensor.detach()
    return _Unwrapped.apply(function, tensor) if is_transformed() else function(tensor)


class _Unwrapped(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[[Tensor], Any], tensor: Tensor) -> Any:
        return function(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(*_: Any) -> Any:
        raise ValueError("SimplexTree cannot be mapped with vmap. Pass all the points at once.")


class _Boxes(NamedTuple):
    """One level of the reference tree. Box ``i`` holds boxes ``2i`` and ``2i + 1`` of the next."""

    axes: Tensor
    low: Tensor
    high: Tensor

    def distance(self, points: Tensor, box: Tensor) -> Tensor:
        axes, low, high = (part.index_select(0, box) for part in self)
        local = torch.einsum("pi,pij->pj", points, axes)
        return (local - local.clamp(low, high)).norm(dim=1)


class _ReferenceTree:
    """A full binary tree in plain torch, which many points descend together."""

    def __init__(self, corners: Tensor) -> None:
        s, k, d = corners.shape
        self.center = corners.mean((0, 1))
        self.corners = corners - self.center
        centroids = self.corners.mean(1).numpy()
        self.centroids = KDTree(centroids, compact_nodes=False, balanced_tree=False)
        depth = (s - 1).bit_length()
        self.leaves = torch.arange(2**depth, device="cpu") * s // 2**depth
        self.levels = []
        for level in range(depth + 1):
            held = self.corners[self.leaves].view(2**level, -1, d)
            spread = held - held.mean(1, keepdim=True)
            axes = torch.linalg.eigh(spread.mT @ spread).eigenvectors
            local = held @ axes
            self.levels.append(_Boxes(axes.contiguous(), *local.aminmax(dim=1)))
            order = local[..., -1].reshape(2**level, -1, k).sum(2).argsort(dim=1)
            self.leaves = self.leaves.view(2**level, -1).gather(1, order).flatten()

    def search(self, points: Tensor) -> Tensor:
        points = points - self.center
        nearest = torch.from_numpy(self.centroids.query(points.numpy())[1])
        best = torch.cat(list(map(self._distance, points.split(_CHUNK), nearest.split(_CHUNK))))

        def descend(depth: int, all_rows: Tensor, all_boxes: Tensor) -> None:
            for rows, box in zip(all_rows.split(_CHUNK), all_boxes.split(_CHUNK), strict=True):
                bound = self.levels[depth].distance(points.index_select(0, rows), box)
                closer = (bound < best.index_select(0, rows)).nonzero().squeeze(1)
                rows, box = rows[closer], box[closer]
                if depth + 1 == len(self.levels):
                    simplex = self.leaves[box]
                    distance = self._distance(points[rows], simplex)
                    best.scatter_reduce_(0, rows, distance, "amin")
                    wins = distance == best[rows]
                    nearest.scatter_reduce_(
                        0, rows[wins], simplex[wins], "amin", include_self=False
                    )
                elif len(rows):
                    descend(depth + 1, rows.repeat(2), torch.cat([2 * box, 2 * box + 1]))

        descend(0, torch.arange(len(points), device="cpu"), torch.zeros_like(nearest))
        return nearest

    def _distance(self, points: Tensor, simplex: Tensor) -> Tensor:
        corners = self.corners[simplex]
        return offset_to(points, corners, nearest_point(points, corners)).norm(dim=1)
