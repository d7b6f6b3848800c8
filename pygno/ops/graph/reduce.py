"""Unchecked reductions over rows, on a given back end, with derivatives of every order.

The message along an edge is ``x[index]``, or the edge's own row of ``x`` if ``index`` is None.
``x`` is ``[points, heads, channels]`` and a weight is ``[edges, heads]``.
"""

from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends import native, self_check
from pygno.ops.backends.tensor_cores import multiprocessors
from pygno.ops.backends.tracing import is_transformed
from pygno.ops.graph import extensions
from pygno.ops.graph.csr import ptr_of, rows_of, running_sum


def row_sum(
    x: Tensor, weight: Tensor | None, ptr: Tensor, index: Tensor | None, backend: str
) -> Tensor:
    """``out[j]`` is the sum of the weighted messages of row ``j``."""
    if _has_kernel(x, backend):
        return _row_sum(x, weight, ptr, index, backend)
    messages = _messages(x, weight, index)
    out = messages.new_zeros(ptr.shape[0] - 1, *x.shape[1:])
    return out.index_add(0, rows_of(ptr, messages.shape[0]), messages)


def edge_dot(x: Tensor, y: Tensor, ptr: Tensor, index: Tensor, backend: str) -> Tensor:
    """``out[e, h]`` is the dot product of the edge's message with ``y`` at its row."""
    if backend == "native" and _has_kernel(x, backend):
        return _edge_dot(x, y, ptr, index)
    return (x[index] * y[rows_of(ptr, index.shape[0])]).sum(-1)


def row_max(x: Tensor, ptr: Tensor, backend: str) -> Tensor:
    """The largest entries of each segment of ``x``, as constants; ``-inf`` for an empty one."""
    x = x.detach()
    if _has_kernel(x, backend):
        return _row_max(x, ptr, backend)
    rows = rows_of(ptr, x.shape[0])[:, None, None].expand_as(x)
    out = x.new_full((ptr.shape[0] - 1, *x.shape[1:]), -torch.inf)
    return out.scatter_reduce(0, rows, x, "amax")


def _has_kernel(x: Tensor, backend: str) -> bool:
    is_real = x.dtype in (torch.float32, torch.float64)
    if backend == "reference" or not is_real or is_transformed():
        return False
    return backend != "native" or _is_trusted(x.device, x.dtype)


@torch.compiler.assume_constant_result
def _is_trusted(device: torch.device, dtype: torch.dtype) -> bool:
    return not native.runs_gpu_kernels(device) or self_check.passes(trial, device, dtype)


def trial(
    device: torch.device, dtype: torch.dtype, backend: str = "native"
) -> tuple[list[Tensor], list[Tensor]]:
    """For the self-check: the kernels' results, and the reference's, on rows that warps share."""
    generator = torch.Generator().manual_seed(0)
    ptr = running_sum(torch.tensor([0, 1, 31, 700, 0, 129, 2, 1500] * multiprocessors(device)))
    rows, edges = len(ptr) - 1, int(ptr[-1])
    index = torch.randint(rows, [edges], generator=generator).to(device)
    x, weight = (
        torch.randn(shape, dtype=dtype, generator=generator).to(device)
        for shape in ((rows, 2, 19), (edges, 2))
    )
    ptr = ptr.to(device)
    found = [_row_sum(x, weight, ptr, index, backend), _row_max(x[index], ptr, backend).exp()]
    expected = [
        row_sum(x, weight, ptr, index, "reference"),
        row_max(x[index], ptr, "reference").exp(),
    ]
    if backend == "native":
        found.append(_edge_dot(x, x, ptr, index))
        expected.append(edge_dot(x, x, ptr, index, "reference"))
    return found, expected


def _messages(x: Tensor, weight: Tensor | None, index: Tensor | None) -> Tensor:
    messages = x if index is None else x[index]
    return messages if weight is None else weight.unsqueeze(-1) * messages


def _core_graph(ptr: Tensor, index: Tensor | None) -> tuple[Tensor, Tensor, bool]:
    ptr = ptr.contiguous()
    return (ptr, ptr, True) if index is None else (ptr, index.contiguous(), False)


def _per_row(x: Tensor, ptr: Tensor) -> Tensor:
    return x.new_empty(ptr.shape[0] - 1, *x.shape[1:])


@torch.library.custom_op("pygno::row_sum", mutates_args=())
def _row_sum(
    x: Tensor, weight: Tensor | None, ptr: Tensor, index: Tensor | None, backend: str
) -> Tensor:
    if backend == "extensions":
        return extensions.row_sum(_messages(x, weight, index), ptr)
    out = _per_row(x, ptr)
    weight = None if weight is None else weight.contiguous()
    native.call("row_sum", x.device, _core_graph(ptr, index), x.contiguous(), weight, out)
    return out


@torch.library.custom_op("pygno::row_max", mutates_args=())
def _row_max(x: Tensor, ptr: Tensor, backend: str) -> Tensor:
    if backend == "extensions":
        return extensions.row_max(x, ptr)
    out = _per_row(x, ptr)
    native.call("row_max", x.device, _core_graph(ptr, None), x.contiguous(), out)
    return out


@torch.library.custom_op("pygno::edge_dot", mutates_args=())
def _edge_dot(x: Tensor, y: Tensor, ptr: Tensor, index: Tensor) -> Tensor:
    out = x.new_empty(index.shape[0], x.shape[1])
    native.call("edge_dot", x.device, _core_graph(ptr, index), x.contiguous(), y.contiguous(), out)
    return out


_row_sum.register_fake(lambda x, weight, ptr, index, backend: _per_row(x, ptr))
_row_max.register_fake(lambda x, ptr, backend: _per_row(x, ptr))
_edge_dot.register_fake(lambda x, y, ptr, index: x.new_empty(index.shape[0], x.shape[1]))


def _column_sum(
    y: Tensor, weight: Tensor | None, ptr: Tensor, index: Tensor, sources: int, backend: str
) -> Tensor:
    """The adjoint of :func:`row_sum`: a sum over the rows of the transposed graph."""
    source, order = index.sort(stable=True)
    weight = None if weight is None else weight[order]
    return row_sum(y, weight, ptr_of(source, sources), rows_of(ptr, index.shape[0])[order], backend)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, other, ptr, index, *backend = inputs
    ctx.sources, ctx.backend = x.shape[0], backend[0] if backend else "native"
    ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, other, ptr, index)


def _row_sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, ptr, index = ctx.saved_tensors
    grad_x = grad_weight = None
    if ctx.needs_input_grad[0] and index is None:
        grad_x = _messages(grad, weight, rows_of(ptr, ctx.sources))
    elif ctx.needs_input_grad[0]:
        grad_x = _column_sum(grad, weight, ptr, index, ctx.sources, ctx.backend)
    if ctx.needs_input_grad[1]:
        grad_weight = edge_dot(x, grad, ptr, index, ctx.backend)
    return grad_x, grad_weight, None, None, None


def _edge_dot_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, y, ptr, index = ctx.saved_tensors
    grad_x = grad_y = None
    if ctx.needs_input_grad[0]:
        grad_x = _column_sum(y, grad, ptr, index, ctx.sources, ctx.backend)
    if ctx.needs_input_grad[1]:
        grad_y = row_sum(x, grad, ptr, index, ctx.backend)
    return grad_x, grad_y, None, None


_row_sum.register_autograd(_row_sum_backward, setup_context=_save_inputs)
_edge_dot.register_autograd(_edge_dot_backward, setup_context=_save_inputs)
