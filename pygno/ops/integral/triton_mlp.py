# mypy: ignore-errors
"""The kernel integral of an MLP on tensor cores.

Each program takes an equal share of the edges, cut at the ends of rows, a tile at a time. So only
one program adds to a row of the output, and in a fixed order. The backward pass computes each tile
again, and keeps the gradients of the parameters in registers until its share ends.
"""

import functools
import itertools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from pygno.ops.backends import tensor_cores
from pygno.ops.backends.triton_math import add_to, gelu, is_finite, product
from pygno.ops.constants import lasting
from pygno.ops.integral.operands import Operands
from pygno.ops.integral.triton_edges import sample_edges

_CHANNELS = 32  # of one program
_PROGRAMS = 8  # for each multiprocessor


class TritonIntegral:
    """The two passes over the rows from ``first`` on. They add to their outputs."""

    def __init__(self, o: Operands) -> None:
        self.operands, self.edges = o, sample_edges(o.quadrature)
        channels = o.features.shape[2]
        has_terms = o.source_term is not None or o.query_term is not None
        self.span = min(tensor_cores.padded(channels), _CHANNELS)
        self.spans = triton.cdiv(channels, self.span)
        outputs = None if o.kind == "full" else self.span * self.spans
        self.layers, self.index = _padding(tuple(o.widths), outputs, self.span, o.ptr.device)
        self.parameters = pad(o.parameters, (0, 1))[self.index]
        padding = 0, self.layers[0][2] - o.widths[1]
        self.terms = [x if x is None else pad(x, padding) for x in (o.source_term, o.query_term)]
        # Tiles are the largest whose kernels spill no registers: see tools/compile_triton.py.
        self.backward_tile = 16 if has_terms or o.precision == "tf32x3" else 32

    def forward(self, first: int, out: Tensor) -> None:
        self._launch(_forward, first, len(out), out, tile=16, num_warps=4)

    def backward(self, first: int, grad: Tensor, sums: tuple, moments: Tensor | None) -> None:
        if moments is not None:  # In one kernel with the gradients they would not fit in registers.
            self.forward(first, moments)
        wanted = zip([self.parameters, *self.terms], sums[1:], strict=False)
        padded = [None if total is None else torch.zeros_like(x) for x, total in wanted]
        arguments = grad, sums[0], *padded
        self._launch(
            _backward,
            first,
            len(grad),
            *arguments,
            tile=self.backward_tile,
            num_warps=8,
            ptx_options="--register-usage-level=0",
        )
        spare = pad(sums[1][0], (0, 1)).index_add_(0, self.index, padded[0])
        sums[1].copy_(spare[:-1])
        for total, own in zip(sums[2:], padded[1:], strict=False):
            if total is not None:
                total += own[:, : total.shape[-1]]

    def _launch(self, kernel: Any, first: int, rows: int, *args: Any, **options: Any) -> None:
        o = self.operands
        tensor_cores.launch(
            kernel,
            (_PROGRAMS * tensor_cores.multiprocessors(o.ptr.device), self.spans),
            *self.edges[:5],
            o.features,
            self.parameters,
            *self.terms,
            *args,
            first,
            rows,
            o.features.shape[1],
            channels=o.features.shape[2],
            span=self.span,
            widths=tuple(o.widths),
            layers=self.layers,
            is_full=o.kind == "full",
            precision=o.precision,
            **options,
        )


@functools.cache
def _padding(
    widths: tuple[int, ...], outputs: int | None, span: int, device: torch.device
) -> tuple[tuple, Tensor]:
    """Matrices of whole tiles, so that the kernels read them without masks.

    Unless ``outputs`` is None the last has so many columns, and a scalar kernel's are all alike.

    Returns:
        For each layer its start, its rows, the columns that a program reads, and all its columns.
        And each entry's place among the parameters; one past their end for padding.
    """
    shapes = [*itertools.pairwise(widths)]
    count = sum((a + 1) * b for a, b in shapes)
    layers, matrices = [], []
    for places, (a, b) in zip(
        torch.arange(count, device="cpu").split([(a + 1) * b for a, b in shapes]),
        shapes,
        strict=True,
    ):
        places, rows = places.view(a + 1, b), tensor_cores.padded(a)
        read = columns = tensor_cores.padded(b)
        if outputs and len(layers) == len(shapes) - 1:
            places, read, columns = places.expand(-1, outputs) if b == 1 else places, span, outputs
        matrix = places.new_full((rows + 1, columns), count)
        matrix[:a, : places.shape[1]], matrix[-1, : places.shape[1]] = places[:-1], places[-1]
        layers.append((sum(map(len, matrices)), rows, read, columns))
        matrices.append(matrix.flatten())
    return tuple(layers), lasting(lambda: torch.cat(matrices).to(device), device)


@triton.jit(do_not_specialize=["first_row", "rows", "functions"])
def _forward(
    ptr: tl.tensor,
    sources: tl.tensor,
    queries: tl.tensor,
    offsets: tl.tensor,
    coefficients: tl.tensor,
    features: tl.tensor,
    parameters: tl.tensor,
    source_term: tl.tensor,
    query_term: tl.tensor,
    out: tl.tensor,
    first_row: int,
    rows: int,
    functions: int,
    channels: tl.constexpr,
    span: tl.constexpr,
    widths: tl.constexpr,
    layers: tl.constexpr,
    is_full: tl.constexpr,
    precision: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    first, end = _share(ptr, queries, first_row, rows)
    channel = tl.program_id(1) * span + tl.arange(0, span)[None, :]
    while first < end:
        edge = first + tl.arange(0, tile)[:, None]
        exists = edge < end
        source, query = tl.load(sources + edge, exists, 0), tl.load(queries + edge, exists, -1)
        values, _ = _mlp(
            offsets, parameters, source_term, query_term, edge, exists, source, query,
            widths, layers, is_full, precision,
        )  # fmt: skip
        coefficient = tl.load(coefficients + edge, exists, 0)
        mask = exists & (channel < channels)
        function = 0
        while function < functions:
            f = tl.load(features + (source * functions + function) * channels + channel, mask, 0)
            if is_full:
                at, last = first, tl.minimum(first + tile, end)
                while at < last:
                    row = tl.load(queries + at).to(tl.int64)
                    place = (row - first_row) * functions + function
                    _add_moments(
                        out, place, query == row, values[len(layers)],
                        coefficient * f, channel, channels, widths[len(layers)], precision,
                    )  # fmt: skip
                    at = tl.load(ptr + row + 1)
            else:
                previous = tl.load(queries + edge - 1, exists & (edge > first), -1)
                place = (query - first_row).to(tl.int64) * functions + function
                messages = coefficient * f * values[len(layers)]
                # A product with zeros and ones sums each row. It would carry a NaN to all of them.
                same_row = tl.where(query == tl.trans(query), 1.0, 0.0)
                sums = product(same_row, tl.where(is_finite(messages), messages, 0), precision)
                add_to(
                    out + place * channels + channel,
                    tl.where(is_finite(messages), sums, messages),
                    mask & ((query != previous) | ~is_finite(messages)),
                )
            function += 1
        tl.debug_barrier()  # Another thread may add the next piece of a row.
        first += tile


@triton.jit(do_not_specialize=["first_row", "rows", "functions"])
def _backward(
    ptr: tl.tensor,
    sources: tl.tensor,
    queries: tl.tensor,
    offsets: tl.tensor,
    coefficients: tl.tensor,
    features: tl.tensor,
    parameters: tl.tensor,
    source_term: tl.tensor,
    query_term: tl.tensor,
    grad_out: tl.tensor,
    grad_features: tl.tensor,
    grad_parameters: tl.tensor,
    grad_source_term: tl.tensor,
    grad_query_term: tl.tensor,
    first_row: int,
    rows: int,
    functions: int,
    channels: tl.constexpr,
    span: tl.constexpr,
    widths: tl.constexpr,
    layers: tl.constexpr,
    is_full: tl.constexpr,
    precision: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    first, end = _share(ptr, queries, first_row, rows)
    channel = tl.program_id(1) * span + tl.arange(0, span)[None, :]
    depth: tl.constexpr = len(layers)
    weight_sums, bias_sums = (), ()
    for k in tl.static_range(depth):
        weight_sums += (_zeros(layers[k][1], layers[k][2]),)
        bias_sums += (_zeros(1, layers[k][2]),)

    while first < end:
        edge = first + tl.arange(0, tile)[:, None]
        exists = edge < end
        source, query = tl.load(sources + edge, exists, 0), tl.load(queries + edge, exists, -1)
        values, slopes = _mlp(
            offsets, parameters, source_term, query_term, edge, exists, source, query,
            widths, layers, is_full, precision,
        )  # fmt: skip
        coefficient = tl.load(coefficients + edge, exists, 0)
        mask = exists & (channel < channels)
        delta, function = tl.zeros_like(values[depth]), 0
        while function < functions:
            at_source = (source * functions + function) * channels + channel
            f = coefficient * tl.load(features + at_source, mask, 0)
            if is_full:
                width: tl.constexpr = widths[len(layers)]
                unit = tl.arange(0, layers[depth - 1][2])[:, None]
                pulled, at, last = tl.zeros_like(f), first, tl.minimum(first + tile, end)
                while at < last:
                    row = tl.load(queries + at).to(tl.int64)
                    place, own = (row - first_row) * functions + function, query == row
                    address = grad_out + place * (width + 1) * channels + channel
                    grad = tl.load(
                        address + unit * channels, (unit < width) & (channel < channels), 0
                    )
                    constant = tl.load(address + width * channels, channel < channels, 0)
                    pulled = tl.where(
                        own, product(values[depth], grad, precision) + constant, pulled
                    )
                    delta += product(tl.where(own, f, 0), tl.trans(grad), precision)
                    at = tl.load(ptr + row + 1)
            else:
                at_query = ((query - first_row).to(tl.int64) * functions + function) * channels
                upstream = tl.load(grad_out + at_query + channel, mask, 0)
                pulled = upstream * values[depth]
                delta += upstream * f
            if grad_features is not None:
                add_to(grad_features + at_source, coefficient * pulled, mask)
            function += 1

        new_weight_sums, new_bias_sums = (), ()
        for k in tl.static_range(depth - 1, -1, -1):
            delta_k = delta * slopes[k] if is_full or k < depth - 1 else delta
            if k == 0:
                column = tl.arange(0, layers[0][2])[None, :]
                if grad_source_term is not None:
                    add_to(grad_source_term + source * layers[0][2] + column, delta_k, exists)
                if grad_query_term is not None:
                    add_to(
                        grad_query_term + query.to(tl.int64) * layers[0][2] + column,
                        delta_k,
                        exists,
                    )
            weight_sum = weight_sums[k] + product(tl.trans(values[k]), delta_k, precision)
            new_weight_sums = (weight_sum,) + new_weight_sums  # noqa: RUF005
            new_bias_sums = (bias_sums[k] + tl.sum(delta_k, 0, keep_dims=True),) + new_bias_sums  # noqa: RUF005
            if k > 0:
                weight, _ = _places(k, layers, is_full)
                matrix = tl.load(parameters + weight)
                below = product(delta_k, tl.trans(matrix), precision)
                delta = below
        weight_sums, bias_sums = new_weight_sums, new_bias_sums
        first += tile

    for k in tl.static_range(depth):
        weight, bias = _places(k, layers, is_full)
        add_to(grad_parameters + weight, weight_sums[k], None)
        add_to(grad_parameters + bias, bias_sums[k], None)


@triton.jit
def _zeros(rows: tl.constexpr, columns: tl.constexpr) -> tl.tensor:
    return tl.zeros((rows, columns), tl.float32)


@triton.jit
def _share(ptr: tl.tensor, queries: tl.tensor, first_row: int, rows: int) -> tuple:
    """The first edge of this program's rows, and that of the next program's."""
    first, end = tl.load(ptr + first_row), tl.load(ptr + first_row + rows)
    cuts = ()
    for k in tl.static_range(2):
        edge = first + (end - first) * (tl.program_id(0) + k) // tl.num_programs(0)
        cuts += (tl.load(ptr + tl.load(queries + edge, edge < end, first_row + rows)),)
    return cuts


@triton.jit
def _places(k: tl.constexpr, layers: tl.constexpr, is_full: tl.constexpr) -> tuple:
    """Where this program's part of a layer's matrix and of its bias lie among the parameters."""
    first = layers[k][0] + tl.arange(0, layers[k][2])[None, :]
    if k == len(layers) - 1 and not is_full:
        first += tl.program_id(1) * layers[k][2]
    return first + tl.arange(0, layers[k][1])[:, None] * layers[k][3], first + layers[k][
        1
    ] * layers[k][3]


@triton.jit
def _mlp(
    offsets: tl.tensor,
    parameters: tl.tensor,
    source_term: tl.tensor,
    query_term: tl.tensor,
    edge: tl.tensor,
    exists: tl.tensor,
    source: tl.tensor,
    query: tl.tensor,
    widths: tl.constexpr,
    layers: tl.constexpr,
    is_full: tl.constexpr,
    precision: tl.constexpr,
) -> tuple:
    """The offsets and each layer's output, and the slope of each activation."""
    dim: tl.constexpr = widths[0]
    axis = tl.arange(0, layers[0][1])[None, :]
    values, slopes = (tl.load(offsets + edge * (dim + 1) + axis, exists & (axis < dim), 0),), ()
    for k in tl.static_range(len(layers)):
        weight, bias = _places(k, layers, is_full)
        z = product(values[k], tl.load(parameters + weight), precision)
        z += tl.load(parameters + bias)
        if k == 0:
            column = tl.arange(0, layers[0][2])[None, :]
            if source_term is not None:
                z += tl.load(source_term + source * layers[0][2] + column, exists, 0)
            if query_term is not None:
                row = query.to(tl.int64) * layers[0][2]
                z += tl.load(query_term + row + column, exists, 0)
        if is_full or k < len(layers) - 1:
            z, slope = gelu(z)
            slopes += (slope,)
        values += (z,)
    return values, slopes


@triton.jit
def _add_moments(
    out: tl.tensor,
    place: tl.tensor,
    own: tl.tensor,
    hidden: tl.tensor,
    f: tl.tensor,
    channel: tl.tensor,
    channels: tl.constexpr,
    width: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    """Adds the sum of ``(hidden, 1) ⊗ f`` over one row's ``own`` edges."""
    unit, f = tl.arange(0, hidden.shape[1])[:, None], tl.where(own, f, 0)
    address = out + place * (width + 1) * channels + channel
    sums = product(tl.trans(tl.where(own, hidden, 0)), f, precision)
    add_to(address + unit * channels, sums, (unit < width) & (channel < channels))
    add_to(address + width * channels, tl.sum(f, 0, keep_dims=True), channel < channels)
