"""A part of a sample as a sample of its own."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.lattices import node_numbers
from pygno.cells.storage import Cells
from pygno.quadrature.inputs import as_cells
from pygno.transforms.attributes import BOUNDARY, drop, pos_of, replace_nodes, weight_of
from pygno.transforms.mesh import (
    Region,
    cells_in,
    cells_of,
    dim_of,
    in_domain,
    nodes_in,
    per_cell,
    replace_mesh,
    select_cells,
)
from pygno.transforms.sides import boundary_of, outward, owners, simplices_of
from pygno.transforms.transform import Transform


class ExtractBoundary(Transform):
    """Keep the boundary, as a mesh of one dimension less with the weights of its own cells.

    Each side takes the cell fields of the cell behind it, and the sides of a solid face outwards.

    Args:
        group: The name of a group or mask of nodes, to keep only the sides that lie in it.
    """

    def __init__(self, group: str | None = None) -> None:
        self.group = group

    def forward(self, data: Data) -> Data:
        pos, sides = pos_of(data), boundary_of(data, self.group)
        owner = owners(sides, cells_of(data), len(pos))
        if dim_of(data) == pos.size(1) > 1:
            simplices, side = simplices_of(sides, pos)
            sign = outward(data, simplices, owner[side])
            inward = torch.zeros_like(owner).index_add(0, side, sign) < 0
            masks = inward[:, None].split([len(index) for index in sides.values()])
            sides = {
                name: torch.where(mask, _mirrored(name, index), index)
                for (name, index), mask in zip(sides.items(), masks, strict=True)
            }
        return _keep(data, as_cells(sides.items()), owner)


class ExtractRegion(Transform):
    """Keep the cells in a region, with the weights of those cells alone.

    A cloud keeps the points in the region, with the weights that they had.

    Args:
        region: A box ``(low, high)``, which takes the cells whose centres it holds; the name of a
            group or mask of nodes, which takes the cells that have all their nodes in it; or
            the name of a boolean cell field.
    """

    def __init__(self, region: Region) -> None:
        self.region = region

    def forward(self, data: Data) -> Data:
        chosen = (
            cells_in(data, self.region, torch.all) if dim_of(data) else nodes_in(data, self.region)
        )
        if not chosen.any():
            raise ValueError(
                f"region {self.region!r} holds no part of the domain. For a part of the boundary, "
                "use ExtractBoundary."
            )
        if not dim_of(data):
            weight = weight_of(data)[chosen]
            drop(data, *BOUNDARY)
            return replace_nodes(data, data.pos[chosen], weight, lambda value: value[chosen])
        cells = cells_of(data)
        used = chosen.new_zeros(len(data.pos))
        used[select_cells(cells, chosen).nodes] = True
        chosen |= per_cell(cells, used, torch.all) & ~in_domain(cells)
        return _keep(data, select_cells(cells, chosen), chosen.nonzero().squeeze(1))


def _keep(data: Data, cells: Cells, parent: Tensor) -> Data:
    """These cells, and the nodes that they use in their old order."""
    used, number = cells.nodes.unique(return_inverse=True)
    cells = cells._replace(nodes=number)
    return replace_mesh(data, data.pos[used], cells, parent, lambda value: value[used])


def _mirrored(name: str, index: Tensor) -> Tensor:
    """Lines or faces of any order, facing the other way."""
    element = ELEMENTS[name]
    if element.is_free:
        return index.flip(1)
    image = element.order - element.lattice if element.dim == 1 else element.lattice[:, ::-1]
    return index[:, node_numbers(image, element.lattice)]
