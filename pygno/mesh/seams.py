"""Where the pieces of a mesh meet without sharing their nodes."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pygno.cells.storage import Cells
from pygno.mesh.cells import (
    cell_dims,
    components,
    first_copy,
    first_nodes,
    in_domain,
    node_means,
    pieces_of,
    renumbered,
    select_cells,
)
from pygno.mesh.sides import owners

# Two nodes are at one place if they are closer than both of these: a fraction of the largest
# coordinate, which rounding explains, and a fraction of the shortest edge at either.
_ROUNDING, _OF_EDGE = 1e-6, 1e-3
# How many differently rounded copies of one node are looked for.
_COPIES = 8


def tolerance(pos: Tensor, nodes: Tensor, size: Tensor) -> Tensor:
    """How far each node may lie from a copy of it, ``[n]``, judged by these flat cells."""
    pos, end = pos.detach().double(), size.cumsum(0)
    following = nodes.roll(-1).index_copy(0, end - 1, nodes[end - size])
    length = (pos[nodes] - pos[following]).norm(dim=1)
    allowed = (_OF_EDGE * length).where(length > 0, torch.inf).repeat(2)
    rounding = pos.new_full([len(pos)], _ROUNDING * float(pos.abs().max()))
    return rounding.scatter_reduce(0, torch.cat([nodes, following]), allowed, "amin")


def coincident(pos: Tensor, nodes: Tensor, size: Tensor) -> Tensor:
    """For each node, the lowest at its place, ``[n]``. Only nodes of these flat cells count."""
    if not len(nodes):
        return torch.arange(len(pos), device=pos.device)
    used = nodes.unique().cpu().numpy()
    points = pos.detach().double().cpu().numpy()[used]
    places, first, place = np.unique(points, axis=0, return_index=True, return_inverse=True)
    allowed = np.full(len(places), np.inf)
    np.minimum.at(allowed, place.ravel(), tolerance(pos, nodes, size).cpu().numpy()[used])
    distance, near = KDTree(places).query(places, _COPIES, distance_upper_bound=allowed.max())
    row, column = np.nonzero(
        distance <= np.minimum(allowed[:, None], allowed.take(near, mode="clip"))
    )
    one = np.concatenate([used, used[first[row]]])
    other = used[first[np.concatenate([place.ravel(), near[row, column]])]]
    return components(len(pos), torch.from_numpy(one), torch.from_numpy(other)).to(pos.device)


def touching_sides(sides: Cells, cells: Cells, pos: Tensor) -> tuple[Tensor, Tensor]:
    """Finds the exposed sides of a mesh that lie on a side of another connected piece.

    Returns:
        For each side, the first of those that it touches and itself, or -1 if it touches none,
        ``[s]``; and for each node the lowest at its place, ``[n]``.
    """
    n, domain = len(pos), select_cells(cells, in_domain(cells))
    none, own = torch.full_like(sides.size, -1), torch.arange(n, device=pos.device)
    # The sides alone settle most meshes, at far less cost than the pieces of the whole domain.
    if len(pieces_of(sides, n)[first_nodes(sides)].unique()) < 2:
        return none, own
    with_edges = sides if cell_dims(sides).any() else domain
    place = coincident(pos, with_edges.nodes, with_edges.size)
    if torch.equal(place, own):
        return none, own
    piece = pieces_of(domain, n)[first_nodes(sides)]
    if (piece == piece[:1]).all():
        return none, own
    first = first_copy(renumbered(sides, place))
    touches = piece != piece[first]
    if touches.any():  # A piece that lies over another, cell upon cell, does not continue it.
        pos = pos.detach().double()
        center = node_means(cells, pos[place])[owners(sides, cells, pos)]
        reach = (center - node_means(sides, pos)).norm(dim=1)
        touches &= (center - center[first]).norm(dim=1) > 1e-6 * reach
    return first.where(first[touches].bincount(minlength=len(first))[first] > 0, -1), place


def matching_nodes(seams: Cells, first: Tensor, place: Tensor) -> Tensor:
    """Pairs of nodes ``[2, p]`` that are copies of each other across sides that match.

    Copies on the two lips of a slit are no pair, though they are at one ``place``.
    """
    key, order = (first.repeat_interleave(seams.size) * len(place) + place[seams.nodes]).sort()
    nodes = seams.nodes[order]
    return torch.stack([nodes[:-1], nodes[1:]])[:, key.diff() == 0]
