r"""The integrals of a function against each kernel of a basis, as products with sparse matrices.

.. math:: \text{out}_{jk} = \sum_i c_{ij} \, \psi_k(t_{ij}) \, f_i
"""

import torch

from pygno.ops.backends.choice import backend_for
from pygno.ops.graph.csr import ptr_of, rows_of
from pygno.ops.graph.edge_blocks import EdgeBlock
from pygno.ops.graph.sparse import SparseMatrices
from pygno.ops.integral.bases import KernelBasis
from pygno.ops.integral.reference import Quadrature


def basis_matrices(
    basis: KernelBasis, quadrature: Quadrature, dtype: torch.dtype
) -> SparseMatrices:
    """A matrix for each function of a piece of the basis, with a row for each query and piece."""
    ptr, index = quadrature.graph.ptr, quadrature.graph.index
    query = rows_of(ptr, index.shape[0])
    offset, coefficient = quadrature.sample(index, query)
    whole = [EdgeBlock(quadrature.graph, 0, index.shape[0])]
    coefficient = quadrature.shares(whole, backend_for(coefficient))(coefficient, query)
    offset, coefficient, piece = offset.to(dtype), coefficient.to(dtype), None
    if (support := basis.support(offset)) is not None:
        edge, piece = support
        row, order = (query[edge] * basis.pieces + piece).sort(stable=True)
        edge, piece = edge[order], piece[order]
        ptr, index = ptr_of(row, quadrature.graph.rows * basis.pieces), index[edge]
        offset, coefficient = offset[edge], coefficient[edge]
    values = [coefficient * value for value in basis.values(offset, piece)]
    return SparseMatrices(ptr, index, values, quadrature.quad_weight.shape[0])
