"""Surfaces and boundaries as simplices that agree on which way they face."""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import Cells, split_cells
from pygno.quadrature.boundary import boundary_cells
from pygno.quadrature.centers import cell_centers
from pygno.quadrature.inputs import as_cells
from pygno.quadrature.linear import linear_cells, surface_triangles
from pygno.transforms.mesh import cells_of, in_domain, nodes_in

Blocks = Mapping[str, Tensor]


def boundary_of(data: Data, group: str | None = None) -> Blocks:
    """The sides of the boundary, or those of them in a group. There is at least one."""
    mask = None if group is None else nodes_in(data, group)
    sides = boundary_cells(split_cells(*cells_of(data)), mask)
    if not sides and group is None:
        raise ValueError("data is a closed curve or surface, so it has no boundary.")
    if not sides:
        raise ValueError(f"group {group!r} holds all the nodes of no side of the boundary.")
    return sides


def simplices_of(sides: Blocks, pos: Tensor) -> tuple[Tensor, Tensor]:
    """Cells as points, segments or triangles ``[s, k]``, and the cell that each lies in."""
    pieces, counts = [], []
    for name, index in sides.items():
        if ELEMENTS[name].dim == 2:
            pieces.append(surface_triangles({name: index}, pos))
        else:
            pieces.extend(linear_cells({name: index}).values())
        counts.append(index.new_full([len(index)], len(pieces[-1]) // len(index)))
    simplices, cell = torch.cat(pieces), torch.repeat_interleave(torch.cat(counts))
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


def owners(sides: Blocks, cells: Cells, n: int) -> Tensor:
    """For each side, the first cell of the domain that has all its nodes."""
    domain = _incidence(cells, n).multiply(in_domain(cells).cpu().numpy()[:, None])
    shared = _incidence(as_cells(sides.items()), n) @ csr_array(domain.T)
    shared.sort_indices()
    row = np.repeat(np.arange(shared.shape[0]), np.diff(shared.indptr))
    best = np.lexsort((-shared.data, row))[shared.indptr[:-1]]
    return torch.from_numpy(shared.indices[best]).to(cells.size)


def outward(data: Data, simplices: Tensor, owner: Tensor) -> Tensor:
    """The signs that turn simplices on the boundary of a solid away from their cells."""
    corners = data.pos.double()[simplices]
    inside = cell_centers(copy.copy(data).update({"pos": data.pos.double()}))[0][owner]
    return oriented(simplices, (area_vectors(corners) * (corners.mean(1) - inside)).sum(1))


def oriented(simplices: Tensor, vote: Tensor) -> Tensor:
    """Signs that make neighbours face the same way, with ``sign * vote`` positive on the whole.

    Each simplex is two vertices of a graph, as it is and reversed, and each connected piece of the
    surface is two components of that graph. The one with the greater vote wins.
    """
    (s, k), nodes, votes = simplices.shape, simplices.cpu().numpy(), vote.detach().cpu().numpy()
    if k == 3:
        start, end = nodes.ravel(), np.roll(nodes, -1, axis=1).ravel()
        key, sense = (
            np.minimum(start, end) * (nodes.max() + 1) + np.maximum(start, end),
            start < end,
        )
    else:
        key, sense = nodes.ravel(), np.arange(s * k) % 2 == 0
    order = key.argsort()
    _, first, count = np.unique(key[order], return_index=True, return_counts=True)
    one, other = order[first[count == 2]], order[first[count == 2] + 1]
    flip = sense[one] == sense[other]
    rows = np.concatenate([one // k, one // k + s])
    columns = np.concatenate([other // k + s * flip, other // k + s * ~flip])
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(2 * s, 2 * s))
    side = connected_components(graph, directed=False)[1]
    if (side[:s] == side[s:]).any():
        raise ValueError("the surface has only one side, as a Möbius strip has, so no normals.")
    score = np.bincount(side, np.concatenate([votes, -votes]))[side[:s]]
    wins = (score > 0) | ((score == 0) & (side[:s] < side[s:]))
    return torch.from_numpy(np.where(wins, 1, -1)).to(simplices.device)


def _incidence(cells: Cells, n: int) -> csr_array:
    """``[m, n]``, with a one where a cell has a node."""
    rows, columns = torch.repeat_interleave(cells.size).cpu().numpy(), cells.nodes.cpu().numpy()
    matrix = csr_array((np.ones(len(rows), np.int32), (rows, columns)), (len(cells.size), n))
    return matrix.minimum(1)
