"""The sides of cells: which belong to one cell only, whose they are, and their simplices."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pygno.cells.elements import ELEMENTS, Element
from pygno.cells.lattices import CORNERS, SIDES, node_numbers, on_side
from pygno.cells.storage import Cells, blocks, split_cells
from pygno.mesh.cells import cell_dims, in_domain, node_means, per_cell, select_cells, used_nodes
from pygno.quadrature.cells.linear import CHAINS, as_blocks, linear_cells, surface_triangles
from pygno.quadrature.cells.polyhedra import polyhedron_faces
from pygno.quadrature.cells.weights import domain_cells, first_copies
from pygno.quadrature.inputs import as_cells

# Cells whose sides are hashed in one pass, so that their salt stays in the cache.
_CHUNK = 1 << 13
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


def boundary_cells(cells: Mapping[str, Any], mask: Tensor | None = None) -> dict[str, Tensor]:
    """The sides that belong to one cell of the domain, as blocks of any kinds.

    With a ``mask`` of nodes, those that lie in it, and the inner sides in it that ``cells`` lists.
    """
    given = as_blocks(cells)
    chains = {name: index for name, index in given.items() if ELEMENTS[name].shape in CHAINS}
    for name, index in linear_cells(chains).items():
        # Strips turn corners with triangles that repeat a node.
        index = index[(index.sort().values.diff() != 0).all(1)]
        given[name] = torch.cat([given.get(name, index[:0]), index])
    given = {name: index for name, index in given.items() if name not in chains}
    found: dict[str, list[Tensor]] = {}
    domain = domain_cells(given)
    for kind, sides in _unpaired(domain) if mask is None else _in_mask(domain, mask):
        found.setdefault(kind, []).append(sides)
    _collapse(found)
    boundary = {}
    for kind, parts in found.items():
        sides = torch.cat(parts)
        if not len(sides):
            continue
        listed = given[kind] if mask is not None and kind in given else sides[:0]
        first = first_copies(torch.cat([sides, listed]), ELEMENTS[kind])
        own, named = np.split(first, [len(sides)])
        keep = np.union1d(np.flatnonzero(np.bincount(own) == 1), named[named < len(sides)])
        if len(keep):
            boundary[kind] = sides[keep]
    return boundary


def exposed_sides(cells: Cells, mask: Tensor | None = None) -> Cells:
    """:func:`boundary_cells` for flat cells."""
    found = as_cells(boundary_cells(split_cells(*cells), mask).items())
    return Cells(*(part.to(cells.nodes.device) for part in found))


def simplices_of(cells: Cells, pos: Tensor) -> tuple[Tensor, Tensor]:
    """Cells as points, segments or triangles ``[s, k]``, and the cell that each lies in."""
    pieces, parents = [], []
    for name, rows, index in blocks(cells):
        if ELEMENTS[name].dim == 2:
            pieces.append(surface_triangles({name: index}, pos))
        else:
            pieces.extend(linear_cells({name: index}).values())
        parents.append(rows.repeat_interleave(len(pieces[-1]) // len(index)))
    simplices, cell = torch.cat(pieces), torch.cat(parents)
    proper = (simplices.sort().values.diff() != 0).all(1)
    return simplices[proper], cell[proper]


def area_vectors(corners: Tensor) -> Tensor:
    """Normals of simplices ``[s, d, d]``, in proportion to their size. A segment's points right."""
    match (corners[:, 1:] - corners[:, :1]).unbind(1):
        case [u, v]:
            return torch.linalg.cross(u, v)
        case [u]:
            return torch.stack([u[:, 1], -u[:, 0]], dim=1)
    return torch.ones_like(corners[:, 0])


def side_normals(sides: Cells, pos: Tensor) -> Tensor:
    """The sum of the area vectors of each side's simplices, ``[s, d]``."""
    simplices, side = simplices_of(sides, pos)
    total = pos.new_zeros(len(sides.size), pos.size(1))
    return total.index_add(0, side, area_vectors(pos[simplices]))


def owners(sides: Cells, cells: Cells, pos: Tensor) -> Tensor:
    """For each side, the cell of the domain that has the most of its nodes, or -1 if none has any.

    Of the two cells at an inner side, it is the one that the side faces away from.
    """
    n, pos = len(pos), pos.detach().double()
    is_near = in_domain(cells) & per_cell(cells, used_nodes(sides, n), torch.any)
    near = select_cells(cells, is_near)
    shared = (_incidence(sides, n) @ _incidence(near, n).T).tocoo()
    side, cell, count = (
        torch.from_numpy(a).to(near.size) for a in (*shared.nonzero(), shared.data)
    )
    is_best = count == torch.zeros_like(sides.size).scatter_reduce(0, side, count, "amax")[side]
    side, cell = side[is_best], cell[is_best]
    if len(side) > len(side.unique()) and cell_dims(near).max() == pos.size(1):
        offset = node_means(sides, pos)[side] - node_means(near, pos)[cell]
        is_behind = (side_normals(sides, pos)[side] * offset).sum(1) > 0
        kept = is_behind | (side[is_behind].bincount(minlength=len(sides.size)) == 0)[side]
        side, cell = side[kept], cell[kept]
    rows = is_near.nonzero().squeeze(1)[cell]
    return torch.full_like(sides.size, -1).scatter_reduce(0, side, rows, "amin", include_self=False)


def mirrored(sides: Cells, chosen: Tensor) -> Cells:
    """Lines or faces of any order, with those under a mask facing the other way."""
    nodes, start = sides.nodes.clone(), sides.size.cumsum(0) - sides.size
    for name, rows, index in blocks(sides):
        element, index = ELEMENTS[name], index[chosen[rows]]
        if element.is_free or element.dim == 0:
            index = index.flip(1)
        else:
            lattice = element.lattice
            image = element.order - lattice if element.dim == 1 else lattice[:, ::-1]
            index = index[:, node_numbers(image, lattice)]
        columns = torch.arange(index.size(1), device=index.device)
        stored = index if element.to_vtk is None else index[:, element.to_vtk]
        nodes[start[rows[chosen[rows]], None] + columns] = stored
    return sides._replace(nodes=nodes)


def _in_mask(domain: Mapping[str, Tensor], mask: Tensor) -> Iterator[tuple[str, Tensor]]:
    for name, index in domain.items():
        for kind, sides in all_sides(ELEMENTS[name], index):
            yield kind, sides[mask[sides].all(1)]


def _unpaired(domain: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """The sides whose nodes no other has, told by a 64-bit hash so that all are never held."""
    if not domain:
        return
    n = max(int(index.max()) for index in domain.values()) + 1
    salt = np.random.default_rng(0).integers(1 << 64, size=n, dtype=np.uint64)

    hashed = [part for name, index in domain.items() for part in _hashed(name, index, salt)]
    ordered = np.concatenate([key for *_, key in hashed])
    ordered.sort()
    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
    single = ordered[is_new[:-1] & is_new[1:]]
    # A table of the hashes' low bits rules out most sides faster than a search would.
    low_bits = np.uint64((1 << (32 * len(single)).bit_length()) - 1)
    may_be_single = np.zeros(int(low_bits) + 1, bool)
    may_be_single[single & low_bits] = True
    for kind, index, columns, key in hashed:
        rows = np.flatnonzero(may_be_single.take((key & low_bits).view(np.int64)))
        found = single.take(single.searchsorted(key[rows]), mode="clip")
        yield kind, index[torch.from_numpy(rows[found == key[rows]])][:, columns]


def _hashed(
    name: str, index: Tensor, salt: np.ndarray
) -> Iterator[tuple[str, Tensor, np.ndarray, np.ndarray]]:
    """Kinds of sides, the rows and columns that hold their nodes, and the sums of their salt."""
    if ELEMENTS[name].is_free:
        for kind, sides in all_sides(ELEMENTS[name], index):
            yield kind, sides, np.arange(sides.size(1)), salt[sides.cpu().numpy()].sum(1)
        return
    facets, nodes = _facets(ELEMENTS[name]), index.cpu().numpy()
    keys = np.zeros((len(facets), len(nodes)), np.uint64)
    for start in range(0, len(nodes), _CHUNK):
        salted = salt.take(nodes[start : start + _CHUNK].T)
        for key, (_, columns) in zip(keys, facets, strict=True):
            key[start : start + _CHUNK] = salted[columns].sum(0)
    for key, (kind, columns) in zip(keys, facets, strict=True):
        yield kind, index, columns, key


def _incidence(cells: Cells, n: int) -> csr_array:
    """``[m, n]``, with a one where a cell has a node."""
    rows, columns = torch.repeat_interleave(cells.size).cpu().numpy(), cells.nodes.cpu().numpy()
    matrix = csr_array((np.ones(len(rows), np.int32), (rows, columns)), (len(cells.size), n))
    return matrix.minimum(1)


def all_sides(element: Element, index: Tensor) -> Iterator[tuple[str, Tensor]]:
    """The kind and the nodes of every side of a block of cells, shared or not."""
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
