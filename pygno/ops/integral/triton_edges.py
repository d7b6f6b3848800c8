# mypy: ignore-errors
"""The float64 geometry of a graph's edges, rounded once for the tensor-core kernels to read."""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor, float32, float64, int32

from pygno.ops.backends import tensor_cores
from pygno.ops.constants import constant
from pygno.ops.integral import mollifiers
from pygno.ops.integral.reference import Quadrature

_ROWS, _LANES = 4, 32  # of one program
_PIECES, _DEGREE = tl.constexpr(mollifiers.PIECES), tl.constexpr(mollifiers.DEGREE)
_QUARTER_TURN_SQUARED = tl.constexpr((math.pi / 2) ** 2)


class Edges(NamedTuple):
    """An edge outside its ball has the offset and the coefficient zero."""

    ptr: Tensor
    source: Tensor
    query: Tensor
    offset: Tensor  # [E, dim + 1]: the scaled offset and its squared length
    coefficient: Tensor
    exponent: Tensor  # Unless it is empty, the coefficients are to be multiplied by 2 to this.


def sample_edges(quadrature: Quadrature, is_softmax: bool = False) -> Edges:
    """A softmax normalises by itself, and needs coefficients far below the range of float32."""
    graph, balls = quadrature.graph, quadrature.balls
    count, dim = len(graph.index), balls.source_pos.shape[1]
    edges = Edges(
        graph.ptr,
        graph.index,
        graph.ptr.new_empty(count, dtype=int32),
        graph.ptr.new_empty(count, dim + 1, dtype=float32),
        graph.ptr.new_empty(count, dtype=float32),
        graph.ptr.new_empty(count * is_softmax, dtype=float32),
    )
    # Triton would pass a Python number as float32.
    lengths = constant((balls.radius, *(balls.period or [0.0] * dim)), graph.ptr, float64)
    _, table = mollifiers.mollifier_for_core(quadrature.mollifier, graph.ptr.device)
    tensor_cores.launch(
        _sample,
        (triton.cdiv(graph.rows, _ROWS),),
        *edges,
        balls.source_pos,
        balls.query_pos,
        quadrature.quad_weight,
        lengths,
        table,
        graph.rows,
        dim=dim,
        is_periodic=balls.period is not None,
        mollifier=(quadrature.mollifier or "none") if table is None else "piecewise",
        normalize=quadrature.normalize and not is_softmax,
        is_softmax=is_softmax,
        rows=_ROWS,
        lanes=_LANES,
        enable_fp_fusion=False,  # A fused product would move points across the edge of a ball.
    )
    return edges


@triton.jit(do_not_specialize=["queries"])
def _sample(
    ptr: tl.tensor,
    sources: tl.tensor,
    query_out: tl.tensor,
    offset_out: tl.tensor,
    coefficient_out: tl.tensor,
    exponent_out: tl.tensor,
    source_pos: tl.tensor,
    query_pos: tl.tensor,
    quad_weight: tl.tensor,
    lengths: tl.tensor,
    table: tl.tensor,
    queries: int,
    dim: tl.constexpr,
    is_periodic: tl.constexpr,
    mollifier: tl.constexpr,
    normalize: tl.constexpr,
    is_softmax: tl.constexpr,
    rows: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """A first pass over each row sums its coefficients, if they are normalised."""
    query = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)[:, None]
    first = tl.load(ptr + tl.minimum(query, queries))
    end = tl.load(ptr + tl.minimum(query + 1, queries))
    longest, radius = tl.max(end - first), tl.load(lengths)
    sums, scale = tl.zeros((rows, lanes), tl.float64), tl.full((rows, 1), 1, tl.float64)
    for is_writing in tl.static_range(1 - normalize, 2):
        done = longest * 0
        while done < longest:
            edge = first + done + tl.arange(0, lanes)[None, :]
            exists = edge < end
            source = tl.load(sources + edge, exists, 0)
            offsets, squared = (), tl.zeros((rows, lanes), tl.float64)
            for axis in tl.static_range(dim):
                step = tl.load(source_pos + source * dim + axis, exists, 0)
                step -= tl.load(query_pos + query * dim + axis, query < queries, 0)
                if is_periodic:
                    period = tl.load(lengths + 1 + axis)
                    step -= period * tl.floor(step / tl.where(period > 0, period, 1) + 0.5)
                offsets, squared = offsets + (step * (1 / radius),), squared + step * step  # noqa: RUF005
            inside = exists & ~(squared > radius * radius)
            squared = tl.where(inside, squared * (1 / (radius * radius)), 0)
            coefficient = tl.load(quad_weight + source, inside, 0) * scale
            coefficient *= _mollified(squared, table, mollifier)
            if is_writing:
                for axis in tl.static_range(dim):
                    offset = tl.where(inside, offsets[axis], 0)
                    tl.store(offset_out + edge * (dim + 1) + axis, offset, exists)
                tl.store(offset_out + edge * (dim + 1) + dim, squared, exists)
                tl.store(query_out + edge, query, exists)
                if is_softmax:
                    biased = (coefficient.to(tl.int64, bitcast=True) >> 52) & 0x7FF
                    inverse = ((2046 - biased) << 52).to(tl.float64, bitcast=True)
                    coefficient = tl.where(biased > 0, coefficient * inverse, 0)
                    exponent = tl.where(biased > 0, (biased - 1023).to(tl.float32), -float("inf"))
                    tl.store(exponent_out + edge, exponent, exists)
                tl.store(coefficient_out + edge, coefficient, exists)
            else:
                sums += coefficient
            done += lanes
        if not is_writing:
            total = tl.sum(sums, 1, keep_dims=True)
            is_empty = ((total.to(tl.int64, bitcast=True) >> 52) & 0x7FF) == 0
            scale = tl.where(is_empty, 0, 1 / tl.where(is_empty, 1, total))


@triton.jit
def _mollified(q: tl.tensor, table: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    """As ``pygno.ops.integral.mollifiers.mollify``."""
    gap, value = 1 - q, tl.full(q.shape, 1, tl.float64)
    if kind == "bump":
        value = tl.where(gap * 500 > 1, tl.exp(1 - 1 / tl.where(gap * 500 > 1, gap, 1)), 0)
    elif kind == "octic":
        value = gap * gap * gap * (1 + 3 * q)
    elif kind == "quartic":
        value = gap * gap
    elif kind == "cosine":
        for k in tl.static_range(11, 0, -1):
            value = 1 - value * q * (_QUARTER_TURN_SQUARED / (2 * k * (2 * k - 1)))
        value *= value
    elif kind == "piecewise":
        steps = tl.sqrt(q) * _PIECES
        piece = tl.where(steps < _PIECES, steps, _PIECES - 1).to(tl.int32)
        value *= 0
        for k in tl.static_range(_DEGREE, -1, -1):
            value = value * (steps - piece) + tl.load(table + piece * (_DEGREE + 1) + k)
        value = tl.where(value < 0, 0, value)
    if kind != "none":
        value = tl.where(q >= 1, 0, value)
    return value
