"""CSR primitives for message passing. Segment ``j`` is the rows ``ptr[j] <= e < ptr[j + 1]``."""

import math

import torch
from torch import Tensor

from pygno.ops.backends.choice import backend_for
from pygno.ops.dtypes import accumulation_dtype, floating_dtype
from pygno.ops.graph.csr import READS_VALUES, check_range, is_index, rows_of
from pygno.ops.graph.reduce import row_max, row_sum


def segment_sum(src: Tensor, ptr: Tensor) -> Tensor:
    """The sum of each segment; zero for an empty one.

    Args:
        src: One row for each edge, ``[E, ...]``.
        ptr: Where the segments begin, rising from 0 to ``E``, ``[m + 1]``.

    Returns:
        One row for each segment, ``[m, ...]``.
    """
    src, ptr = _check_segments(src, ptr)
    return _sum(src, ptr).to(src.dtype)


def segment_mean(src: Tensor, ptr: Tensor) -> Tensor:
    """The mean of each segment; zero for an empty one. The shapes are :func:`segment_sum`'s.

    A mean over neighbours depends on the mesh. To average a function, weight it.
    """
    src, ptr = _check_segments(src, ptr)
    count = ptr.diff().clamp(min=1).view(-1, *[1] * (src.dim() - 1))
    return (_sum(src, ptr) / count).to(floating_dtype(src))


def segment_softmax(src: Tensor, ptr: Tensor) -> Tensor:
    """The softmax within each segment; zero throughout one whose scores are all ``-inf``.

    Args:
        src: Scores, ``[E, ...]``. Add ``quad_weight.log()`` to get a quadrature.
        ptr: Where the segments begin, rising from 0 to ``E``, ``[m + 1]``.

    Returns:
        The probabilities, ``[E, ...]``.
    """
    src, ptr = _check_segments(src, ptr)
    src = src.to(floating_dtype(src))
    scores, rows = _as_heads(src, 1), rows_of(ptr, src.shape[0])
    largest = row_max(scores, ptr, backend_for(src))
    powers = (scores - largest.masked_fill(largest == -math.inf, 0)[rows]).exp()
    total = _sum(powers, ptr)
    return (powers / total.masked_fill(total == 0, 1)[rows]).reshape(src.shape).to(src.dtype)


def segment_expand(values: Tensor, ptr: Tensor, edges: int) -> Tensor:
    """Repeat each row along its segment: the adjoint of :func:`segment_sum`.

    Args:
        values: One row for each segment, ``[m, ...]``.
        ptr: Where the segments begin, rising from 0 to ``edges``, ``[m + 1]``.
        edges: The number of edges.

    Returns:
        One row for each edge, ``[edges, ...]``.
    """
    values, ptr = _check_tensors(values, ptr, "values")
    if values.shape[0] != ptr.shape[0] - 1:
        raise ValueError(f"values has {len(values)} rows, but ptr has {len(ptr) - 1} segments.")
    return values[rows_of(_checked_ptr(ptr, edges, None, 0), edges)]


def aggregate(x: Tensor, ptr: Tensor, index: Tensor, weight: Tensor | None = None) -> Tensor:
    r"""The weighted sum over each row's sources, :math:`\sum_e w_e \, x_{\text{index}_e}`.

    The native back end never stores the messages ``weight * x[index]``.

    Args:
        x: Values at the sources, ``[n, ...]``.
        ptr: Where the rows begin, ``[m + 1]``, as from :func:`to_csr`.
        index: The source of each edge, ``[E]``.
        weight: ``[E]``, or ``[E, heads]`` for ``x`` of the shape ``[n, heads, ...]``, and so on.

    Returns:
        One row for each query, ``[m, ...]``.
    """
    x, ptr = _check_tensors(x, ptr, "x")
    if not is_index(index) or index.dim() != 1 or index.device != x.device:
        raise TypeError(f"index must be a one-dimensional integer tensor on {x.device}.")
    dtype, weighted_dims = x.dtype, 1
    if weight is not None:
        dtype, weighted_dims = torch.promote_types(x.dtype, weight.dtype), weight.dim()
        if weight.shape != (*index.shape, *x.shape[1:weighted_dims]) or weight.device != x.device:
            raise ValueError(
                f"weight has the shape {list(weight.shape)} on {weight.device}. It must be "
                f"{[*index.shape, *x.shape[1:]]} or the start of that, on {x.device}."
            )
    values, index = _as_heads(x.to(dtype), weighted_dims), index.long()
    if weight is not None:
        weight = weight.reshape(index.shape[0], values.shape[1]).to(values.dtype)
    ptr = _checked_ptr(ptr, index.shape[0], index, x.shape[0])
    out = row_sum(values, weight, ptr, index, backend_for(x))
    return out.reshape(out.shape[0], *x.shape[1:]).to(dtype)


def _sum(src: Tensor, ptr: Tensor) -> Tensor:
    out = row_sum(_as_heads(src, 1), None, ptr, None, backend_for(src))
    return out.reshape(out.shape[0], *src.shape[1:])


def _as_heads(x: Tensor, split: int) -> Tensor:
    """``x`` as ``[rows, heads, channels]``, where the channels start at dimension ``split``."""
    shape = x.shape[0], math.prod(x.shape[1:split]), math.prod(x.shape[split:])
    return x.reshape(shape).to(accumulation_dtype(x))


def _check_tensors(values: Tensor, ptr: Tensor, name: str) -> tuple[Tensor, Tensor]:
    values = values if isinstance(values, Tensor) else torch.tensor(values)
    ptr = torch.as_tensor(ptr, device=values.device)
    if not is_index(ptr) or values.dtype == torch.bool:
        raise TypeError(
            f"ptr must hold integers and {name} numbers, not {ptr.dtype} and {values.dtype}."
        )
    if values.dim() == 0 or ptr.dim() != 1 or ptr.shape[0] == 0:
        raise ValueError(
            f"{name} must have rows and ptr the shape [segments + 1], but their shapes are "
            f"{list(values.shape)} and {list(ptr.shape)}."
        )
    return values.long() if is_index(values) else values, ptr.long()


def _check_segments(src: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    src, ptr = _check_tensors(src, ptr, "src")
    return src, _checked_ptr(ptr, src.shape[0], None, 0)


@torch.library.custom_op("pygno::checked_ptr", mutates_args=(), tags=READS_VALUES)
def _checked_ptr(ptr: Tensor, edges: int, index: Tensor | None, sources: int) -> Tensor:
    """A copy of ``ptr``. As an op whose result is used, the check survives compilation."""
    if ptr[0] != 0 or ptr[-1] != edges or (ptr.diff() < 0).any():
        raise ValueError(
            f"ptr must rise from 0 to the number of rows, {edges}, and never fall. "
            f"It runs from {int(ptr[0])} to {int(ptr[-1])}."
        )
    if index is not None:
        check_range(index, sources, "index")
    return ptr.clone(memory_format=torch.contiguous_format)


_checked_ptr.register_fake(lambda ptr, *rest: ptr.new_empty(ptr.shape))
