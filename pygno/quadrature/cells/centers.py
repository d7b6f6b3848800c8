"""The midpoint rule, for data that lives on cells."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import blocks
from pygno.quadrature.cells.weights import cell_shares, distinct
from pygno.quadrature.inputs import stored_cells
from pygno.quadrature.orders import converges


@converges(cell_centers=2)
def cell_centers(data: Data) -> tuple[Tensor, Tensor]:
    """The centroid ``[m, d]`` and the measure ``[m]`` of each cell: a rule of second order.

    The rows line up with the cell fields. A cell that is no part of the domain, because it is of
    a lower dimension or repeats another, has weight zero.

    Args:
        data: One mesh.

    Example:
        >>> pos, quad_weight = cell_centers(mesh)
        >>> mass = quad_weight @ mesh.cell_density
    """
    found = list(blocks(stored_cells(data)))
    dim = max(ELEMENTS[name].dim for name, _, _ in found)
    coordinates = data.pos.double().T.contiguous()
    centers, weights = [], []
    for name, _, index in found:
        measures = []
        for nodes, share in cell_shares(coordinates, name, index, positive=False):
            measure = share.sum(0)
            fraction = torch.where(measure > 0, share, 1)
            fraction = fraction / fraction.sum(0)
            axes = [axis.take(nodes) for axis in coordinates]
            centers.append(torch.stack([x[0] + (fraction * (x - x[0])).sum(0) for x in axes], 1))
            measures.append(measure.clamp(min=0))
        counts = distinct(index, ELEMENTS[name]) & (ELEMENTS[name].dim == dim)
        weights.append(torch.cat(measures) * counts)
    order = torch.cat([rows for _, rows, _ in found]).argsort()
    return torch.cat(centers)[order].to(data.pos.dtype), torch.cat(weights)[order].to(
        data.pos.dtype
    )
