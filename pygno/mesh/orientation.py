"""Which way the simplices of a boundary or surface must face."""

import math

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.storage import Cells
from pygno.mesh.cells import components, select_cells
from pygno.mesh.seams import coincident
from pygno.mesh.sides import area_vectors
from pygno.quadrature.cells.centers import cell_centers


class OneSided(ValueError):
    """A surface that cannot be oriented."""


def outward(simplices: Tensor, owner: Tensor, cells: Cells, pos: Tensor, apart: Tensor) -> Tensor:
    """The signs that turn simplices on the boundary of a solid away from their cells.

    Simplices of different cells need not face the same way across the nodes in the mask ``apart``.
    """
    pos = pos.detach().double()
    is_owner = torch.zeros_like(cells.size, dtype=torch.bool).index_fill(0, owner, True)
    index, size, kind = select_cells(cells, is_owner)
    centers = cell_centers(Data(pos=pos, cell_index=index, cell_size=size, cell_type=kind))[0]
    corners, inside = pos[simplices], centers[is_owner.cumsum(0)[owner] - 1]
    vote = (area_vectors(corners) * (corners.mean(1) - inside)).sum(1)
    # Only a notched cell misleads, and its neighbours outvote it.
    own = (owner[:, None] + 1) * len(pos) + simplices
    return oriented(own.where(apart[simplices], simplices).unique(return_inverse=True)[1], vote)


def facing(simplices: Tensor, pos: Tensor) -> Tensor:
    """The signs that orient a surface in space or a curve in a plane, with or without seams.

    Closed parts face out of what they enclose together, so the wall of a cavity faces into it.
    Open parts face the way that most of their area does.
    """
    pos = pos.detach().double()
    simplices = rim_weld(simplices, pos)[simplices]
    corners = pos[simplices] - pos[simplices].mean((0, 1))
    area = area_vectors(corners)
    sign = oriented(simplices, area.norm(dim=1))

    s, k = simplices.shape
    one, other, _ = neighbors(simplices)
    part = components(s, one // k, other // k)
    is_closed = (torch.cat([one, other]) // k).bincount(minlength=s) == k
    is_closed = part[~is_closed].bincount(minlength=s)[part] == 0
    volume = part.bincount(sign * (area * corners[:, 0]).sum(1), minlength=s)[part]
    sign = torch.where(is_closed & (volume < 0), -sign, sign)
    if is_closed.any():
        closed = is_closed.nonzero().squeeze(1)
        sign[closed] *= 1 - 2 * (_depth(corners[closed], sign[closed], part[closed]) % 2)
    return sign


def rim_weld(simplices: Tensor, pos: Tensor) -> Tensor:
    """For each node, the lowest at its place on the rims of segments or triangles, ``[n]``."""
    s, k = simplices.shape
    one, other, _ = neighbors(simplices)
    rim = simplices[(torch.cat([one, other]) // k).bincount(minlength=s) < k]
    return coincident(pos, rim.flatten(), torch.full_like(rim[:, 0], k))


def neighbors(simplices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs of simplices that alone share an edge of triangles or an end of segments.

    Returns:
        Where the edge starts, or the end lies, in the flattened ``simplices``, for the one and for
        the other; and whether the two face opposite ways.
    """
    (s, k), nodes = simplices.shape, simplices.cpu().numpy()
    if k == 3:
        start, end = nodes.ravel(), np.roll(nodes, -1, axis=1).ravel()
        key = np.minimum(start, end) * (nodes.max() + 1) + np.maximum(start, end)
        sense = start < end
    else:
        key, sense = nodes.ravel(), np.arange(s * k) % 2 == 0
    order = key.argsort()
    same = np.pad(np.diff(key[order]) == 0, 1)
    first = np.flatnonzero(same[1:-1] & ~same[:-2] & ~same[2:])
    pair = order[first], order[first + 1]
    one, other = (torch.from_numpy(rows).to(simplices.device) for rows in pair)
    return one, other, torch.from_numpy(sense[pair[0]] == sense[pair[1]]).to(simplices.device)


def oriented(simplices: Tensor, vote: Tensor) -> Tensor:
    """Signs that make neighbours face the same way, with ``sign * vote`` positive on the whole.

    Each simplex is two vertices of a graph, as it is and reversed, and each connected piece of the
    surface is two components of that graph. The one with the greater vote wins.
    """
    s, k = simplices.shape
    one, other, flip = neighbors(simplices)
    rows = torch.cat([one // k, one // k + s])
    side = components(2 * s, rows, torch.cat([other // k + s * flip, other // k + s * ~flip]))
    if (side[:s] == side[s:]).any():
        raise OneSided("the surface has only one side, as a Möbius strip has, so no normals.")
    score = side.bincount(torch.cat([vote, -vote]).detach().double())
    # A tie rounds either way on either side, so it is their difference that decides.
    lead = score[side[:s]] - score[side[s:]]
    return torch.where((lead > 0) | ((lead == 0) & (side[:s] < side[s:])), 1, -1)


def _depth(corners: Tensor, sign: Tensor, part: Tensor) -> Tensor:
    """For each simplex of closed parts that face outward, how many others enclose its part."""
    _, part, count = part.unique(return_inverse=True, return_counts=True)
    members = part.argsort(stable=True).split(count.tolist())
    low = torch.stack([corners[rows].amin((0, 1)) for rows in members])
    high = torch.stack([corners[rows].amax((0, 1)) for rows in members])
    depth = torch.zeros_like(count)
    for outer, rows in enumerate(members):
        for inner in ((low > low[outer]) & (high < high[outer])).all(1).nonzero().flatten():
            # Bodies that merely overlap are no cavity, so the farthest nodes all ways must be in.
            nodes = corners[members[inner]].flatten(0, 1)
            probes = nodes[torch.cat([nodes.argmin(0), nodes.argmax(0)])]
            depth[inner] += all(_winding(corners[rows] - x, sign[rows]) > 0.75 for x in probes)
    return depth[part]


def _winding(corners: Tensor, sign: Tensor) -> float:
    """How often simplices wrap around zero: their angle, or solid angle, over the full one."""
    length = corners.norm(dim=2)
    dots = (corners * corners.roll(-1, 1)).sum(2)
    if corners.size(1) == 2:
        adjacent = dots[:, 0]
    else:  # Van Oosterom and Strackee's formula gives half the solid angle.
        adjacent = length.prod(1) + (dots * length.roll(1, 1)).sum(1)
    opposite = (area_vectors(corners) * corners[:, 0]).sum(1)
    return float((sign * torch.atan2(opposite, adjacent)).sum()) / (2 * math.pi)
