"""A sample as loose points, segments or triangles, with a field's values at their corners."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import Cells, blocks, split_cells
from pygno.mesh.cells import dim_of, select_cells
from pygno.mesh.sides import boundary_cells, owners
from pygno.quadrature.cells.elements import shape_functions
from pygno.quadrature.cells.linear import linear_cells, surface_triangles
from pygno.quadrature.cells.weights import distinct, domain_cells
from pygno.quadrature.inputs import as_cells, check_nodes

# A curved cell is drawn through the nodes of one of these, unless there are too many to see that.
_SIXTH_ORDER = {"line": "line7", "triangle": "triangle28", "quad": "quad49"}
_MAX_CURVED = 5_000

Blocks = Iterator[tuple[str, Tensor, Tensor]]


class Components(NamedTuple):
    """Real components ``[rows, c]`` on the nodes or on the cells, and what to call them."""

    values: Tensor
    on_cells: bool
    label: str


class Pieces(NamedTuple):
    """Simplices ``[s, k, d]`` and values ``[s, k]``. One that lacks a value is NaN throughout."""

    corners: Tensor
    values: Tensor


def pieces_of(data: Data, nodes: Tensor, field: Components | None) -> Pieces:
    """What shows of the sample on these nodes. Without a field, a planar mesh shows its edges."""
    pos = data.pos.detach().cpu().double()
    cells, numbers = _cells_on(data, nodes)
    values, on_cells, _ = field or Components(pos[:, :0], False, "")
    parts = []
    if on_cells or any(ELEMENTS[name].dim for name in split_cells(*cells)):
        visible = _visible(cells, pos)
        if field is None and len(varying_axes(pos[cells.nodes])) == 2:
            visible = _outlines(visible)
        for name, rows, index in visible:
            at_corners = _cut(name, index, pos)
            source = numbers[rows, None].expand_as(index) if on_cells else index
            parts.append((at_corners(pos[index]), at_corners(values[source])))
    if on_cells and not parts:
        raise ValueError("field lies on cells, but a sample of the batch has none. Plot data[i].")
    parts = parts or [(pos[nodes, None], values[nodes, None])]
    corners, values = (torch.cat(column) for column in zip(*parts, strict=True))
    values = values[..., 0] if values.size(2) == 1 else values.norm(dim=2)
    return Pieces(corners, values.where(values.isfinite().all(1, keepdim=True), torch.nan))


def varying_axes(points: Tensor) -> list[int]:
    """The axes along which points ``[n, d]`` differ by more than rounding. There is one or more."""
    extent = points.amax(0) - points.amin(0)
    return (extent > 1e-12 * extent.max()).nonzero().flatten().tolist() or [0]


def bisected(pieces: Pieces, excess: Callable[[Pieces, Pieces], Tensor], budget: int) -> Pieces:
    """Halves each piece across its worst edge, until none has an ``excess`` above one.

    ``excess`` takes the two ends of all edges. The worst go first once ``budget`` pieces are near.
    """
    k = pieces.values.size(1)
    while (room := budget - len(pieces.values)) > 0:
        ends = Pieces(*(part.roll(-1, 1) for part in pieces))
        worst, edge = excess(pieces, ends).nan_to_num().max(1)
        rows = worst.topk(min(room, int((worst > 1).sum()))).indices
        if not len(rows):
            break
        first, second = (rows, edge[rows]), (torch.arange(len(rows)), (edge[rows] + 1) % k)
        halves = []
        for part, end in zip(pieces, ends, strict=True):
            middle = (part[first] + end[first]) / 2
            halves.append([part.index_put(first, middle), part[rows].index_put(second, middle)])
        pieces = Pieces(*map(torch.cat, halves))
    return pieces


def _cells_on(data: Data, nodes: Tensor) -> tuple[Cells, Tensor]:
    """The cells of one sample of a batch, and their numbers."""
    if len(data.get("cell_size", ())):
        cells = Cells(data.cell_index.cpu(), data.cell_size.cpu(), data.cell_type.cpu())
    else:
        cells = as_cells([("triangle", data.face.T)] if dim_of(Data(face=data.face)) else [])
    check_nodes(cells, len(nodes))
    chosen = nodes[cells.nodes[cells.size.cumsum(0) - cells.size]]
    return select_cells(cells, chosen), chosen.nonzero().flatten()


def _visible(cells: Cells, pos: Tensor) -> Blocks:
    """The domain, or the boundary of a solid, as blocks with the cell that each row belongs to."""
    found = list(blocks(cells))
    dim = max((ELEMENTS[name].dim for name, _, _ in found), default=0)
    if dim == 3:
        sides = boundary_cells({name: index for name, _, index in found})
        if not sides:
            raise ValueError("the cells of data leave no side free, so there is nothing to see.")
        behind = owners(as_cells(sides.items()), cells, pos)
        split = behind.split([len(index) for index in sides.values()])
        yield from zip(sides, split, sides.values(), strict=True)
    for name, rows, index in found:
        if ELEMENTS[name].dim == dim < 3:
            first = distinct(index, ELEMENTS[name])
            yield name, rows[first], index[first]


def _outlines(found: Blocks) -> Blocks:
    """The edges of two-dimensional cells. Others stay as they are."""
    for name, rows, index in found:
        if ELEMENTS[name].dim != 2:
            yield name, rows, index
            continue
        # With its own copy of each node, every edge of a cell lies on the boundary.
        edges = boundary_cells({name: torch.arange(index.numel()).view(index.shape)})
        for kind, lines in domain_cells({k: index.take(e) for k, e in edges.items()}).items():
            yield kind, rows[:0], lines


def _cut(name: str, index: Tensor, pos: Tensor) -> Callable[[Tensor], Tensor]:
    """The map from values at the cells' nodes ``[m, k, c]`` to those at their pieces' corners."""
    if ELEMENTS[name].order > 1 and len(index) <= _MAX_CURVED:
        weights = _curved_corners(name)
        return lambda values: torch.einsum("sjk,mkc->msjc", weights, values).flatten(0, 1)
    own = torch.arange(index.numel()).view(index.shape)
    simplices = _simplices(name, own, pos[index].flatten(0, 1))
    return lambda values: values.flatten(0, 1)[simplices]


@cache
def _curved_corners(name: str) -> Tensor:
    """The shape functions at the corners of small simplices that fill a cell, ``[s, j, k]``."""
    element = ELEMENTS[name]
    fine = name if element.order >= 6 else _SIXTH_ORDER[element.shape]
    points = ELEMENTS[fine].lattice / ELEMENTS[fine].order
    simplices = _simplices(fine, torch.arange(len(points))[None], torch.from_numpy(points))
    return torch.from_numpy(shape_functions(element, points))[simplices]


def _simplices(name: str, index: Tensor, pos: Tensor) -> Tensor:
    if ELEMENTS[name].dim == 2:
        return surface_triangles({name: index}, pos)
    return torch.cat(list(linear_cells({name: index}).values()))
