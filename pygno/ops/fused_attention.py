"""The core's local attention and its first derivative, as torch ops.

Queries, keys and values exist for a few heads at a time, and are not kept for the backward pass.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops import native
from pygno.ops.geometry import Balls
from pygno.ops.gradients import add_parts, count_parts, must_repeat
from pygno.ops.graph import Graph
from pygno.ops.integral import Quadrature

MAX_TERMS = 9  # max_terms in csrc/kernels.h
# For the keys and values of the heads that run together. Few of them stay in a CPU's cache.
GROUP_BYTES, GPU_GROUP_BYTES = 2**22, 2**27


class Operands(NamedTuple):
    """The arguments of both ops. Tensors are contiguous, and the geometry is float64.

    A head's width is its channels and its position terms. Scores are in base 2.
    """

    source_x: Tensor  # [functions, n, inputs]
    query_x: Tensor | None  # [functions, m, inputs], or None if it is source_x
    source_map: Tensor  # [heads, inputs + 1, 2 * channels], bias last: to a key and a value
    query_map: Tensor  # [heads, inputs + 1, width], likewise
    out_map: Tensor  # [heads, width, outputs]
    source_pos: Tensor
    query_pos: Tensor
    quad_weight: Tensor
    ptr: Tensor
    sources: Tensor
    period: Sequence[float] | None
    radius: float | None
    mollifier: str | None

    @property
    def quadrature(self) -> Quadrature:
        balls = Balls(self.source_pos, self.query_pos, self.period, self.radius)
        graph = Graph(self.ptr, self.sources)
        return Quadrature(graph, balls, self.quad_weight, self.mollifier, normalize=True)

    @property
    def queried_x(self) -> Tensor:
        return self.source_x if self.query_x is None else self.query_x

    @property
    def terms(self) -> int:
        return self.query_map.shape[2] - self.source_map.shape[2] // 2

    def project(self, heads: slice) -> tuple[Tensor, Tensor]:
        """The queries and the sources of some heads, ``[heads * functions, points, ...]``."""
        query, source = (
            torch.baddbmm(maps[:, -1:], _for_each(maps, x), maps[:, :-1]).view(
                maps.shape[0] * x.shape[0], x.shape[1], maps.shape[2]
            )
            for x, maps in [
                (self.queried_x, self.query_map[heads]),
                (self.source_x, self.source_map[heads]),
            ]
        )
        return query, source


FEATURES, DIFFERENTIABLE, TENSORS = 5, 8, 10  # How many of the operands come first.
_SCHEMA = (
    "Tensor source_x, Tensor? query_x, Tensor source_map, Tensor query_map, Tensor out_map, "
    "Tensor source_pos, Tensor query_pos, Tensor quad_weight, Tensor ptr, Tensor sources, "
    "float[]? period, float? radius, str? mollifier"
)


def supports(o: Any) -> bool:
    """Whether the core can run this attention, and its backward pass if one may follow."""
    is_unrepeatable = must_repeat(o[:DIFFERENTIABLE]) and _adds_atomically(o.ptr.device)
    return o.terms <= MAX_TERMS and not is_unrepeatable


@torch.compiler.assume_constant_result
def _adds_atomically(device: torch.device) -> bool:
    return native.runs_gpu_kernels(device)


def _zeros(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    o = Operands(*operands)
    rows, (heads, width, outputs) = o.queried_x.shape[:2], o.out_map.shape
    zeros = o.source_x.new_zeros
    return zeros(*rows, outputs), zeros(heads, *rows, width), zeros(heads, *rows, 2)


@torch.library.custom_op(
    "pygno::attend", mutates_args=(), schema=f"({_SCHEMA}) -> (Tensor, Tensor, Tensor)"
)
def attend(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each head's mean and normaliser."""
    o, (out, mean, normalizer) = Operands(*operands), _zeros(*operands)
    with torch.autocast(out.device.type, enabled=False):
        for heads in _groups(o):
            attention = o.quadrature.for_core(), *o.project(heads)
            native.call("attend", out.device, attention, (mean[heads], normalizer[heads]))
        out.flatten(0, 1).addbmm_(mean.flatten(1, 2), o.out_map)
    return out, mean, normalizer


@torch.library.custom_op(
    "pygno::attend_backward",
    mutates_args=(),
    schema=f"({_SCHEMA}, Tensor mean, Tensor normalizer, Tensor grad, bool geometry) -> Tensor[]",
)
def attend_backward(*args: Any) -> list[Tensor]:
    """The gradients of the features and maps, and then those of the geometry if asked for."""
    *operands, mean, normalizer, grad, geometry = args
    o, grad = Operands(*operands), grad.contiguous()
    parts = count_parts(o.ptr, len(o.source_pos))
    grads = _feature_gradients(*operands)
    into = Operands._make([*grads, *operands[FEATURES:]])._replace(
        query_x=None if o.query_x is None else grads[1]
    )
    geometry_sums = [
        x.new_zeros(copies, *x.shape) if geometry else None
        for x, copies in [(o.source_pos, parts), (o.query_pos, 1), (o.quad_weight, parts)]
    ]

    def add_gradients(heads: slice) -> None:
        query, source = o.project(heads)
        out_map = o.out_map[heads]
        sums = torch.zeros_like(query), source.new_zeros(parts, *source.shape)
        native.call(
            "attend_backward",
            grad.device,
            (o.quadrature.for_core(), query, source),
            (mean[heads], normalizer[heads]),
            _for_each(out_map, grad) @ out_map.mT,
            (*sums, *geometry_sums),
        )
        del query, source
        into.out_map[heads] = mean[heads].flatten(1, 2).mT @ _for_each(out_map, grad)
        _pull_back(sums[0], o.queried_x, o.query_map[heads], into.queried_x, into.query_map[heads])
        total = add_parts(sums[1:])[0]
        _pull_back(total, o.source_x, o.source_map[heads], into.source_x, into.source_map[heads])

    with torch.autocast(grad.device.type, enabled=False):
        for heads in _groups(o):
            add_gradients(heads)
    return grads + (add_parts(geometry_sums) if geometry else [])


def _feature_gradients(*args: Any) -> list[Tensor]:
    return [args[0].new_zeros(0 if x is None else x.shape) for x in args[:FEATURES]]


attend.register_fake(_zeros)
attend_backward.register_fake(
    lambda *args: (
        _feature_gradients(*args)
        + [torch.empty_like(x) for x in args[FEATURES:DIFFERENTIABLE] if args[-1]]
    )
)


def _groups(o: Operands) -> Iterator[slice]:
    head_bytes = o.source_x.shape[:2].numel() * o.source_map.shape[2] * o.source_x.element_size()
    budget = GPU_GROUP_BYTES if native.runs_gpu_kernels(o.ptr.device) else GROUP_BYTES
    size = max(1, budget // max(1, head_bytes))
    return (slice(first, first + size) for first in range(0, len(o.out_map), size))


def _for_each(maps: Tensor, x: Tensor) -> Tensor:
    """The rows of all functions, as one matrix for each of the maps."""
    return x.flatten(0, 1).expand(maps.shape[0], -1, -1)


def _pull_back(grad: Tensor, x: Tensor, maps: Tensor, grad_x: Tensor, grad_maps: Tensor) -> None:
    """The chain rule through :meth:`Operands.project`. It adds to ``grad_x``."""
    grad = grad.view(len(maps), x.shape[:2].numel(), maps.shape[2])
    grad_x.flatten(0, 1).addbmm_(grad, maps[:, :-1].mT)
    grad_maps[:, :-1], grad_maps[:, -1] = _for_each(maps, x).mT @ grad, grad.sum(1)
