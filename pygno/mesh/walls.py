"""The walls of a domain, or a surface itself, as simplices that face outward."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh.attributes import pos_of, unit
from pygno.mesh.boundary import Boundary
from pygno.mesh.cells import cells_of, components, dim_of, first_copy, in_domain, select_cells
from pygno.mesh.orientation import OneSided, facing, neighbors, rim_weld
from pygno.mesh.sides import area_vectors, simplices_of

# Faces that meet at a greater angle form an edge, across which normals are not averaged. It lies
# between the angles of the regular polygons, so rounding decides for none of them.
FEATURE_ANGLE = math.radians(42)


class Surface(NamedTuple):
    """Segments or triangles, wound so that they face the way of their normals.

    Attributes:
        simplices: Their nodes, ``[s, k]``.
        normals: Unit normals at their corners, ``[s, k, d]``. They are averaged where faces meet
            at less than 42°, so a curved wall is smooth and an edge stays sharp. A curve in
            space has no one normal, and gets zeros.
    """

    simplices: Tensor
    normals: Tensor


def surface(data: Data) -> Surface | None:
    """The walls of a domain, or a surface or curve itself; and ``None`` for a cloud.

    Walls face out of the domain, and the seams between its pieces are not among them. A closed
    surface faces outward however it is wound, and an open one the way that most of it does.
    Curved faces are cut into flat simplices between their nodes.

    Args:
        data: One mesh.
    """
    if not (dim := dim_of(data)):
        return None
    pos = pos_of(data).double()
    if dim + 1 < pos.size(1) or pos.size(1) > 3:
        cut = domain_simplices(data) if dim < 3 else simplices_of(Boundary(data).walls.cells, pos)
        simplices = cut[0]
        return Surface(simplices, data.pos.new_zeros(*simplices.shape, pos.size(1)))
    if dim == pos.size(1):
        boundary = Boundary(data)
        simplices, sign = wall_simplices(boundary)
        joined = boundary.weld[simplices]
    else:
        simplices = domain_simplices(data)[0]
        joined = rim_weld(simplices, pos)[simplices]
        try:
            sign = facing(simplices, pos)
        except OneSided:  # Each face is left as it is wound.
            sign = torch.ones_like(simplices[:, 0])
    normal = sign[:, None] * unit(area_vectors(pos[simplices]))
    simplices, joined = (s.where(sign[:, None] > 0, s.flip(1)) for s in (simplices, joined))
    has_size = normal.any(1)
    simplices, joined, normal = simplices[has_size], joined[has_size], normal[has_size]
    fan = _smooth_fans(joined, normal)
    normals = mean_normals(pos[simplices], normal, fan, fan.numel())[fan]
    return Surface(simplices, normals.to(data.pos.dtype))


def wall_simplices(boundary: Boundary) -> tuple[Tensor, Tensor]:
    """The simplices of all walls of a solid, and the signs that turn them outward."""
    walls = boundary.named(None)
    simplices, _, sign = boundary.outward(walls, boundary.owners(walls))
    return simplices, sign


def domain_simplices(data: Data) -> tuple[Tensor, Tensor]:
    """The simplices of a surface or curve, and the cell of each. A repeated cell counts once."""
    cells = cells_of(data)
    rows = torch.arange(len(cells.size), device=cells.size.device)
    counts = in_domain(cells) & (first_copy(cells) == rows)
    simplices, cell = simplices_of(select_cells(cells, counts), data.pos)
    return simplices, rows[counts][cell]


def mean_normals(corners: Tensor, normal: Tensor, label: Tensor, count: int) -> Tensor:
    """For each of ``count`` labels, the unit mean of the normals at the corners that have it.

    Triangles count by their angle there, so it does not matter how a face is cut into them.

    Args:
        corners: The corners of the simplices, ``[s, k, d]``.
        normal: The normal of each simplex, ``[s, d]``, or at each corner.
        label: The label of each corner, ``[s, k]``.
        count: The number of labels.
    """
    angle = torch.ones_like(corners[..., 0])
    if corners.size(1) == 3:
        u, v = corners.roll(1, 1) - corners, corners.roll(-1, 1) - corners
        angle = torch.atan2(torch.linalg.cross(u, v).norm(dim=2), (u * v).sum(2))
    terms = (angle[..., None] * (normal if normal.dim() == 3 else normal[:, None])).flatten(0, 1)
    return unit(terms.new_zeros(count, terms.size(1)).index_add(0, label.flatten(), terms))


def _smooth_fans(simplices: Tensor, normal: Tensor) -> Tensor:
    """Labels ``[s, k]``, equal for the corners at a node that no sharp edge separates."""
    s, k = simplices.shape
    one, other, opposed = neighbors(simplices)
    cosine = (normal[one // k] * normal[other // k]).sum(1)
    is_smooth = ~opposed & (cosine > math.cos(FEATURE_ANGLE))
    one, other = one[is_smooth], other[is_smooth]
    if k == 3:  # Neighbours run along their edge in opposite directions.
        one_end, other_end = (start - start % 3 + (start + 1) % 3 for start in (one, other))
        one, other = torch.cat([one, one_end]), torch.cat([other_end, other])
    return components(s * k, one, other).view(s, k)
