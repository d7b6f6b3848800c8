"""The boundary of a mesh: the sides that belong to one cell only, and their weights."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS, Element
from pygno.cells.lattices import CORNERS, SIDES, node_numbers, on_side
from pygno.cells.storage import split_cells
from pygno.quadrature.cells import domain_cells, first_copies, node_weights
from pygno.quadrature.inputs import Array, as_mask, stored_cells
from pygno.quadrature.linear import CHAINS, as_blocks, linear_cells
from pygno.quadrature.orders import converges
from pygno.quadrature.polyhedra import polyhedron_faces

# The corners of each side, which faces out of a cell of positive orientation.
_FACETS = {
    "line": "0 1",
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tetra": "021 013 123 032",
    "pyramid": "0321 014 124 234 304",
    "wedge": "021 345 0143 1254 2035",
    "hexahedron": "0321 4567 0154 1265 2376 3047",
}


@converges(boundary=2)
def boundary_weights(data: Data, group: str | Array | None = None) -> Tensor:
    r"""Each node's share of the boundary, :math:`\int_{\partial\Omega} N_i`, ``[n]``.

    The boundary is found from the cells, so the mesh need not list it, and it is as curved as
    they are. The ends of a curve count one each, and a closed surface gets zeros.

    Args:
        data: One mesh.
        group: The name of one of ``data.groups()``, a mask or node numbers. Only the sides
            whose nodes are all in it count. They may lie inside the domain, as an interface
            does, if the mesh lists them as cells.

    Example:
        >>> flux = boundary_weights(mesh, "outlet") @ mesh.velocity[:, 0]
    """
    cells = split_cells(*stored_cells(data))
    if group is None:
        return node_weights(data.pos, boundary_cells(cells)).to(data.pos.dtype)
    label = f"group {group!r}" if isinstance(group, str) else "group"
    if isinstance(group, str):
        names = [key[6:] for key in data.to_dict() if key.startswith("group_")]
        if group not in names:
            raise ValueError(f"data has no {label}. Its groups are {names}.")
        group = data[f"group_{group}"]
    sides = boundary_cells(cells, as_mask(group, len(data.pos), label).to(data.pos.device))
    if not sides:
        raise ValueError(f"{label} holds all the nodes of no side of the boundary.")
    return node_weights(data.pos, sides).to(data.pos.dtype)


def boundary_cells(cells: Mapping[str, Any], mask: Tensor | None = None) -> dict[str, Tensor]:
    """The sides that belong to one cell of the domain, as blocks of any kinds.

    With a ``mask`` of nodes, those that lie in it, and the inner sides in it that ``cells`` lists.
    """
    blocks = as_blocks(cells)
    chains = {name: index for name, index in blocks.items() if ELEMENTS[name].shape in CHAINS}
    for name, index in linear_cells(chains).items():
        # Strips turn corners with triangles that repeat a node.
        index = index[(index.sort().values.diff() != 0).all(1)]
        blocks[name] = torch.cat([blocks.get(name, index[:0]), index])
    blocks = {name: index for name, index in blocks.items() if name not in chains}
    found: dict[str, list[Tensor]] = {}
    for name, index in domain_cells(blocks).items():
        for kind, sides in _sides(ELEMENTS[name], index):
            found.setdefault(kind, []).append(sides if mask is None else sides[mask[sides].all(1)])
    _collapse(found)
    boundary = {}
    for kind, parts in found.items():
        sides = torch.cat(parts)
        if not len(sides):
            continue
        listed = blocks[kind] if mask is not None and kind in blocks else sides[:0]
        first = first_copies(torch.cat([sides, listed]), ELEMENTS[kind])
        own, named = np.split(first, [len(sides)])
        keep = np.union1d(np.flatnonzero(np.bincount(own) == 1), named[named < len(sides)])
        if len(keep):
            boundary[kind] = sides[keep]
    return boundary


def _sides(element: Element, index: Tensor) -> Iterator[tuple[str, Tensor]]:
    if element.shape == "polygon":
        yield "line", torch.stack([index, index.roll(-1, 1)], dim=2).view(-1, 2)
    elif element.shape == "polyhedron":
        for loops, _ in polyhedron_faces(index):
            yield SIDES.get(loops.size(1), f"polygon{loops.size(1)}"), loops
    else:
        for kind, columns in _facets(element):
            yield kind, index[:, columns]


@cache
def _facets(element: Element) -> list[tuple[str, np.ndarray]]:
    """The kind and the node numbers of each side: the fullest kind whose nodes are all there."""
    facets = []
    for side in _FACETS[element.shape].split():
        corners = CORNERS[element.shape][list(map(int, side))]
        order = element.order if len(side) > 1 else 1
        matches = [
            (name, node_numbers(on_side(corners, element.order, kind.lattice), element.lattice))
            for name, kind in ELEMENTS.items()
            if kind.nodes and (kind.shape, kind.order) == (SIDES[len(side)], order)
        ]
        facets.append(max((m for m in matches if m[1].min() >= 0), key=lambda m: len(m[1])))
    return facets


def _collapse(found: dict[str, list[Tensor]]) -> None:
    """Solvers write a wedge as a hexahedron that repeats nodes. Its sides are what is left."""
    for kind in ("quad", "triangle", "line"):
        if kind in found:
            sides = torch.cat(found[kind])
            new = sides != sides.roll(1, 1)
            count = new.sum(1)
            found[kind] = [sides[count == sides.size(1)]]
            if kind == "quad":
                found.setdefault("triangle", []).append(
                    sides[new & (count == 3)[:, None]].view(-1, 3)
                )
