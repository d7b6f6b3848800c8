"""The nodes and cells of a sample that lie in a region."""

from collections.abc import Callable

from torch import Tensor
from torch_geometric.data import Data

from pygno.checks import Bounds, check_box
from pygno.mesh.attributes import mask_key, node_mask, pos_of
from pygno.mesh.cells import cells_of, in_domain, per_cell
from pygno.quadrature.cells.centers import cell_centers

Region = str | Bounds
"""The name of a group, of a mask of nodes or of a mask of cells; or a box."""


def nodes_in(data: Data, region: Region) -> Tensor:
    """The nodes of a region, as a mask ``[n]``."""
    return node_mask(data, region) if isinstance(region, str) else _in_box(pos_of(data), region)


def cells_in(data: Data, region: Region, reduce: Callable[..., Tensor]) -> Tensor:
    """The cells of the domain that lie in a region, as a mask ``[m]``."""
    cells = cells_of(data)
    if not isinstance(region, str):
        chosen = _in_box(cell_centers(data)[0], region)
    elif (key := mask_key(data, region)).startswith("cell_"):
        chosen = data[key].view(-1)
    else:
        chosen = per_cell(cells, data[key].view(-1), reduce)
    return chosen & in_domain(cells)


def _in_box(points: Tensor, box: Bounds) -> Tensor:
    low, high = (corner.to(points) for corner in check_box(box, points.size(1), "region"))
    return ((low <= points) & (points <= high)).all(1)
