r"""Multi-head softmax attention over a ball: its specification in torch, and the way to the core.

.. math::
    \text{out}_j = \sum_\text{heads} O \sum_i p_{ij} \, (v_i, t_{ij}), \qquad
    p_{ij} \propto c_{ij} \exp\big(q_j \cdot (k_i, t_{ij})\big)

The position terms :math:`t_{ij}` are the scaled offset and its squared length. They are left out
if the queries are no wider than the keys.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops.attention import fused
from pygno.ops.attention.operands import DIFFERENTIABLE, FEATURES, TENSORS, Operands
from pygno.ops.backends import native, self_check, tensor_cores
from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.gradients import must_repeat, needs_gradient, reference_gradients
from pygno.ops.backends.tensor_cores import EXACT
from pygno.ops.backends.tracing import is_transformed
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.edge_blocks import EdgeBlock, edge_blocks, sum_blocks
from pygno.ops.graph.geometry import squared_norm
from pygno.ops.graph.reduce import row_max, row_sum
from pygno.ops.integral.random_problem import RandomProblem, Rule, rule_of, with_gradients
from pygno.ops.integral.reference import Quadrature

# Nothing bounds the exponential of a source without weight, yet zero times it must be zero.
_MAX_WEIGHTLESS_POWER = 80
_MAX_TERMS = 9  # max_terms in csrc/kernels.h
_MAX_GPU_WIDTH = 64  # of a head with its terms


class HeadMaps(NamedTuple):
    """A matrix for each head, acting from the right. The last row of the first two is a bias."""

    source: Tensor  # to (k, v)
    query: Tensor  # to q
    out: Tensor


def local_attention(
    source_x: Tensor, query_x: Tensor | None, maps: HeadMaps, quadrature: Quadrature
) -> Tensor:
    """From ``[functions, points, inputs]`` to ``[functions, m, outputs]``; zero without weight.

    ``query_x`` is None if the queries are the sources.
    """
    dtype, backend = accumulation_dtype(source_x), backend_for(source_x)
    graph, balls = quadrature.graph, quadrature.balls
    features = source_x, query_x, maps.source, maps.query.to(dtype) / math.log(2), maps.out
    o = Operands._make(
        [None if x is None else x.to(dtype).contiguous() for x in features]
        + [balls.source_pos, balls.query_pos, quadrature.quad_weight, graph.ptr, graph.index]
        + [balls.period, balls.radius, quadrature.mollifier, EXACT]
    )
    if precision := _precision_for(o, tensor_cores.precision_for(source_x), backend):
        return fused.attend(*o._replace(precision=precision))[0].to(source_x.dtype)
    return _reference(o, backend).to(source_x.dtype)


def _precision_for(o: Operands, wanted: str | None, backend: str) -> str | None:
    """The precision of the kernel that can run this attention; None if only the reference can."""
    if is_transformed() or o.terms > _MAX_TERMS:
        return None
    if not native.runs_gpu_kernels(o.ptr.device):
        return EXACT if backend == "native" else None
    if not wanted or must_repeat(o[:FEATURES]) or needs_gradient(o[FEATURES:DIFFERENTIABLE]):
        return None
    shape = int(o.source_map.shape[2]) // 2, int(o.terms)
    return wanted if _is_usable(o.ptr.device, wanted, shape, rule_of(o.quadrature)) else None


@torch.compiler.assume_constant_result
def _is_usable(device: torch.device, precision: str, shape: tuple[int, int], rule: Rule) -> bool:
    return sum(shape) <= _MAX_GPU_WIDTH and self_check.passes(
        trial, device, precision, shape, rule, tolerance=tensor_cores.TOLERANCES[precision]
    )


def trial(
    device: torch.device, precision: str, shape: tuple[int, int], rule: Rule
) -> tuple[list[Tensor], list[Tensor]]:
    """For the self-check: the kernel's output and gradients, and the reference's in float64."""
    (channels, terms), problem = shape, RandomProblem(device, rule)
    graph, balls, weight, mollifier, _ = problem.quadrature
    values = [problem.normal(1, problem.points, 5) for _ in range(2)]
    values += [problem.normal(2, 6, width) / 4 for width in (2 * channels, channels + terms)]
    values.append(problem.normal(2, channels + terms, 3))

    def operands(dtype: torch.dtype) -> Operands:
        leaves = [x.to(dtype).requires_grad_() for x in values]
        geometry = *balls[:2], weight, *graph[:2], *balls[2:]
        return Operands._make([*leaves, *geometry, mollifier, precision])

    own, wide = operands(torch.float32), operands(torch.float64)
    return (
        with_gradients(fused.attend(*own)[0], own[:FEATURES]),
        with_gradients(_reference(wide, "reference"), wide[:FEATURES]),
    )


def _reference(o: Operands, backend: str) -> Tensor:
    with torch.autocast(o.source_x.device.type, enabled=False):
        query, source = (
            (torch.einsum("fni,hio->nhfo", x, maps[:, :-1]) + maps[:, -1:]).flatten(1, 2)
            for x, maps in o.sides
        )
        mean = _softmax_mean(query, source, o.quadrature, backend)
        mean = mean.unflatten(1, (o.out_map.shape[0], o.source_x.shape[0]))
        return torch.einsum("mhfw,hwo->fmo", mean, o.out_map)


def _softmax_mean(query: Tensor, source: Tensor, quadrature: Quadrature, backend: str) -> Tensor:
    """All are ``[points, heads, ...]``."""
    (key, value), (heads, width) = source.chunk(2, dim=-1), query.shape[1:]
    blocks = edge_blocks(quadrature.graph, source, 3 * heads * width)

    def scores(i: Tensor, j: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each edge's scores, coefficient and position terms."""
        offset, coefficient = quadrature.sample(i, j)
        terms = torch.cat([offset, squared_norm(offset).unsqueeze(1)], dim=1).to(key.dtype)
        terms = terms[:, None, : width - key.shape[2]].expand(-1, heads, -1)
        score = (query[j] * torch.cat([key[i], terms], dim=-1)).sum(-1, keepdim=True)
        return score.double(), coefficient[:, None, None], terms

    def is_weightless(coefficient: Tensor) -> Tensor:
        return coefficient.abs() < torch.finfo(torch.float64).tiny

    def largest(block: EdgeBlock) -> Tensor:
        score, coefficient, _ = scores(*block.edges())
        power = (score + coefficient.abs().log2()).masked_fill(
            is_weightless(coefficient), -math.inf
        )
        return row_max(power, block.ptr(), backend)

    with torch.no_grad():
        shift = functools.reduce(torch.maximum, map(largest, blocks))

    def sums(block: EdgeBlock) -> Tensor:
        """The block's share of the means, and in one more channel that of the normaliser."""
        i, j = block.edges()
        score, coefficient, terms = scores(i, j)
        power = score - shift[j]
        power = power.where(~is_weightless(coefficient), power.clamp(max=_MAX_WEIGHTLESS_POWER))
        share = coefficient * power.exp2()  # In float64, where its huge derivatives cancel.
        messages = share * torch.cat([value[i], terms, torch.ones_like(share)], dim=-1)
        return row_sum(messages, None, block.ptr(), None, backend)

    total, is_empty = sum_blocks(sums, blocks, random=False), shift == -math.inf
    mean = total[..., :-1].masked_fill(is_empty, 0) / total[..., -1:].masked_fill(is_empty, 1)
    return mean.to(value.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.options = inputs[TENSORS:]
    ctx.save_for_backward(*output[1:], *inputs[:TENSORS])


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    mean, normalizer, *tensors = ctx.saved_tensors
    o, needed = Operands(*tensors, *ctx.options), ctx.needs_input_grad[:DIFFERENTIABLE]
    if grad is None:
        grads = []
    elif torch.is_grad_enabled() or is_transformed():
        grads = reference_gradients(_reference, o, grad, needed)
    else:
        grads = fused.attend_backward(*o, mean, normalizer, grad, any(needed[FEATURES:]))
    grads = [grad if need else None for grad, need in zip(grads, needed, strict=False)]
    return *grads, *[None] * (len(o) - len(grads))


fused.attend.register_autograd(_backward, setup_context=_save)
