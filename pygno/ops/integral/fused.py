"""The fused kernel integral and its first derivative, as torch ops."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends import native
from pygno.ops.backends.gradients import add_parts, count_parts
from pygno.ops.backends.tensor_cores import EXACT
from pygno.ops.integral.operands import DIFFERENTIABLE, GEOMETRY, KINDS, SCHEMA, Operands

MOMENT_BYTES, GPU_MOMENT_BYTES = 2**21, 2**27  # for each CPU thread, and for a GPU
MIXING_BYTES = 2**22  # for a last layer or a group of moments that each CPU thread holds
GROUP_ROWS = 24  # group_rows in csrc/cpu/mixing.h


@torch.library.custom_op(
    "pygno::integrate", mutates_args=(), schema=f"({SCHEMA}) -> (Tensor, Tensor)"
)
def integrate(*operands: Any) -> tuple[Tensor, Tensor]:
    """The integral, and the factor that normalises each row."""
    o = Operands(*operands)
    out, scale = o.new_output()
    scale[:, 0] = 1
    if o.normalize and o.precision == EXACT:
        native.call("normalizing_scale", scale.device, o.quadrature.for_core(), o.order, scale)
    hidden, mixing = _split_last_layer(o)
    if mixing is None or _core_mixes(mixing):
        _passes(hidden, scale, mixing).forward(0, out)
        return out, scale
    passes = _passes(hidden, scale)
    for rows, moments in _moment_blocks(hidden):
        passes.forward(rows.start, moments)
        torch.mm(moments.flatten(0, 1), mixing, out=out[rows].flatten(0, 1))
    return out, scale


@torch.library.custom_op(
    "pygno::integrate_backward",
    mutates_args=(),
    schema=f"({SCHEMA}, Tensor scale, Tensor grad, Tensor? mean, bool[] needed) "
    f"-> ({', '.join(['Tensor'] * DIFFERENTIABLE)})",
)
def integrate_backward(*args: Any) -> tuple[Tensor, ...]:
    """The gradients of the differentiable operands; empty for those that are not needed."""
    *operands, scale, grad, mean, needed = args
    o, grad = Operands(*operands), grad.contiguous()
    hidden, mixing = _split_last_layer(o)
    if mixing is None or _core_mixes(mixing):
        sums = _gradient_sums(hidden, needed, mixing)
        _passes(hidden, scale, mixing, mean).backward(0, grad, sums, None)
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
    passes, sums = _passes(hidden, scale, None, mean), _gradient_sums(hidden, needed)
    grad_mixing, spare = torch.zeros_like(mixing), None
    for rows, moments in _moment_blocks(hidden):
        upstream = grad[rows].flatten(0, 1)
        spare = torch.empty_like(moments) if spare is None else spare
        grad_moments = spare[: len(moments)]
        torch.mm(upstream, mixing.T, out=grad_moments.flatten(0, 1))  # Autocast spares out=.
        passes.backward(rows.start, grad_moments, sums, moments)
        grad_mixing.addmm_(moments.flatten(0, 1).T, upstream)
    return [*add_parts(sums[:-1]), grad_mixing]


@integrate.register_fake
def _(*operands: Any) -> tuple[Tensor, Tensor]:
    return Operands(*operands).new_output()


@integrate_backward.register_fake
def _(*args: Any) -> tuple[Tensor, ...]:
    pairs = zip(args[:DIFFERENTIABLE], args[-1], strict=True)
    return tuple(x.new_empty(x.shape) if need else args[0].new_empty(0) for x, need in pairs)


class _CoreIntegral:
    """The two passes over the rows from ``first`` on. They add to their outputs."""

    def __init__(
        self, o: Operands, scale: Tensor, mixing: Tensor | None, mean: Tensor | None
    ) -> None:
        mlp, kind = (o.parameters, list(o.widths), o.source_term, o.query_term), KINDS.index(o.kind)
        self.integral = o.quadrature.for_core(), scale, *mlp, o.features, kind, o.order, mixing
        self.mean = mean

    def forward(self, first: int, out: Tensor) -> None:
        native.call("integrate", out.device, self.integral, first, out)

    def backward(
        self, first: int, grad: Tensor, sums: tuple[Any, ...], moments: Tensor | None
    ) -> None:
        arguments = self.integral, first, grad, self.mean, sums, moments
        native.call("integrate_backward", grad.device, *arguments)


def _passes(
    o: Operands, scale: Tensor, mixing: Tensor | None = None, mean: Tensor | None = None
) -> Any:
    if o.precision == EXACT:
        return _CoreIntegral(o, scale, mixing, mean)
    from pygno.ops.integral.triton_mlp import TritonIntegral

    return TritonIntegral(o)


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
