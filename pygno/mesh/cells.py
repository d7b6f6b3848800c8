"""The cells of a sample: finding them, choosing among them, and replacing them."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import CELL_TYPES, ELEMENTS
from pygno.cells.storage import Cells, blocks, split_cells
from pygno.mesh.attributes import (
    BOUNDARY,
    CELLS,
    cell_values,
    drop,
    normals,
    pos_of,
    replace_nodes,
    unit,
)
from pygno.quadrature.cells.linear import surface_triangles
from pygno.quadrature.cells.weights import cell_weights, domain_cells, first_copies
from pygno.quadrature.inputs import check_nodes, stored_cells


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
    dim = cell_dims(cells)
    return dim == dim.max()


def cell_dims(cells: Cells) -> Tensor:
    """The dimension of each cell, ``[m]``."""
    dim = torch.zeros(max(CELL_TYPES.values()) + 1, dtype=torch.long, device=cells.kind.device)
    dim[list(CELL_TYPES.values())] = dim.new_tensor([ELEMENTS[name].dim for name in CELL_TYPES])
    return dim[cells.kind]


def concatenate(*parts: Cells) -> Cells:
    """One set of cells after another, on the same nodes."""
    return Cells(*map(torch.cat, zip(*parts, strict=True)))


def renumbered(cells: Cells, number: Tensor) -> Cells:
    """The cells with ``number[i]`` for node ``i``."""
    return cells._replace(nodes=number[cells.nodes])


def first_copy(cells: Cells) -> Tensor:
    """For each cell, the number of the first of its kind that has the same nodes, ``[m]``."""
    first = torch.empty_like(cells.size)
    for name, rows, index in blocks(cells):
        first[rows] = rows[torch.from_numpy(first_copies(index, ELEMENTS[name]))]
    return first


def node_means(cells: Cells, value: Tensor) -> Tensor:
    """The mean of values ``[n, c]`` over the nodes of each cell, ``[m, c]``."""
    total = value.new_zeros(len(cells.size), value.size(1))
    cell = torch.repeat_interleave(cells.size)
    return total.index_add(0, cell, value[cells.nodes]) / cells.size[:, None]


def used_nodes(cells: Cells, n: int) -> Tensor:
    """Which of ``n`` nodes the cells use, ``[n]``."""
    return cells.nodes.new_zeros(n, dtype=torch.bool).index_fill(0, cells.nodes, True)


def first_nodes(cells: Cells) -> Tensor:
    """The first node of each cell, ``[m]``."""
    return cells.nodes[cells.size.cumsum(0) - cells.size]


def components(n: int, one: Tensor, other: Tensor) -> Tensor:
    """For each of ``n`` vertices, the lowest that the links ``one[i]``, ``other[i]`` join it to."""
    ends = one.cpu().numpy(), other.cpu().numpy()
    graph = coo_array((np.ones(len(one), bool), ends), shape=(n, n))
    label = connected_components(graph, directed=False)[1]
    return torch.from_numpy(np.unique(label, return_index=True)[1][label]).to(one.device)


def pieces_of(cells: Cells, n: int) -> Tensor:
    """For each of ``n`` nodes, the lowest node of the connected piece that it is in."""
    return components(n, first_nodes(cells).repeat_interleave(cells.size), cells.nodes)


def select_cells(cells: Cells, mask: Tensor) -> Cells:
    """The cells under a mask ``[m]``, on the same nodes."""
    if mask.all():
        return cells
    (rows,) = mask.nonzero(as_tuple=True)
    size = cells.size[rows]
    shift = (cells.size.cumsum(0)[rows] - size.cumsum(0)).repeat_interleave(size)
    nodes = cells.nodes[shift + torch.arange(len(shift), device=shift.device)]
    return Cells(nodes, size, cells.kind[rows])


def per_cell(cells: Cells, mask: Tensor, reduce: Callable[..., Tensor]) -> Tensor:
    """Whether ``torch.all`` or ``torch.any`` of each cell's nodes are in a mask, ``[m]``."""
    chosen = torch.zeros_like(cells.size, dtype=torch.bool)
    for _, rows, index in blocks(cells):
        chosen[rows] = reduce(mask[index], 1)
    return chosen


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


def keep_cells(data: Data, cells: Cells, parent: Tensor) -> Data:
    """Gives ``data`` these cells, and of its nodes those that they use, in their old order."""
    used, number = cells.nodes.unique(return_inverse=True)
    cells = cells._replace(nodes=number)
    return replace_mesh(data, data.pos[used], cells, parent, lambda value: value[used])
