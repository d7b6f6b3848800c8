"""Polyhedra, convex or not, with faces in any orientation: their weights and their tetrahedra."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pygno.cells.storage import face_ends
from pygno.quadrature.cells.isoparametric import rescaled


class FaceEdges(NamedTuple):
    """The edges of all faces of stored polyhedra ``[m, k]``, face by face.

    Attributes:
        start: Where each begins in the flattened block. It ends at the next entry.
        face: The face that it belongs to.
        sign: One or minus one, such that the faces of a cell agree on their orientation.
    """

    start: Tensor
    face: Tensor
    sign: Tensor


def oriented_edges(index: Tensor) -> FaceEdges:
    """Refuses polyhedra whose faces are not one closed surface, since they enclose no volume."""
    nodes = index.cpu().numpy()
    ends = face_ends(nodes).ravel()
    start = np.flatnonzero(~ends)
    face, cell, faces = ends.cumsum()[start], start // nodes.shape[1], ends.sum()
    a, b = nodes.ravel()[start], nodes.ravel()[start + 1]
    key = np.stack([np.minimum(a, b) * (nodes.max() + 1) + np.maximum(a, b), cell])
    order = np.lexsort(key)
    one, other = order[::2], order[1::2]
    if np.array_equal(key[:, one], key[:, other]):
        # Each face is two vertices of a graph, as it is and reversed. Neighbours that agree on
        # their orientation run along their common edge in opposite directions.
        flip = a[one] == a[other]
        rows = np.concatenate([2 * face[one], 2 * face[one] + 1])
        columns = np.concatenate([2 * face[other] + flip, 2 * face[other] + ~flip])
        graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(2 * faces, 2 * faces))
        count, side = connected_components(graph, directed=False)
        if count == 2 * len(nodes):
            sign = np.sign(side[2 * face + 1] - side[2 * face])
            return FaceEdges(*(torch.from_numpy(x).to(index.device) for x in (start, face, sign)))
    raise ValueError(
        "the faces of a polyhedron do not form one closed surface. Each of its edges must belong "
        "to two of its faces, so a node on an edge must be listed in both."
    )


def polyhedron_shares(corners: Tensor, index: Tensor, positive: bool) -> Tensor:
    """Each entry's share of stored polyhedra ``[m, k]`` at ``corners`` ``[m, k, 3]``, ``[m, k]``.

    Each edge spans a signed tetrahedron with the centres of its face and its cell, and a centre
    passes its share to the nodes that it is the mean of. Neighbours split a warped face alike.
    """
    m, k = index.shape
    start, face, sign = oriented_edges(index)
    cell = start // k
    points = (corners - corners[:, :1]).flatten(0, 1)
    a, b = points[start], points[start + 1]
    centre = _mean(a, cell)
    normal = torch.linalg.cross(a - centre, b - centre)
    volume = sign * (normal * (_mean(a, face) - centre)).sum(1) / 6
    total = volume.new_zeros(m).index_add(0, cell, volume)
    volume = volume * total.sign()[cell]

    # A node is listed once for each of its faces, and its first entry collects them.
    key = (index + (index.max() + 1) * torch.arange(m, device=index.device)[:, None]).flatten()
    first = np.unique(key.cpu().numpy(), return_index=True, return_inverse=True)
    entry = torch.from_numpy(first[1][first[2]]).to(index.device)
    share = volume.new_zeros(m * k).index_add(0, entry[start + 1], volume / 4)
    share = share.index_add(
        0, entry[start], (volume + _mean(volume, face) + _mean(volume, cell)) / 4
    )
    if not positive:
        return share.view(m, k)
    # A deep notch can leave a node with less than nothing.
    size = volume.new_zeros(m * k).index_add(0, entry[start], volume.abs())
    notched = (share.view(m, k) < 0).any(1, keepdim=True)
    return torch.where(notched, rescaled(size.view(m, k).T, total.abs()).T, share.view(m, k))


def polyhedron_faces(index: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The faces ``[f, s]`` of each size, oriented alike within a cell, and their cells ``[f]``."""
    start, face, sign = oriented_edges(index)
    size = face.bincount()
    first = size.cumsum(0) - size
    groups = []
    for s in size.unique().tolist():
        edge = first[size == s]
        loops = index.flatten().unfold(0, s, 1)[start[edge]]
        loops = torch.where(sign[edge, None] > 0, loops, loops.flip(1))
        groups.append((loops, start[edge] // index.size(1)))
    return groups


def polyhedron_tetrahedra(index: Tensor, pos: Tensor) -> Tensor:
    """Cones from each cell's lowest node to fans from each face's lowest node, ``[t, 4]``.

    Neighbours cut a common face alike. A cell that this node does not see whole is refused.
    """
    apex, cones, cells = index.amin(1), [], []
    for loops, cell in polyhedron_faces(index):
        s = loops.size(1)
        turn = (loops.argmin(1, keepdim=True) + torch.arange(s, device=index.device)) % s
        loops = loops.gather(1, turn)
        away = loops[:, 0] != apex[cell]
        for j in range(1, s - 1):
            cones.append(torch.cat([apex[cell, None], loops[:, [0, j, j + 1]]], dim=1)[away])
            cells.append(cell[away])
    tetra, cell = torch.cat(cones), torch.cat(cells)
    corners = pos.detach().double()[tetra]
    volume = torch.linalg.det(corners[:, 1:] - corners[:, :1])
    total = volume.new_zeros(len(index)).index_add(0, cell, volume)[cell]
    if (volume * total < -1e-6 * total**2).any():
        raise ValueError(
            "a polyhedron is not convex, so it cannot be cut into tetrahedra between its nodes. "
            "Use cell_centers, or mesh the domain with other cells."
        )
    tetra = torch.where(total[:, None] < 0, tetra[:, [0, 2, 1, 3]], tetra)
    return tetra[volume * total > 1e-12 * total**2]


def _mean(value: Tensor, group: Tensor) -> Tensor:
    """For each row, the mean of the rows in its group."""
    count = group.bincount()
    total = value.new_zeros(len(count), *value.shape[1:]).index_add(0, group, value)
    return (total / count.view(-1, *[1] * (value.dim() - 1)))[group]
