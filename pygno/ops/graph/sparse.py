"""Several sparse matrices of one pattern, applied to the same values."""

import functools
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.tracing import is_tracing
from pygno.ops.graph.csr import ptr_of, rows_of
from pygno.ops.graph.reduce import row_sum


class SparseMatrices:
    """CSR matrices with a column for each of ``sources``, and entries ``values[k]``, ``[E]``."""

    def __init__(self, ptr: Tensor, index: Tensor, values: list[Tensor], sources: int) -> None:
        self.ptr, self.index, self.sources = ptr, index, sources
        self.values = [value.unsqueeze(1).contiguous() for value in values]

    def times(self, x: Tensor) -> Tensor:
        """From ``[..., n, c]`` to ``[rows, matrices, ..., c]``, in the dtype of the matrices."""
        columns = x.movedim(-2, 0).flatten(1).unsqueeze(1).to(self.values[0].dtype)
        if is_tracing() or self.values[0].requires_grad:
            out = self.products(columns)
        else:
            out = _ConstantProducts.apply(columns, self)
        return out.unflatten(2, (*x.shape[:-2], x.shape[-1]))

    def products(self, x: Tensor) -> Tensor:
        backend = backend_for(x)
        return torch.cat([row_sum(x, v, self.ptr, self.index, backend) for v in self.values], 1)

    @functools.cached_property
    def transposed(self) -> tuple[Tensor, Tensor, list[Tensor]]:
        source, order = self.index.sort(stable=True)
        rows = rows_of(self.ptr, len(order))[order]
        return ptr_of(source, self.sources), rows, [value[order] for value in self.values]


class _ConstantProducts(torch.autograd.Function):
    """The products, with a backward pass that transposes the pattern once and for all calls."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: SparseMatrices) -> Tensor:
        ctx.matrices = matrices
        return matrices.products(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ptr, index, values = ctx.matrices.transposed
        pairs = zip(grad.split(1, dim=1), values, strict=True)
        terms = (row_sum(part, value, ptr, index, backend_for(grad)) for part, value in pairs)
        return functools.reduce(torch.add, terms), None
