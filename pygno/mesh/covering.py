"""Sides that other sides cover without matching them, as at hanging nodes."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pygno.cells.storage import Cells, blocks
from pygno.mesh.attributes import unit
from pygno.mesh.cells import (
    cell_dims,
    components,
    in_domain,
    node_means,
    pieces_of,
    select_cells,
)
from pygno.mesh.nearest.tree import SimplexTree, nearest_point
from pygno.mesh.orientation import OneSided, oriented
from pygno.mesh.seams import tolerance
from pygno.mesh.sides import area_vectors, owners, simplices_of

# Each edge of a simplex is cut into this many parts, and each of the small simplices is probed.
_PARTS = 4
# However coarse the rounding, it explains no more than this fraction of a cell.
_OF_CELL = 0.25
# A gap of up to this many tolerances beside a contact shows that the contact is a cusp's tip.
_OPENING = 10
# Directions count as one above this cosine.
_PARALLEL = 0.85


class Covering(NamedTuple):
    """How some sides lie on each other.

    Attributes:
        is_covered: Which are covered all over, and belong to no slit or cusp, ``[s]``.
        pairs: Sides that lie on each other, at least in part, ``[2, p]``.
        copies: Nodes of those that are at one place, ``[2, c]``.
        pair_of_copy: The column of ``pairs`` in which each was found, ``[c]``.
    """

    is_covered: Tensor
    pairs: Tensor
    copies: Tensor
    pair_of_copy: Tensor


class _Facets(NamedTuple):
    """The flat simplices of sides.

    Attributes:
        edges: The lengths of their edges.
        side: The side that each lies in.
        normal: The direction of that side, out of its cell.
        rounding: How far rounding may have moved the side from one that it lay on.
        thickness: The thickness of its cell, along the normal.
        warp: How far a curved or twisted side may be from its simplices.
    """

    nodes: Tensor
    corners: Tensor
    edges: Tensor
    side: Tensor
    normal: Tensor
    rounding: Tensor
    thickness: Tensor
    warp: Tensor

    def tolerance(self, one: Tensor, other: Tensor) -> Tensor:
        """The widest gap between two simplices that counts as none."""
        thickness = self.thickness[one].minimum(self.thickness[other])
        return self.rounding[one].maximum(self.rounding[other]).minimum(_OF_CELL * thickness)


def covering(sides: Cells, cells: Cells, pos: Tensor) -> Covering:
    """Finds the exposed sides of a mesh on which others lie that face the opposite way.

    Two such sides are the lips of a slit if one connected piece has a node of its own for each
    at one place, and those of a cusp if a gap opens between them. Lips do not count as covered.
    """
    empty = sides.size.new_empty(2, 0)
    nothing = Covering(torch.zeros_like(sides.size, dtype=torch.bool), empty, empty, empty[0])
    if pos.size(1) > 3 or not cell_dims(sides).any():
        return nothing
    facets = _facets(sides, cells, pos)
    one, points = _probe_points(facets)
    if not len(one):
        return nothing

    other, offset = _opposite(facets, one, points)
    gap, allowed = offset.norm(dim=1), facets.tolerance(one, other)
    warp = facets.warp[one] + facets.warp[other]
    is_close = gap <= allowed + warp
    pairs, copies, pair = _copies(facets, one[is_close], other[is_close])
    touches = gap <= allowed + _pinned_warp(facets, sides, pairs, copies, pair)[facets.side[one]]
    is_covered = _any(facets.side[one], sides) & ~_any(facets.side[one[~touches]], sides)

    widest = (_OPENING * allowed).minimum(_OF_CELL * facets.edges.amax(1)[one])
    is_ahead = (offset * facets.normal[one]).sum(1) > _PARALLEL * gap
    opening = facets.side[one[~touches & is_ahead & (gap <= widest)]]
    pairs, copies, pair = _copies(facets, one[touches], other[touches])
    is_split = copies[0] != copies[1]
    if is_split.any():
        piece = pieces_of(select_cells(cells, in_domain(cells)), len(pos))
        is_split &= piece[copies[0]] == piece[copies[1]]
    slit = components(len(sides.size), *facets.side[pairs])
    is_covered &= ~torch.isin(slit, slit[facets.side[pairs[0, pair[is_split]]]])
    if len(opening):
        links = torch.cat([pairs, _continuing(facets, pairs.unique(), copies[:, ~is_split])], 1)
        cusp = components(len(sides.size), *facets.side[links])
        is_covered &= ~torch.isin(cusp, cusp[opening])
    return Covering(is_covered, facets.side[pairs], copies, pair)


def _facets(sides: Cells, cells: Cells, pos: Tensor) -> _Facets:
    owner = owners(sides, cells, pos)
    behind, owner = select_cells(cells, _any(owner, cells)), owner.unique(return_inverse=True)[1]
    nodes, side = simplices_of(sides, pos)
    corners, middle = pos[nodes], node_means(sides, pos)
    outward = _outward(nodes, corners, node_means(behind, pos)[owner[side]])
    normal = unit(torch.zeros_like(middle).index_add(0, side, outward))

    thickness = torch.zeros_like(middle[:, 0])
    for _, rows, index in blocks(behind):
        mine = torch.isin(owner, rows)
        height = pos[index[torch.searchsorted(rows, owner[mine])]] @ normal[mine, :, None]
        thickness[mine] = height.amax((1, 2)) - height.amin((1, 2))
    height = ((corners - middle[side, None]) * normal[side, None]).sum(2).abs().amax(1)
    warp = torch.zeros_like(thickness).scatter_reduce(0, side, 2 * height, "amax")

    rounding = tolerance(pos, sides.nodes, sides.size)[nodes].amin(1)
    # The search for the nearest point loses up to half its digits on a sliver.
    edges = (corners - corners.roll(1, 1)).norm(dim=2)
    rounding = rounding.maximum(1e-8 * edges.amax(1))
    # The values tell, and not the dtype, since a cast to float64 does not undo the rounding.
    if torch.equal(corners.float().double(), corners):
        rounding = rounding.maximum(
            2 * torch.finfo(torch.float32).eps * corners.norm(dim=2).amax(1)
        )
    return _Facets(nodes, corners, edges, side, normal[side], rounding, thickness[side], warp[side])


def _outward(nodes: Tensor, corners: Tensor, inside: Tensor) -> Tensor:
    """Normals that point out of the cells. At the rim of a surface they lie in the surface."""
    away = corners.mean(1) - inside
    if corners.size(1) < corners.size(2):
        along = unit(corners[:, 1] - corners[:, 0])
        return away - (away * along).sum(1, keepdim=True) * along
    area = area_vectors(corners)
    vote = (area * away).sum(1)
    try:
        return area * oriented(nodes, vote)[:, None]
    except OneSided:  # Tangled cells have walls too.
        return area * vote.sign()[:, None]


def _probe_points(facets: _Facets) -> tuple[Tensor, Tensor]:
    """Simplices and points on them, for the sides that have another close to the middle of one."""
    one, middle = torch.arange(len(facets.side), device=facets.side.device), facets.corners.mean(1)
    other, offset = _opposite(facets, one, middle)
    allowed = facets.tolerance(one, other)
    is_near = offset.norm(dim=1) <= _OPENING * allowed + facets.warp + facets.warp[other]

    # A simplex whose corners are all on one other lies within it, so one point is enough.
    (rows,) = torch.where(is_near)
    for corner in facets.corners.unbind(1):
        across = facets.corners[other[rows]] - corner[rows, None]
        barycentric = nearest_point(torch.zeros_like(corner[rows]), across)
        rows = rows[(barycentric[..., None] * across).sum(1).norm(dim=1) <= allowed[rows]]
    rest = one[torch.isin(facets.side, facets.side[is_near]).index_fill(0, rows, False)]
    probes = _probes(facets.nodes.size(1)).to(middle)
    points = torch.cat([middle[rows], (probes @ facets.corners[rest]).flatten(0, 1)])
    return torch.cat([rows, rest.repeat_interleave(len(probes))]), points


def _probes(k: int) -> Tensor:
    """Barycentric coordinates ``[p, k]``, evenly spread over the inside of a simplex."""
    lattice = torch.cartesian_prod(*[torch.arange(_PARTS, dtype=torch.float64)] * k)
    missing = _PARTS - lattice.sum(1, keepdim=True)
    return ((lattice + missing / k) / _PARTS)[(missing[:, 0] > 0) & (missing[:, 0] < k)]


def _opposite(facets: _Facets, one: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """For points on simplices, the nearest simplex that faces the other way, and the way to it.

    The way is infinite if there is none. Points are grouped by their normals, and each group
    searches only what faces it, so that no point finds the simplex that it is on.
    """
    other, offset, normal = one.clone(), torch.full_like(points, torch.inf), facets.normal[one]

    def search(rows: Tensor, direction: Tensor, cosine: float) -> None:
        (among,) = torch.where(facets.normal @ direction < -cosine)
        if len(rows) and len(among):
            simplex, barycentric = SimplexTree(facets.corners[among]).nearest(points[rows])
            other[rows] = among[simplex]
            corners = facets.corners[among[simplex]] - points[rows, None]
            offset[rows] = (barycentric[..., None] * corners).sum(1)

    # A normal has at least 0.57 along its main axis. The rest is a margin for warped sides.
    axes = torch.eye(points.size(1)).to(points)
    axes = torch.cat([axes, -axes])
    main = (normal @ axes.T).argmax(1)
    for number, axis in enumerate(axes):
        search(torch.where(main == number)[0], axis, 0.3)

    # A side at an angle may be nearer than the simplices of the warped side that a point is on.
    is_askew = (normal * facets.normal[other]).sum(1) > -_PARALLEL
    (rows,) = torch.where(is_askew & (offset.norm(dim=1) < 2 * facets.warp.max()))
    directions, group = (4 * normal[rows]).round().unique(dim=0, return_inverse=True)
    for number, direction in enumerate(unit(directions)):
        search(rows[group == number], direction, _PARALLEL)
    return other, offset


def _copies(facets: _Facets, one: Tensor, other: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct pairs of simplices, their nodes that are at one place, and the pair of each."""
    s = len(facets.side)
    key = (one.minimum(other) * s + one.maximum(other)).unique()
    # A point near an edge may have found a side that leaves that edge at an angle.
    key = key[(facets.normal[key // s] * facets.normal[key % s]).sum(1) < -_PARALLEL]
    one, other = key // s, key % s
    edge = facets.edges[one].minimum(facets.edges[other]).amin(1)
    allowed = facets.tolerance(one, other).minimum(_OF_CELL * edge)
    distance = (facets.corners[one, :, None] - facets.corners[other, None]).norm(dim=3)
    pair, i, j = torch.where(distance <= allowed[:, None, None])
    copies = torch.stack([facets.nodes[one[pair], i], facets.nodes[other[pair], j]])
    return torch.stack([one, other]), copies, pair


def _continuing(facets: _Facets, rows: Tensor, joints: Tensor) -> Tensor:
    """Pairs ``[2, p]`` among some simplices that continue each other across a node.

    The mesh holds together at the nodes ``joints``, so a cusp does not go on beyond them.
    """
    nodes, shape = facets.nodes[rows], (len(rows), int(facets.nodes.max()) + 1)
    row, corner = torch.where(~torch.isin(nodes, joints))
    ends = row.cpu().numpy(), nodes[row, corner].cpu().numpy()
    incidence = csr_array((np.ones(len(row)), ends), shape)
    pairs = rows[torch.from_numpy(np.stack((incidence @ incidence.T).nonzero())).to(rows)]
    return pairs[:, facets.normal[pairs].prod(0).sum(1) > _PARALLEL]


def _pinned_warp(
    facets: _Facets, sides: Cells, pairs: Tensor, copies: Tensor, pair: Tensor
) -> Tensor:
    """How wide a gap at each side the warp of the sides explains, ``[s]``.

    It explains none unless one of two sides has all its nodes on those across from it, since a
    real gap may be narrower than the warp.
    """
    n, own = int(sides.nodes.max()) + 1, torch.repeat_interleave(sides.size)
    is_met = torch.isin(own * n + sides.nodes, facets.side[pairs[:, pair]] * n + copies)
    is_pinned = ~_any(own[~is_met], sides)
    pairs = pairs[:, is_pinned[facets.side[pairs]].any(0)]
    warp = facets.warp[pairs].sum(0).repeat(2)
    none = warp.new_zeros(len(sides.size))
    return none.scatter_reduce(0, facets.side[pairs].flatten(), warp, "amax")


def _any(rows: Tensor, cells: Cells) -> Tensor:
    """Which of the cells are among ``rows``."""
    return torch.zeros_like(cells.size, dtype=torch.bool).index_fill(0, rows, True)
