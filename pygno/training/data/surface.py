"""A case that is given as a surface alone, such as the STL file of a wing."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh import surface
from pygno.mesh.cells import cells_of, components, in_domain, keep_cells, per_cell, select_cells
from pygno.mesh.orientation import rim_weld
from pygno.mesh.sides import area_vectors
from pygno.models.parts.walls import Walls
from pygno.training.data.case import NODE_NUMBER, Case
from pygno.training.data.schema import Schema

_SPANS = 0.25  # of the surroundings' size: a surface that comes so near their box includes them
_CRACK = 3e-3  # of a body's area: it counts as closed if less is missing


class Surroundings(NamedTuple):
    """The walls that a training case had besides its body, such as a far field or a road.

    Attributes:
        corners, normals: As in ``Walls``.
        inputs: At the corners.
        facing: 1 if the body's normals point away from its middle, as a pipe's do, and else -1.
        are_common: Whether all training cases had the same.
    """

    corners: Tensor
    normals: Tensor
    inputs: Tensor
    facing: Tensor
    are_common: Tensor


def body_faces(case: Case, schema: Schema) -> Tensor:
    """Which faces of the walls a designer draws: the patches that have targets, or else the parts
    of the boundary that float within its box. If there are neither, all."""
    assert case.walls is not None
    faces, corners = case.walls.nodes, case.walls.corners
    in_body = torch.zeros(len(case.data.pos), dtype=torch.bool)
    if patches := {field.patch for field in schema.targets} - {None}:
        for name in patches:
            in_body[case.mesh(name)[NODE_NUMBER]] = True
        return in_body[faces].all(1)
    part = components(len(in_body), faces[:, :-1].flatten(), faces[:, 1:].flatten())[faces[:, 0]]
    low, high = corners.flatten(0, 1).aminmax(dim=0)
    reaches_box = ((corners == low) | (corners == high)).flatten(1).any(1)
    floats = ~torch.isin(part, part[reaches_box])
    return floats if floats.any() else ~floats


def surroundings_of(walls: Walls, inputs: Tensor, is_body: Tensor) -> Surroundings:
    facing = flux(walls.corners[is_body], walls.normals[is_body]).sign()
    others = (part[~is_body] for part in (walls.corners, walls.normals, inputs))
    return Surroundings._make([*others, facing, torch.tensor(True)])


class SurfaceCase(Case):
    """The whole boundary of a domain, or a body that the stored surroundings complete.

    A body stands for the patch that has the targets, whatever it is called. The rows of
    ``walls.nodes`` are those of its own faces, which come first.
    """

    is_surface = True

    def __init__(
        self,
        data: Data,
        row: Mapping[str, Any] | None,
        overrides: Mapping[str, Any] | None,
        schema: Schema,
        surroundings: Surroundings,
    ) -> None:
        super().__init__(data, row, overrides)
        found = surface(data)
        assert found is not None
        corners = data.pos.double()[found.simplices] + self.origin
        self._own = Walls(found.simplices, corners, found.normals.double())
        self._surroundings = self._still_needed(surroundings)
        patches = {field.patch for field in schema.targets} - {None}
        self.stands_for = patches if self._surroundings and len(patches) == 1 else set()
        marked = {field.patch for field in schema.inputs if self._faces_of(field.patch).any()}
        self._patch_names = sorted(filter(None, patches | marked))

    @functools.cached_property
    def walls(self) -> Walls:
        if self._surroundings is None:
            return self._own
        (nodes, corners, normals), around = self._own, self._surroundings
        sign = (flux(corners, normals).sign() * around.facing).detach()
        normals = normals * sign.where(sign != 0, 1)
        return Walls(
            nodes, torch.cat([corners, around.corners]), torch.cat([normals, around.normals])
        )

    def at_wall_corners(self, nodal: Tensor) -> Tensor:
        own = super().at_wall_corners(nodal)
        return own if self._surroundings is None else torch.cat([own, self._surroundings.inputs])

    def mesh(self, name: str | None) -> Data:
        if name is None:
            return self.data
        if name not in self._patches:
            self._patches[name] = self._part(name)
        return self._patches[name]

    def _part(self, name: str) -> Data:
        mesh = self._in_float64(self.data)
        mesh[NODE_NUMBER] = torch.arange(len(mesh.pos), device=mesh.pos.device)
        if name not in self.stands_for:
            cells, is_in = cells_of(mesh), self._faces_of(name)
            if not is_in.any():
                raise ValueError(
                    "this surface is as large as the whole domain, and has no group "
                    f"{name!r}, on which a target lies. Mark that part, or if it is the body "
                    "alone, give it in the units of the training cases."
                )
            return keep_cells(mesh, select_cells(cells, is_in), is_in.nonzero().squeeze(1))
        return mesh

    def _faces_of(self, name: str | None) -> Tensor:
        cells = cells_of(self.data)
        nodes = self.data.get(f"group_{name}", self.data.pos[:, 0].isnan())
        return per_cell(cells, nodes, torch.all) & in_domain(cells)

    def _still_needed(self, around: Surroundings) -> Surroundings | None:
        """None if the surface is the whole boundary."""
        is_closed = _is_closed(self._own.nodes, self.data.pos.detach().double())
        if not len(around.corners):
            if not is_closed:
                raise ValueError(
                    "this surface is open, and the model needs the whole boundary of the domain. "
                    "Close it, or give the mesh of the domain."
                )
            return None
        around = Surroundings(*(part.to(self.data.pos.device) for part in around))
        (low, high), (least, most) = (
            w.corners.flatten(0, 1).aminmax(dim=0) for w in (self._own, around)
        )
        slack = _SPANS * (most - least).max()
        spans = (low < least + slack).all() and (high > most - slack).all()
        if spans and is_closed:
            return None
        if not around.are_common:
            raise ValueError(
                "this surface is only a part of the boundary, and the rest differed between the "
                "training cases: in its inputs, or in its shape, as a plane of symmetry does where "
                "the body cuts it. Give the whole closed boundary, or the mesh of the domain."
            )
        if _opening(*around[:2]) < 1e-6 and _opening(*self._own[1:]) > _CRACK:
            raise ValueError(
                "this surface is open, and the bodies in training were closed. Close it."
            )
        return around


def _is_closed(faces: Tensor, pos: Tensor) -> bool:
    """Whether an even number of faces meets at each edge, or of segments at each end."""
    faces = rim_weld(faces, pos)[faces]
    sides = torch.stack([faces.roll(k, 1)[:, 1:] for k in range(faces.shape[1])]).flatten(0, 1)
    return bool((sides.sort(1).values.unique(dim=0, return_counts=True)[1] % 2 == 0).all())


def _facing_areas(corners: Tensor, normals: Tensor) -> Tensor:
    areas = area_vectors(corners.detach())
    return areas * (areas * normals.detach().mean(1)).sum(1, keepdim=True).sign()


def _opening(corners: Tensor, normals: Tensor) -> Tensor:
    """The area of what is missing from a closed surface, as a fraction of its own."""
    areas = _facing_areas(corners, normals)
    return areas.sum(0).norm() / areas.norm(dim=1).sum()


def enclosed(walls: Walls) -> Tensor:
    """The area or volume within the walls, by the divergence theorem."""
    middle = walls.corners.detach().mean(1)
    moments = _facing_areas(walls.corners, walls.normals) * (middle - middle.mean(0))
    return moments.sum().abs().cpu() / middle.shape[1]


def flux(corners: Tensor, normals: Tensor) -> Tensor:
    """Of the position from the faces' centroid. It is positive if the normals point away."""
    area, middle = area_vectors(corners).norm(dim=1, keepdim=True), corners.mean(1)
    return (area * normals.mean(1) * (middle - (area * middle).sum(0) / area.sum())).sum()
