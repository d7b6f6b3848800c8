"""The cells of a sample: finding them, choosing among them, and replacing them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import Cells, blocks, split_cells
from pygno.quadrature.cells import cell_weights, domain_cells
from pygno.quadrature.centers import cell_centers
from pygno.quadrature.inputs import check_nodes, stored_cells
from pygno.quadrature.linear import surface_triangles
from pygno.transforms.attributes import (
    BOUNDARY,
    CELLS,
    cell_values,
    drop,
    key_of,
    normals,
    pos_of,
    replace_nodes,
    unit,
)
from pygno.transforms.transform import Box, check_box

Region = str | Box
"""The name of a group, of a mask of nodes or of a mask of cells; or a box."""


def dim_of(data: Data) -> int:
    """The highest dimension of the cells, and zero for a cloud."""
    if any(key in data and data[key].numel() for key in ("cell_index", "face")):
        if "cell_index" not in data and len(data.face) != 3:
            raise ValueError("data.face must be [3, m]. Give other cells to pygno.from_cells.")
        return max(ELEMENTS[name].dim for name in split_cells(*stored_cells(data)))
    return 0


def cells_of(data: Data) -> Cells:
    if dim_of(data) == 0:
        raise ValueError(
            "data is a cloud, and this transform needs cells or face. Apply it before Subsample "
            "and Coarsen, to a mesh from pygno.read or pygno.from_cells."
        )
    cells = stored_cells(data)
    check_nodes(cells, len(pos_of(data)))
    return cells


def domain_of(data: Data) -> dict[str, Tensor]:
    return domain_cells(split_cells(*cells_of(data)))


def in_domain(cells: Cells) -> Tensor:
    """Which cells are of the highest dimension, ``[m]``."""
    dim = torch.zeros_like(cells.size)
    for name, rows, _ in blocks(cells):
        dim[rows] = ELEMENTS[name].dim
    return dim == dim.max()


def select_cells(cells: Cells, mask: Tensor) -> Cells:
    """The cells under a mask ``[m]``, on the same nodes."""
    return Cells(
        cells.nodes[mask.repeat_interleave(cells.size)], cells.size[mask], cells.kind[mask]
    )


def per_cell(cells: Cells, mask: Tensor, reduce: Callable[..., Tensor]) -> Tensor:
    """Whether ``torch.all`` or ``torch.any`` of each cell's nodes are in a mask, ``[m]``."""
    chosen = torch.zeros_like(cells.size, dtype=torch.bool)
    for _, rows, index in blocks(cells):
        chosen[rows] = reduce(mask[index], 1)
    return chosen


def nodes_in(data: Data, region: Region) -> Tensor:
    """The nodes of a region, as a mask ``[n]``."""
    if not isinstance(region, str):
        return _in_box(pos_of(data), region)
    key = _mask_key(data, region)
    if key.startswith("cell_"):
        raise ValueError(f"{region!r} is a mask of cells, but a group or mask of nodes is needed.")
    return data[key].view(-1)


def cells_in(data: Data, region: Region, reduce: Callable[..., Tensor]) -> Tensor:
    """The cells of the domain that lie in a region, as a mask ``[m]``."""
    cells = cells_of(data)
    if not isinstance(region, str):
        chosen = _in_box(cell_centers(data)[0], region)
    elif (key := _mask_key(data, region)).startswith("cell_"):
        chosen = data[key].view(-1)
    else:
        chosen = per_cell(cells, data[key].view(-1), reduce)
    return chosen & in_domain(cells)


def replace_mesh(
    data: Data, pos: Tensor, cells: Cells, parent: Tensor, carry: Callable[[Tensor], Tensor]
) -> Data:
    """Gives ``data`` other nodes and cells. Cell i takes the fields of old cell ``parent[i]``."""
    cells = Cells(*(part.to(pos.device) for part in cells))
    found = split_cells(*cells)
    dim = max(ELEMENTS[name].dim for name in found)
    domain = domain_cells(found)
    weight = cell_weights(pos, domain) if dim else pos.new_ones(len(pos))  # points are counted
    fields = {key: value[parent] for key, value in cell_values(data).items()}
    # A solid has normals only on its boundary, so they do not carry over to other nodes.
    drop(data, *BOUNDARY, *({"normal"} & set(normals(data)) if dim == pos.size(1) else ()))
    replace_nodes(data, pos, weight, carry).update(fields)
    data.update(dict(zip(CELLS, cells, strict=True)))
    data.face = surface_triangles(domain, pos).T.contiguous()
    if "normal" in normals(data):
        data.normal = unit(data.normal)
    return data


def _mask_key(data: Data, name: str) -> str:
    key = f"group_{name}" if f"group_{name}" in data else key_of(data, name)
    if data[key].dtype != torch.bool or data[key].numel() != len(data[key]):
        raise ValueError(f"{name!r} must be a group or a boolean field with one column.")
    return key


def _in_box(points: Tensor, box: Box) -> Tensor:
    low, high = (corner.to(points) for corner in check_box(box, points.size(1), "region"))
    return ((low <= points) & (points <= high)).all(1)
