"""A part of a sample as a sample of its own."""

import torch
from torch_geometric.data import Data

from pygno.mesh.attributes import BOUNDARY, drop, replace_nodes
from pygno.mesh.boundary import Boundary
from pygno.mesh.cells import (
    cells_of,
    dim_of,
    in_domain,
    keep_cells,
    per_cell,
    select_cells,
)
from pygno.mesh.patches import keep_sides
from pygno.transforms.attributes import weight_of
from pygno.transforms.mesh import Region, cells_in, nodes_in
from pygno.transforms.transform import Transform


class ExtractBoundary(Transform):
    """Keep the boundary, as a mesh of one dimension less with the weights of its own cells.

    A side has its own values of the cell fields if the mesh lists it as a cell, and otherwise those
    of the cell behind it. The sides of a solid face outwards.

    Args:
        group: The name of a group or mask of nodes, to keep only the sides that lie in it.
    """

    def __init__(self, group: str | None = None) -> None:
        self.group = group

    def forward(self, data: Data) -> Data:
        boundary = Boundary(data)
        return keep_sides(data, boundary, boundary.named(self.group))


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
        return keep_cells(data, select_cells(cells, chosen), chosen.nonzero().squeeze(1))
