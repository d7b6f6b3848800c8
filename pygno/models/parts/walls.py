"""What a model reads of a mesh's walls. Nothing here is learned, so training computes it once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_exporting
from torch_geometric.data import Data

from pygno.mesh import surface
from pygno.mesh.attributes import unit
from pygno.mesh.nearest.scan import SimplexScan
from pygno.mesh.nearest.tree import SimplexTree
from pygno.mesh.walls import mean_normals
from pygno.ops import ranks
from pygno.ops.chunking import chunks_of
from pygno.ops.constants import constant

# The cosines along each axis. The integral of a long wave is nearly linear in a change of shape.
# Those of shorter waves oscillate, and a model takes them for the names of its training cases.
MODES = 4
# They span this range of the compressed coordinates, in which the body fills -0.9 to 0.9.
_SPAN = 1.25
_LONGEST_EDGE = 0.15  # in those coordinates, of a simplex that is integrated whole
_EXPORTED_HALVINGS = 14  # for each dimension of a simplex, in a program whose steps are fixed
_THINNEST = 0.25  # side of the body's box, over its longest
# Where a part of a split mesh holds the walls of the whole, each array in one row.
_WHOLE = "whole_wall_nodes", "whole_wall_corners", "whole_wall_normals"


class Walls(NamedTuple):
    """The boundary of a domain as ``s`` simplices; or the mesh itself, if it is a surface or curve.

    Attributes:
        nodes: The mesh's numbers of the corners, ``[s, k]``.
        corners, normals: Their coordinates and outward normals, ``[s, k, d]``. The normals have
            one length, which is less than 1 only on an open surface.
    """

    nodes: Tensor
    corners: Tensor
    normals: Tensor


class Body(NamedTuple):
    """The box around what matters of a domain: a wing, and not its far field."""

    center: Tensor
    half_size: Tensor

    @classmethod
    def around(cls, box: Sequence[Sequence[float]], like: Tensor) -> "Body":
        """From its lower and upper corner. A flat box is given some thickness."""
        low, high = constant(box, like, torch.float64)
        half = (high - low) / 2
        return cls(low + half, half.clamp(min=_THINNEST * half.max()))

    @property
    def length(self) -> Tensor:
        return self.half_size.max()

    def compressed(self, pos: Tensor) -> Tensor:
        """Coordinates that are nearly linear across the body, and logarithmic far from it."""
        return ((pos - self.center) / self.half_size).asinh()


def walls_of(data: Data) -> Walls | None:
    """None for a cloud. A part of a split mesh holds the walls of the whole."""
    if _WHOLE[0] in data:
        nodes, corners, normals = (data[key][0] for key in _WHOLE)
        return Walls(nodes, corners.double(), normals.double())
    if (found := surface(data)) is None:
        return None
    corners, normals = data.pos.double()[found.simplices], found.normals.double()
    return Walls(found.simplices, corners, normals * outward_factor(corners, normals))


def walls_for_parts(whole: Data) -> dict[str, Tensor]:
    """The attributes by which each part of a mesh knows its walls."""
    walls = walls_of(whole)
    return {} if walls is None else {k: v[None] for k, v in zip(_WHOLE, walls, strict=True)}


def at_corners(x: Tensor, walls: Walls, data: Data) -> Tensor:
    """Values at the nodes, ``[n, c]``, as ``[s, k, c]``. On a split mesh all ranks add theirs."""
    if _WHOLE[0] not in data:
        return x[walls.nodes]
    nodes, corner = walls.nodes.unique(return_inverse=True)
    row = torch.searchsorted(nodes, data.n_id).clamp(max=len(nodes) - 1)
    own = nodes[row] == data.n_id
    return ranks.total(x.new_zeros(len(nodes), x.shape[1]).index_copy(0, row[own], x[own]))[corner]


def wall_offsets(walls: Walls, pos: Tensor, wall_spacing: float) -> Tensor:
    """The distance from the walls and the direction away from them, ``[n, 1 + d]``.

    The direction from the nearest point jumps where two walls are equally near. This one is a
    central difference of the distance over half the distance, which is continuous. Within
    ``wall_spacing`` of a wall it turns into the normal.
    """
    tree, pos = (SimplexScan if is_exporting() else SimplexTree)(walls.corners), pos.double()
    offset, inward = _from_nearest_wall(walls, tree, pos)
    distance = offset.norm(dim=1, keepdim=True)

    (off_wall,) = (distance[:, 0] > 1e-6 * wall_spacing).nonzero(as_tuple=True)
    points, step = pos[off_wall], distance[off_wall] / 2
    axes = torch.eye(pos.shape[1], dtype=pos.dtype, device=pos.device)
    probes = [points + step * sign * axis for axis in axes for sign in (1, -1)]
    # Each search of an exported program is a loop that must be traced.
    runs = [torch.cat(probes)] if is_exporting() else probes
    around = torch.cat([tree.distance(run) for run in runs]).view(len(axes), 2, points.shape[0])
    slope = inward.index_copy(0, off_wall, (around[:, 0] - around[:, 1]).T / (2 * step))
    t = (distance / wall_spacing).clamp(max=1)
    return torch.cat([distance, inward.lerp(slope, t * t * (3 - 2 * t))], 1)


def wall_features(pos: Tensor, offsets: Tensor, body: Body, wall_spacing: float) -> Tensor:
    """The distance on two scales, the direction, and the point of the wall that it is from.

    They are ``[..., 2 + 2 d]`` and of order one, for what :func:`wall_offsets` gave at ``pos``.
    """
    distance, direction = offsets[..., :1], offsets[..., 1:]
    inner = (distance / wall_spacing).log1p() / (body.length / wall_spacing).log1p()
    foot = body.compressed(pos - distance * direction)
    return torch.cat([2 * inner, (distance / body.length).asinh(), direction, foot], -1)


def depth_behind(walls: Walls, pos: Tensor) -> Tensor:
    """How far each point lies outside the domain that the walls enclose, ``[n]``; or zero.

    The side is that of the normals around the nearest point (Bærentzen and Aanæs, 2005).
    """
    corner_normals = _corner_normals(walls)
    simplex, barycentric = SimplexTree(walls.corners).nearest(pos)
    offset = (barycentric[..., None] * (pos[:, None] - walls.corners[simplex])).sum(1)
    is_within_face = barycentric.amin(1)[:, None, None] > 1e-9
    normals = walls.normals[simplex].where(is_within_face, corner_normals[simplex])
    is_behind = (offset * (barycentric[..., None] * normals).sum(1)).sum(1) > 0
    return offset.norm(dim=1) * is_behind


def wall_spectrum(walls: Walls, values: Tensor, body: Body) -> Tensor:
    r"""The integrals :math:`\int \phi_k \, (1, n, f) \, \omega \, dS` over the walls, end to end.

    The :math:`\phi_k` are products of cosines of the compressed coordinates, and :math:`\omega`
    fades far from the body. ``values`` holds :math:`f` at the corners, ``[s, k, c]``. It counts as
    zero on a simplex if it is at one corner, so that a marked patch ends at its own edge.
    """
    dim = walls.corners.shape[2]
    marked = values.double() * (values != 0).all(1, keepdim=True)
    simplices = torch.cat([walls.corners, walls.normals, marked], 2)
    points, weight = _gauss_points(_bisected(simplices, body), dim)
    far = ((points[:, :dim] - body.center) / (2 * body.length)).square().sum(1)
    weight = weight / body.length ** (simplices.shape[1] - 1) * (1 + far) ** (-(dim + 1) / 2)
    integrand = torch.cat([torch.ones_like(far)[:, None], points[:, dim:]], 1) * weight[:, None]
    angles = (body.compressed(points[:, :dim]) / _SPAN + 1) * (math.pi / 2)
    runs = chunks_of([angles, integrand], width=2 * MODES**2)
    return torch.stack([cosines(angle).T @ f for angle, f in runs]).sum(0).flatten()


def _from_nearest_wall(
    walls: Walls, tree: SimplexTree | SimplexScan, pos: Tensor
) -> tuple[Tensor, Tensor]:
    """The vector from the nearest point of the walls, and the inward normal there."""
    simplex, barycentric = tree.nearest(pos)
    offset = (barycentric[..., None] * (pos[:, None] - walls.corners[simplex])).sum(1)
    # Several faces are equally near to a sharp corner, and their numbering must not choose.
    is_corner = barycentric.amax(1)[:, None, None] > 1 - 1e-9
    face_normals = walls.normals[simplex]
    normals = _corner_normals(walls)[simplex].where(is_corner, face_normals)
    inward = -unit((barycentric[..., None] * normals).sum(1))
    return offset, inward * face_normals.norm(dim=2).mean(1, keepdim=True)


def outward_factor(corners: Tensor, normals: Tensor) -> Tensor:
    """The factor that turns a surface away from a point near its centre, whatever its winding.

    It is 1 or -1 if the surface is closed. An open one can be rotated into its own reverse, so a
    sign would jump within some family of shapes. This passes smoothly through zero there.
    """
    area, middle, normal = _measure(corners)[:, None], corners.mean(1), normals.mean(1)
    weight = area / area.sum()
    offset = corners - (weight * middle).sum(0)
    radius = (weight * offset.square().mean(1)).sum().sqrt()
    flux = (weight * normal * (offset.mean(1) / radius + _skew(corners) / 2)).sum()
    openness = (weight * normal).sum(0).square().sum()
    return (2 * flux / (openness + 1e-12)).tanh()


def _corner_normals(walls: Walls) -> Tensor:
    """The mean of the normals of all corners at one place, ``[s, k, d]``."""
    places, place = (
        (walls.corners.detach() * _skew(walls.corners)).sum(2).unique(return_inverse=True)
    )
    return mean_normals(walls.corners, walls.normals, place, places.shape[0])[place]


def _skew(like: Tensor) -> Tensor:
    """A fixed direction that lies in no plane of symmetry."""
    return torch.arange(1, 1 + like.shape[-1]).to(like).sin()


def cosines(angles: Tensor) -> Tensor:
    """All products of one cosine for each axis, ``[n, modes ** d]``."""
    waves = (angles[..., None] * torch.arange(MODES).to(angles)).cos()
    products, *others = waves.unbind(1)
    for along in others:
        products = (products[:, :, None] * along[:, None]).flatten(1)
    return products


def _bisected(simplices: Tensor, body: Body) -> Tensor:
    """Halves the longest edges until all are short beside the waves.

    Each corner holds its coordinates, followed by values that are interpolated with them.
    """
    dim, corners = len(body.center), simplices.shape[1]
    first, second = torch.triu_indices(corners, corners, 1, device=simplices.device)
    done: list[Tensor] = []
    while (
        len(done) < _EXPORTED_HALVINGS * (corners - 1)
        if is_exporting()
        else corners > 1 and len(simplices)
    ):
        u = body.compressed(simplices[..., :dim].detach())
        length, edge = (u[:, first] - u[:, second]).norm(dim=2).max(1)
        is_long = length > _LONGEST_EDGE
        done.append(simplices[~is_long])
        simplices, edge = simplices[is_long], edge[is_long]
        rows, ends = torch.arange(edge.shape[0], device=edge.device), (first[edge], second[edge])
        middle = (simplices[rows, ends[0]] + simplices[rows, ends[1]]) / 2
        simplices = torch.cat([simplices.index_put((rows, end), middle) for end in ends])
    return torch.cat([*done, simplices])


def _gauss_points(simplices: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The values at the points of the symmetric rule of degree two, and the points' weights."""
    k = simplices.shape[1]
    points = simplices.mean(1, keepdim=True).lerp(simplices, (k + 1) ** -0.5)
    return points.flatten(0, 1), (_measure(simplices[..., :dim]) / k).repeat_interleave(k)


def _measure(corners: Tensor) -> Tensor:
    edges = corners[:, 1:] - corners[:, :1]
    gram = torch.linalg.det(edges @ edges.mT)
    return gram.clamp(min=1e-300).sqrt() / math.factorial(edges.shape[1])
