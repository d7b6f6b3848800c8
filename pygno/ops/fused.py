"""The core's kernel integral and its first derivative, as torch ops."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops import jets, native
from pygno.ops.geometry import Balls
from pygno.ops.gradients import add_parts, count_parts, must_repeat
from pygno.ops.graph import Graph
from pygno.ops.integral import Quadrature

KINDS = ("scalar", "diagonal", "full")  # In the order of Contraction in csrc/kernels.h.
MAX_LAYERS = 16  # max_layers in csrc/kernels.h
MOMENT_BYTES, GPU_MOMENT_BYTES = 2**21, 2**27  # for each CPU thread, and for a GPU
MIXING_BYTES = 2**22  # for a last layer or a group of moments that each CPU thread holds
GROUP_ROWS = 24  # group_rows in csrc/cpu/mixing.h


class Operands(NamedTuple):
    """The arguments of both ops. Tensors are contiguous, and the geometry is float64."""

    features: Tensor  # [n, functions, c]
    parameters: Tensor  # each layer's [inputs + 1, outputs] matrix, bias last, end to end
    source_term: Tensor | None
    query_term: Tensor | None
    source_pos: Tensor
    query_pos: Tensor
    quad_weight: Tensor
    ptr: Tensor
    sources: Tensor
    consecutive: bool
    period: Sequence[float] | None
    radius: float | None
    mollifier: str | None
    normalize: bool
    widths: Sequence[int]
    kind: str
    order: int = 0  # Above 0 the output is a jet in the scaled offset, of a constant geometry.

    @property
    def differentiable(self) -> Sequence[Any]:
        return self[:DIFFERENTIABLE]

    @property
    def quadrature(self) -> Quadrature:
        graph = Graph(self.ptr, self.sources, self.consecutive)
        balls = Balls(self.source_pos, self.query_pos, self.period, self.radius)
        return Quadrature(graph, balls, self.quad_weight, self.mollifier, self.normalize)

    @property
    def out_channels(self) -> int:
        channels = self.features.shape[2]
        return self.widths[-1] // channels if self.kind == "full" else channels

    @property
    def streams(self) -> int:
        return len(jets.streams(self.query_pos.shape[1], self.order)) if self.order else 1

    def new_output(self) -> tuple[Tensor, Tensor]:
        """Zeros ``[m, streams * functions, out]``, and for the rows' factors ``[m, streams]``."""
        rows, functions = self.query_pos.shape[0], self.streams * self.features.shape[1]
        out = self.features.new_zeros(rows, functions, self.out_channels)
        return out, self.quad_weight.new_zeros(rows, self.streams)


DIFFERENTIABLE, TENSORS, GEOMETRY = 7, 9, slice(4, 7)  # Positions in Operands.
_SCHEMA = (
    "Tensor features, Tensor parameters, Tensor? source_term, Tensor? query_term, "
    "Tensor source_pos, Tensor query_pos, Tensor quad_weight, Tensor ptr, Tensor sources, "
    "bool consecutive, float[]? period, float? radius, str? mollifier, bool normalize, "
    "SymInt[] widths, str kind, int order"
)


def supports(o: Operands) -> bool:
    """Whether the core can run this integral, and its backward pass if one may follow."""
    widths = tuple(int(width) for width in (o.widths[:-1] if o.kind == "full" else o.widths))
    repeatable = must_repeat(o.differentiable)
    features = o.features
    return _supports(
        features.device, features.dtype, widths, int(features.shape[2]), o.kind, repeatable
    )


@torch.compiler.assume_constant_result
def _supports(
    device: torch.device,
    dtype: torch.dtype,
    widths: tuple[int, ...],
    channels: int,
    kind: str,
    repeatable_backward: bool,
) -> bool:
    if len(widths) > MAX_LAYERS + 1:
        return False
    if not native.runs_gpu_kernels(device):
        return True
    return not repeatable_backward and native.tiles_fit(
        device, dtype, widths, channels, KINDS.index(kind)
    )


@torch.library.custom_op(
    "pygno::integrate", mutates_args=(), schema=f"({_SCHEMA}) -> (Tensor, Tensor)"
)
def integrate(*operands: Any) -> tuple[Tensor, Tensor]:
    """The integral, and the factor that normalises each row."""
    o = Operands(*operands)
    out, scale = o.new_output()
    scale[:, 0] = 1
    if o.normalize:
        native.call("normalizing_scale", scale.device, o.quadrature.for_core(), o.order, scale)
    hidden, mixing = _split_last_layer(o)
    if mixing is None or _core_mixes(mixing):
        native.call("integrate", scale.device, _core_integral(hidden, scale, mixing), 0, out)
        return out, scale
    for rows, moments in _moment_blocks(hidden):
        native.call("integrate", scale.device, _core_integral(hidden, scale), rows.start, moments)
        torch.mm(moments.flatten(0, 1), mixing, out=out[rows].flatten(0, 1))
    return out, scale


@torch.library.custom_op(
    "pygno::integrate_backward",
    mutates_args=(),
    schema=f"({_SCHEMA}, Tensor scale, Tensor grad, Tensor? mean, bool[] needed) "
    f"-> ({', '.join(['Tensor'] * DIFFERENTIABLE)})",
)
def integrate_backward(*args: Any) -> tuple[Tensor, ...]:
    """The gradients of the differentiable operands; empty for those that are not needed."""
    *operands, scale, grad, mean, needed = args
    o, grad = Operands(*operands), grad.contiguous()
    hidden, mixing = _split_last_layer(o)
    if mixing is None or _core_mixes(mixing):
        integral = _core_integral(hidden, scale, mixing)
        sums = _gradient_sums(hidden, needed, mixing)
        native.call("integrate_backward", scale.device, integral, 0, grad, mean, sums, None)
        *grads, grad_mixing = add_parts(sums)
    else:
        *grads, grad_mixing = _backward_in_blocks(hidden, mixing, scale, grad, mean, needed)
    if mixing is not None:
        grad_last = grad_mixing.view(-1, o.features.shape[2], o.out_channels).mT
        grads[1] = torch.cat([grads[1], grad_last.flatten()])
    return tuple(g if need else grad.new_empty(0) for g, need in zip(grads, needed, strict=True))


def _backward_in_blocks(
    hidden: Operands,
    mixing: Tensor,
    scale: Tensor,
    grad: Tensor,
    mean: Tensor | None,
    needed: Sequence[bool],
) -> list[Any]:
    integral, sums = _core_integral(hidden, scale), _gradient_sums(hidden, needed)
    grad_mixing, spare = torch.zeros_like(mixing), None
    for rows, moments in _moment_blocks(hidden):
        upstream = grad[rows].flatten(0, 1)
        spare = torch.empty_like(moments) if spare is None else spare
        grad_moments = spare[: len(moments)]
        torch.mm(upstream, mixing.T, out=grad_moments.flatten(0, 1))  # Autocast spares out=.
        arguments = integral, rows.start, grad_moments, mean, sums, moments
        native.call("integrate_backward", scale.device, *arguments)
        grad_mixing.addmm_(moments.flatten(0, 1).T, upstream)
    return [*add_parts(sums[:-1]), grad_mixing]


@integrate.register_fake
def _(*operands: Any) -> tuple[Tensor, Tensor]:
    return Operands(*operands).new_output()


@integrate_backward.register_fake
def _(*args: Any) -> tuple[Tensor, ...]:
    pairs = zip(args[:DIFFERENTIABLE], args[-1], strict=True)
    return tuple(x.new_empty(x.shape) if need else args[0].new_empty(0) for x, need in pairs)


def _core_integral(o: Operands, scale: Tensor, mixing: Tensor | None = None) -> tuple[Any, ...]:
    mlp = o.parameters, list(o.widths), o.source_term, o.query_term
    return o.quadrature.for_core(), scale, *mlp, o.features, KINDS.index(o.kind), o.order, mixing


def _gradient_sums(
    o: Operands, needed: Sequence[bool], mixing: Tensor | None = None
) -> tuple[Any, ...]:
    """Zeros for the core to add to, with a copy for each thread of what rows have in common."""
    parts = count_parts(o.ptr, len(o.source_pos))
    geometry = any(needed[GEOMETRY])
    wanted = needed[0], True, needed[2], needed[3], geometry, geometry, geometry
    sums = [
        x.new_zeros(1 if name.startswith("query") else parts, *x.shape) if want else None
        for name, x, want in zip(o._fields, o.differentiable, wanted, strict=False)
    ]
    return *sums, None if mixing is None else mixing.new_zeros(parts, *mixing.shape)


def _split_last_layer(o: Operands) -> tuple[Operands, Tensor | None]:
    """A full kernel's hidden layers, and its last layer as ``[(hidden + 1) * c, out]``.

    The kernel is linear in its last hidden layer h. So the core sums the moments (h, 1) ⊗ f over
    each row, and the last layer then acts once for each query instead of once for each edge.
    Other kernels stay whole.
    """
    if o.kind != "full":
        return o, None
    size = (o.widths[-2] + 1) * o.widths[-1]
    mixing = o.parameters[-size:].view(-1, o.out_channels, o.features.shape[2]).mT.flatten(0, 1)
    return o._replace(parameters=o.parameters[:-size], widths=o.widths[:-1]), mixing.contiguous()


def _core_mixes(mixing: Tensor) -> bool:
    """Whether the core applies the last layer. Otherwise torch does, to blocks of moments."""
    size = len(mixing) * max(mixing.shape[1], GROUP_ROWS) * mixing.element_size()
    return size <= MIXING_BYTES and not native.runs_gpu_kernels(mixing.device)


def _moment_blocks(hidden: Operands) -> Iterator[tuple[slice, Tensor]]:
    """Blocks of rows, each with zeros for its moments, ``[rows, functions, (hidden + 1) * c]``."""
    functions, channels = hidden.streams * hidden.features.shape[1], hidden.features.shape[2]
    width, queries = (hidden.widths[-1] + 1) * channels, len(hidden.query_pos)
    row_bytes = max(1, functions) * width * hidden.features.element_size()
    on_gpu = native.runs_gpu_kernels(hidden.ptr.device)
    budget = GPU_MOMENT_BYTES if on_gpu else torch.get_num_threads() * MOMENT_BYTES
    size = max(1, budget // row_bytes)
    buffer = hidden.features.new_empty(min(size, queries), functions, width)
    for first in range(0, queries, size):
        yield slice(first, first + size), buffer[: queries - first].zero_()
