r"""Softmax attention over a ball: its reference, and the core's fused form as torch ops.

.. math:: p_{ij} \propto c_{ij} \exp(q_j \cdot k_i / \sqrt{c} + a_j \cdot t_{ij})

The position terms :math:`t_{ij}` are the scaled offset and its squared length, and :math:`a_j`
are their slopes.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops import native
from pygno.ops.backend import accumulation_dtype, backend_for, is_transformed
from pygno.ops.blocks import Block, edge_blocks, sum_blocks
from pygno.ops.geometry import Balls, squared_norm
from pygno.ops.gradients import add_parts, count_parts, must_repeat, reference_gradients
from pygno.ops.graph import Graph
from pygno.ops.integral import Quadrature
from pygno.ops.reduce import row_max, row_sum

_MAX_TERMS = 9  # max_terms in csrc/kernels.h
# Nothing bounds the exponential of a source without weight, yet zero times it must be zero.
_MAX_WEIGHTLESS_SCORE = 80 * math.log(2)


class _Operands(NamedTuple):
    """The arguments of both ops. Tensors are contiguous, and the geometry is float64."""

    query: Tensor
    slope: Tensor
    key: Tensor
    value: Tensor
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

    def for_core(self) -> tuple[Any, ...]:
        return self.quadrature.for_core(), *self[:_VECTORS]


_VECTORS, _DIFFERENTIABLE, _TENSORS = 4, 7, 9  # How many of the operands are such.
_SCHEMA = (
    "".join(f"Tensor {name}, " for name in _Operands._fields[:_TENSORS])
    + "float[]? period, float? radius, str? mollifier"
)


def local_attention(
    query: Tensor, slope: Tensor, key: Tensor, value: Tensor, quadrature: Quadrature
) -> tuple[Tensor, Tensor]:
    r"""The means :math:`\sum_i p_{ij} v_i` and :math:`\sum_i p_{ij} t_{ij}`, or zero.

    All tensors are ``[functions, points, heads, c]``, but ``slope`` and the second result have
    ``dim + 1`` columns for the position terms, or none to leave these out.
    """
    dtype, backend = accumulation_dtype(value), backend_for(value)
    graph, balls = quadrature.graph, quadrature.balls
    vectors = [x.to(dtype).contiguous() for x in (query, slope, key, value)]
    geometry = [balls.source_pos, balls.query_pos, quadrature.quad_weight]
    options = balls.period, balls.radius, quadrature.mollifier
    o = _Operands._make([*vectors, *geometry, graph.ptr, graph.index, *options])
    is_fused = backend == "native" and not is_transformed() and slope.shape[-1] <= _MAX_TERMS
    if is_fused and must_repeat(vectors + geometry):
        is_fused = not _adds_atomically(value.device)
    values, terms = _attend(*o)[:2] if is_fused else _reference(o, backend)
    return values.to(value.dtype), terms.to(value.dtype)


@torch.compiler.assume_constant_result
def _adds_atomically(device: torch.device) -> bool:
    return native.runs_gpu_kernels(device)


def _reference(o: _Operands, backend: str) -> tuple[Tensor, Tensor]:
    query, slope, key, value = (x.transpose(0, 1).flatten(1, 2) for x in o[:4])
    quadrature, channels = o.quadrature, key.shape[-1]
    blocks = edge_blocks(quadrature.graph, value, 4 * value.shape[1] * channels)

    def scores(i: Tensor, j: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each edge's scores, coefficient and position terms."""
        offset, coefficient = quadrature.sample(i, j)
        terms = torch.cat([offset, squared_norm(offset).unsqueeze(1)], dim=1)
        terms = terms[:, None, : slope.shape[-1]].to(key.dtype).expand(-1, key.shape[1], -1)
        score = (query[j] * key[i]).sum(-1) / math.sqrt(channels) + (slope[j] * terms).sum(-1)
        return score.double(), coefficient.unsqueeze(1), terms

    def is_weightless(coefficient: Tensor) -> Tensor:
        return coefficient.abs() < torch.finfo(torch.float64).tiny

    @torch.no_grad()
    def largest(block: Block) -> Tensor:
        (score, coefficient, _), ptr = scores(*block.edges()), block.ptr()
        power = (score + coefficient.abs().log()).masked_fill(is_weightless(coefficient), -math.inf)
        rows = row_max(power.unsqueeze(-1), ptr, backend).squeeze(-1)
        return rows.masked_fill((ptr.diff() == 0).unsqueeze(1), -math.inf)

    shift = functools.reduce(torch.maximum, map(largest, blocks))

    def sums(block: Block) -> Tensor:
        i, j = block.edges()
        score, coefficient, terms = scores(i, j)
        power = score - shift[j]
        power = power.where(~is_weightless(coefficient), power.clamp(max=_MAX_WEIGHTLESS_SCORE))
        share = (coefficient * power.exp()).to(value.dtype).unsqueeze(-1)
        messages = share * torch.cat([value[i], terms, torch.ones_like(share)], dim=-1)
        return row_sum(messages, None, block.ptr(), None, backend)

    total, is_empty = sum_blocks(sums, blocks, random=False), (shift == -math.inf).unsqueeze(-1)
    means = total[..., :-1].masked_fill(is_empty, 0) / total[..., -1:].masked_fill(is_empty, 1)
    means = means.unflatten(1, (o.key.shape[0], o.key.shape[2])).transpose(0, 1)
    return means[..., :channels], means[..., channels:]


def _zeros(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    query, slope = operands[:2]
    return torch.zeros_like(query), torch.zeros_like(slope), query.new_zeros(*query.shape[:3], 2)


@torch.library.custom_op(
    "pygno::attend", mutates_args=(), schema=f"({_SCHEMA}) -> (Tensor, Tensor, Tensor)"
)
def _attend(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The two means, and the normaliser of each softmax."""
    out = _zeros(*operands)
    native.call("attend", out[0].device, _Operands(*operands).for_core(), out)
    return out


@torch.library.custom_op(
    "pygno::attend_backward",
    mutates_args=(),
    schema=f"({_SCHEMA}, Tensor[] out, Tensor[] grad, bool geometry) -> Tensor[]",
)
def _attend_backward(*args: Any) -> list[Tensor]:
    """The gradients of the vectors, and then those of the geometry if they are asked for."""
    *operands, out, grad, geometry = args
    o = _Operands(*operands)
    parts = count_parts(o.ptr, len(o.source_pos))
    sums = [
        x.new_zeros(1 if name in ("query", "slope", "query_pos") else parts, *x.shape)
        for name, x in zip(o._fields, args[: _DIFFERENTIABLE if geometry else _VECTORS], strict=False)
    ]
    grad, absent = (*(g.contiguous() for g in grad), None), [None] * (_DIFFERENTIABLE - len(sums))
    native.call("attend_backward", o.ptr.device, o.for_core(), tuple(out), grad, (*sums, *absent))
    return add_parts(sums)


_attend.register_fake(_zeros)
_attend_backward.register_fake(
    lambda *args: [torch.empty_like(x) for x in args[: _DIFFERENTIABLE if args[-1] else _VECTORS]]
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[2])
    ctx.options = inputs[_TENSORS:]
    ctx.save_for_backward(*inputs[:_TENSORS], *output)


def _backward(ctx: Any, *grad: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, values, terms, normalizer = ctx.saved_tensors
    o, needed = _Operands(*tensors, *ctx.options), ctx.needs_input_grad[:_DIFFERENTIABLE]
    if torch.is_grad_enabled() or is_transformed():
        grads = reference_gradients(_reference, o, grad[:2], needed)
    else:
        out, geometry = [values, terms, normalizer], any(needed[_VECTORS:])
        grads = _attend_backward(*o, out, list(grad[:2]), geometry)
    return *grads, *[None] * (len(o) - len(grads))


_attend.register_autograd(_backward, setup_context=_save)
