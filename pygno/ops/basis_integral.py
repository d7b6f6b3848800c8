r"""The integrals of a function against each kernel of a basis, as products with sparse matrices.

.. math:: \text{out}_{jk} = \sum_i c_{ij} \, \psi_k(t_{ij}) \, f_i
"""

import torch
from torch import Tensor

from pygno.ops.backend import backend_for
from pygno.ops.bases import Basis
from pygno.ops.graph import ptr_of, rows_of
from pygno.ops.integral import Quadrature
from pygno.ops.reduce import row_sum
from pygno.ops.sparse import SparseMatrices


def basis_matrices(basis: Basis, quadrature: Quadrature, dtype: torch.dtype) -> SparseMatrices:
    """A matrix for each function of a piece of the basis, with a row for each query and piece."""
    ptr, index = quadrature.graph.ptr, quadrature.graph.index
    query = rows_of(ptr, index.shape[0])
    offset, coefficient = quadrature.sample(index, query)
    if quadrature.normalize:
        coefficient = _normalized(coefficient, ptr, query)
    offset, coefficient, piece = offset.to(dtype), coefficient.to(dtype), None
    if (support := basis.support(offset)) is not None:
        edge, piece = support
        row, order = (query[edge] * basis.pieces + piece).sort(stable=True)
        edge, piece = edge[order], piece[order]
        ptr, index = ptr_of(row, quadrature.graph.rows * basis.pieces), index[edge]
        offset, coefficient = offset[edge], coefficient[edge]
    values = [coefficient * value for value in basis.values(offset, piece)]
    return SparseMatrices(ptr, index, values, quadrature.quad_weight.shape[0])


def _normalized(coefficient: Tensor, ptr: Tensor, query: Tensor) -> Tensor:
    def total(c: Tensor) -> Tensor:
        return row_sum(c[:, None, None], None, ptr, None, backend_for(c))[:, 0, 0]

    # A constant factor for each row cancels. This one keeps the derivatives of tiny rows finite.
    size = total(coefficient.detach())
    is_empty = size.abs() < torch.finfo(size.dtype).tiny
    coefficient = coefficient * torch.where(is_empty, 0, 1 / size)[query]
    return coefficient / total(coefficient).masked_fill(is_empty, 1)[query]
