"""The core's local attention and its first derivative, as torch ops.

Queries, keys and values exist for a few heads at a time, and are not kept for the backward pass.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops import attention_on_cpu, attention_on_gpu, native
from pygno.ops.geometry import Balls
from pygno.ops.gradients import add_parts, count_parts, must_repeat
from pygno.ops.graph import Graph
from pygno.ops.integral import Quadrature

MAX_TERMS = 9  # max_terms in csrc/kernels.h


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

    def group_size(self, functions: int, budget: int) -> int:
        """The most heads that divide the rest, and whose keys and values fit in so many bytes."""
        values = functions * len(self.source_pos) * self.source_map.shape[2]
        most = budget // max(1, values * self.source_x.element_size())
        heads = len(self.out_map)
        return max(k for k in range(1, heads + 1) if heads % k == 0 and k <= max(1, most))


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
    """The output, and the heads' means and normalisers in an order of the core's choice."""
    o, results = Operands(*operands), _zeros(*operands)
    with torch.autocast(o.ptr.device.type, enabled=False):
        _core_for(o).forward(o, *results)
    return results


@torch.library.custom_op(
    "pygno::attend_backward",
    mutates_args=(),
    schema=f"({_SCHEMA}, Tensor mean, Tensor normalizer, Tensor grad, bool geometry) -> Tensor[]",
)
def attend_backward(*args: Any) -> list[Tensor]:
    """The gradients of the features and maps, and then those of the geometry if asked for."""
    *operands, mean, normalizer, grad, geometry = args
    o, grads = Operands(*operands), _feature_gradients(*operands)
    into = Operands._make([*grads, *operands[FEATURES:]])._replace(
        query_x=None if o.query_x is None else grads[1]
    )
    parts = count_parts(o.ptr, len(o.source_pos))
    geometry_sums = [
        x.new_zeros(copies, *x.shape) if geometry else None
        for x, copies in [(o.source_pos, parts), (o.query_pos, 1), (o.quad_weight, parts)]
    ]
    with torch.autocast(grad.device.type, enabled=False):
        _core_for(o).backward(o, (mean, normalizer), grad.contiguous(), into, geometry_sums)
    return grads + (add_parts(geometry_sums) if geometry else [])


def _core_for(o: Operands) -> ModuleType:
    return attention_on_gpu if native.runs_gpu_kernels(o.ptr.device) else attention_on_cpu


def _feature_gradients(*args: Any) -> list[Tensor]:
    return [args[0].new_zeros(0 if x is None else x.shape) for x in args[:FEATURES]]


attend.register_fake(_zeros)
attend_backward.register_fake(
    lambda *args: (
        _feature_gradients(*args)
        + [torch.empty_like(x) for x in args[FEATURES:DIFFERENTIABLE] if args[-1]]
    )
)
