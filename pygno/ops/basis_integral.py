r"""The integrals of a function against each kernel of a basis, as products with sparse matrices.

.. math:: \text{out}_{jk} = \sum_i c_{ij} \, \psi_k(t_{ij}) \, f_i
"""

import functools
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backend import backend_for, is_transformed
from pygno.ops.bases import Basis
from pygno.ops.graph import ptr_of, rows_of
from pygno.ops.integral import Quadrature
from pygno.ops.reduce import row_sum


class BasisMatrices:
    """Sparse matrices of one pattern: one for each function of a piece of the basis.

    There is a column for each source, and a row for each query and piece.
    """

    def __init__(self, basis: Basis, quadrature: Quadrature, dtype: torch.dtype) -> None:
        self.queries, self.pieces = quadrature.graph.rows, basis.pieces
        self.sources = quadrature.quad_weight.shape[0]
        self.ptr, self.index = quadrature.graph.ptr, quadrature.graph.index
        query = rows_of(self.ptr, self.index.shape[0])
        offset, coefficient = quadrature.sample(self.index, query)
        if quadrature.normalize:
            coefficient = _normalized(coefficient, self.ptr, query)
        offset, coefficient, piece = offset.to(dtype), coefficient.to(dtype), None
        if (support := basis.support(offset)) is not None:
            edge, piece = support
            row, order = (query[edge] * self.pieces + piece).sort(stable=True)
            edge, piece = edge[order], piece[order]
            self.ptr, self.index = ptr_of(row, self.queries * self.pieces), self.index[edge]
            offset, coefficient = offset[edge], coefficient[edge]
        self.values = [(coefficient * value).unsqueeze(1) for value in basis.values(offset, piece)]

    def integrate(self, f: Tensor) -> Tensor:
        """From ``[n, c]`` to ``[m, basis functions, c]``."""
        is_traced = torch.compiler.is_compiling() or is_transformed()
        if is_traced or self.values[0].requires_grad:
            out = self.products(f.unsqueeze(1))
        else:
            out = _ConstantProducts.apply(f.unsqueeze(1), self)
        return out.reshape(self.queries, self.pieces * len(self.values), f.shape[1])

    def products(self, f: Tensor) -> Tensor:
        backend = backend_for(f)
        return torch.cat([row_sum(f, v, self.ptr, self.index, backend) for v in self.values], 1)

    @functools.cached_property
    def transposed(self) -> tuple[Tensor, Tensor, list[Tensor]]:
        source, order = self.index.sort(stable=True)
        rows = rows_of(self.ptr, len(order))[order]
        return ptr_of(source, self.sources), rows, [value[order] for value in self.values]


class _ConstantProducts(torch.autograd.Function):
    """The products, with a backward pass that transposes the pattern once and for all calls."""

    @staticmethod
    def forward(ctx: Any, f: Tensor, matrices: BasisMatrices) -> Tensor:
        ctx.matrices = matrices
        return matrices.products(f)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ptr, index, values = ctx.matrices.transposed
        pairs = zip(grad.split(1, dim=1), values, strict=True)
        terms = (row_sum(part, value, ptr, index, backend_for(grad)) for part, value in pairs)
        return functools.reduce(torch.add, terms), None


def _normalized(coefficient: Tensor, ptr: Tensor, query: Tensor) -> Tensor:
    def total(c: Tensor) -> Tensor:
        return row_sum(c[:, None, None], None, ptr, None, backend_for(c))[:, 0, 0]

    # A constant factor for each row cancels. This one keeps the derivatives of tiny rows finite.
    size = total(coefficient.detach())
    is_empty = size.abs() < torch.finfo(size.dtype).tiny
    coefficient = coefficient * torch.where(is_empty, 0, 1 / size)[query]
    return coefficient / total(coefficient).masked_fill(is_empty, 1)[query]
