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
from pygno.ops.tall import tall_gradient, tall_product
from pygno.ops.z_order import z_order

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

    @property
    def sides(self) -> list[tuple[Tensor, Tensor]]:
        """The values and the maps that make the queries, and those that make the sources."""
        return [(self.queried_x, self.query_map), (self.source_x, self.source_map)]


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
    rows = _rows(o)
    with torch.autocast(out.device.type, enabled=False):
        for heads, query, source in _groups(o):
            results = mean[heads], normalizer[heads]
            native.call("attend", out.device, (*rows, query, source), results)
        for head_mean, out_map in zip(mean, o.out_map, strict=True):
            tall_product(head_mean, out_map, out, add=True)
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
    rows, parts = _rows(o), count_parts(o.ptr, len(o.source_pos))
    grads = _feature_gradients(*operands)
    into = Operands._make([*grads, *operands[FEATURES:]])._replace(
        query_x=None if o.query_x is None else grads[1]
    )
    geometry_sums = [
        x.new_zeros(copies, *x.shape) if geometry else None
        for x, copies in [(o.source_pos, parts), (o.query_pos, 1), (o.quad_weight, parts)]
    ]
    grad_mean, grad_query = (_scratch(o, o.queried_x, o.query_map) for _ in range(2))
    grad_source = _scratch(o, o.source_x, o.source_map, parts)
    with torch.autocast(grad.device.type, enabled=False):
        for heads, query, source in _groups(o):
            members = list(enumerate(range(len(mean))[heads]))
            for k, head in members:
                tall_product(grad, o.out_map[head].T, grad_mean[k])
                into.out_map[head] = tall_gradient(mean[head], grad)[:-1]
            native.call(
                "attend_backward",
                grad.device,
                (*rows, query, source),
                (mean[heads], normalizer[heads]),
                grad_mean,
                (grad_query.zero_(), grad_source.zero_(), *geometry_sums),
            )
            totals = grad_query, *add_parts([grad_source])
            for (x, maps), (grad_x, grad_maps), total in zip(
                o.sides, into.sides, totals, strict=True
            ):
                for k, head in members:
                    tall_product(total[k], maps[head, :-1].T, grad_x, add=True)
                    grad_maps[head] = tall_gradient(x, total[k])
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


def _rows(o: Operands) -> tuple[Any, Tensor | None]:
    """The quadrature, and for a CPU the order in which to take its rows."""
    quadrature, on_gpu = o.quadrature, native.runs_gpu_kernels(o.ptr.device)
    return quadrature.for_core(), None if on_gpu else z_order(quadrature.graph, quadrature.balls)


def _groups(o: Operands) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Some heads with their queries and sources, ``[heads * functions, points, ...]``."""
    query, source = (_scratch(o, *side) for side in o.sides)
    for first in range(0, len(o.out_map), len(query)):
        heads = slice(first, first + len(query))
        for (x, maps), scratch in zip(o.sides, (query, source), strict=True):
            for matrix, out in zip(maps[heads], scratch, strict=True):
                tall_product(x, matrix, out)
        yield heads, query.flatten(0, 1), source.flatten(0, 1)


def _scratch(o: Operands, x: Tensor, maps: Tensor, *copies: int) -> Tensor:
    """Room for what the maps of one group of heads make of ``x``. All groups have one size."""
    head_bytes = o.source_x.shape[:2].numel() * o.source_map.shape[2] * o.source_x.element_size()
    budget = GPU_GROUP_BYTES if native.runs_gpu_kernels(o.ptr.device) else GROUP_BYTES
    most = min(len(maps), max(1, budget // max(1, head_bytes)))
    heads = max(k for k in range(1, most + 1) if len(maps) % k == 0)
    return x.new_empty(*copies, heads, *x.shape[:2], maps.shape[2])
