# mypy: ignore-errors
"""Local attention on tensor cores: flash attention between some queries and a tile of their edges.

The keys and values are gathered for the tile, and a mask leaves each query its own edges. Scores
are in base 2. A coefficient's exponent joins the score, so that float32 copes with coefficients
far below its range.
"""

import triton
import triton.language as tl
from torch import Tensor

from pygno.ops.backends import tensor_cores
from pygno.ops.backends.triton_math import add_to, is_finite, product
from pygno.ops.integral.reference import Quadrature
from pygno.ops.integral.triton_edges import sample_edges

_ROWS = 16  # of one program, and the fewest that a tensor core takes

_TILE = 16  # edges


class TritonSoftmax:
    """The weighted means of ``(value, terms)`` over the balls, for independent heads.

    ``query`` and ``mean`` are ``[heads, m, channels + terms]``, ``source`` is ``[heads, n, 2 *
    channels]``, a key and then a value, and ``normalizer`` is ``[heads, m, 2]``.
    """

    def __init__(self, quadrature: Quadrature, precision: str) -> None:
        self.edges, self.precision = sample_edges(quadrature, is_softmax=True), precision

    def forward(self, query: Tensor, source: Tensor, mean: Tensor, normalizer: Tensor) -> None:
        self._launch(query, source, mean, normalizer, None, None, None)

    def backward(self, query: Tensor, source: Tensor, *others: Tensor) -> None:
        """The others are ``mean``, ``normalizer``, the mean's gradient, and zeros for two more."""
        self._launch(query, source, *others)

    def _launch(self, query: Tensor, source: Tensor, *others: Tensor | None) -> None:
        (heads, queries, width), edges = query.shape, self.edges
        tensor_cores.launch(
            _attend,
            (heads * triton.cdiv(queries, _ROWS),),
            edges.ptr,
            edges.source,
            *edges[3:],
            query,
            source,
            *others,
            heads,
            queries,
            source.shape[1],
            channels=source.shape[2] // 2,
            width=width,
            padded=tensor_cores.padded(width),
            precision=self.precision,
            rows=_ROWS,
            tile=_TILE,
            num_warps=tensor_cores.padded(width) // 16,
            maxnreg=255,
        )


@triton.jit(do_not_specialize=["heads", "queries", "sources"])
def _attend(
    ptr: tl.tensor,
    index: tl.tensor,
    offsets: tl.tensor,
    mantissas: tl.tensor,
    exponents: tl.tensor,
    query: tl.tensor,
    source: tl.tensor,
    mean: tl.tensor,
    normalizer: tl.tensor,
    grad_mean: tl.tensor,
    grad_query: tl.tensor,
    grad_source: tl.tensor,
    heads: int,
    queries: int,
    sources: int,
    channels: tl.constexpr,
    width: tl.constexpr,
    padded: tl.constexpr,
    precision: tl.constexpr,
    rows: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """The forward pass, or with ``grad_mean`` the backward one."""
    head, first_row = (tl.program_id(0) % heads).to(tl.int64), tl.program_id(0) // heads * rows
    row, column = first_row + tl.arange(0, rows)[:, None], tl.arange(0, padded)[None, :]
    row_first = tl.load(ptr + tl.minimum(row, queries))
    row_end = tl.load(ptr + tl.minimum(row + 1, queries))
    first, end = tl.load(ptr + first_row), tl.load(ptr + tl.minimum(first_row + rows, queries))
    at_query, in_query = (head * queries + row) * width + column, (row < queries) & (column < width)
    at_normalizer = normalizer + 2 * (head * queries + row)
    q, sums = tl.load(query + at_query, in_query, 0), tl.zeros((rows, padded), tl.float32)
    if grad_mean is None:
        # The sum of coefficient * 2^score so far is total * 2^shift.
        shift, total = tl.full((rows, 1), -3e38, tl.float32), tl.zeros((rows, 1), tl.float32)
    else:
        shift = tl.load(at_normalizer, row < queries, 0)
        total = tl.load(at_normalizer + 1, row < queries, 0)
        upstream = tl.load(grad_mean + at_query, in_query, 0)
        overlap = tl.sum(upstream * tl.load(mean + at_query, in_query, 0), 1, keep_dims=True)

    while first < end:
        edge = first + tl.arange(0, tile)
        exists = edge < end
        mantissa = tl.load(mantissas + edge, exists, 0)
        exponent = tl.load(exponents + edge, exists, 0)[None, :]
        counts = (mantissa != 0)[:, None]
        at_source = (head * sources + tl.load(index + edge, exists, 0))[:, None] * 2 * channels
        at_source, in_source = at_source + column, counts & (column < channels)
        key = tl.load(source + at_source, in_source, 0)
        value = tl.load(source + at_source + channels, in_source, 0)
        if width > channels:
            at_terms = edge[:, None] * (width - channels) + column - channels
            terms = tl.load(offsets + at_terms, counts & (column >= channels) & (column < width), 0)
            key, value = key + terms, value + terms
        if grad_mean is None:  # The mask's zeros would carry a NaN value to the other queries.
            mantissa += tl.sum(value * 0, 1)
            value = tl.where(is_finite(value), value, 0)
        mantissa = mantissa[None, :]

        own = (row_first <= edge[None, :]) & (edge[None, :] < row_end) & (mantissa != 0)
        if grad_mean is not None and padded > 32:  # Reading them again is cheaper than spilling.
            q = tl.load(query + at_query, in_query, 0)
            upstream = tl.load(grad_mean + at_query, in_query, 0)
        score = product(q, tl.trans(key), precision)
        if grad_mean is None:
            largest = tl.max(tl.where(own, score + exponent, -3e38), 1, keep_dims=True)
            new_shift = tl.maximum(shift, tl.floor(largest))
            kept, shift = tl.exp2(shift - new_shift), new_shift
        power = score + (exponent - shift)  # Only the rounding of huge scores makes it exceed 1.
        share = tl.where(own, mantissa * tl.exp2(tl.where(power > 1, 1, power)), 0)
        if grad_mean is None:
            total = kept * total + tl.sum(share, 1, keep_dims=True)
            sums = kept * sums + product(share, value, precision)
        else:
            share /= tl.where(total == 0, 1, total)
            excess = product(upstream, tl.trans(value), precision) - overlap
            grad_score = 0.6931471805599453 * share * excess
            sums += product(grad_score, key, precision)
            add_to(grad_source + at_source, product(tl.trans(grad_score), q, precision), in_source)
            grad_value = product(tl.trans(share), upstream, precision)
            add_to(grad_source + at_source + channels, grad_value, in_source)
        first += tile

    if grad_mean is None:
        tl.store(mean + at_query, sums / tl.where(total == 0, 1, total), in_query)
        tl.store(at_normalizer, shift, row < queries)
        tl.store(at_normalizer + 1, total, row < queries)
    else:
        tl.store(grad_query + at_query, sums, in_query)
