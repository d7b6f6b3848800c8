"""One case: its points and weights at each location, and its fields as checked numbers."""

import copy
import functools
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.data import case_field_key, point_field_key
from pygno.mesh import patch, patch_names
from pygno.mesh.attributes import key_of, pos_of
from pygno.mesh.cells import cells_of, dim_of
from pygno.mesh.nearest.tree import SimplexTree
from pygno.models.parts.walls import Walls, at_corners, walls_of
from pygno.nn import Interpolate
from pygno.ops import ranks
from pygno.quadrature import cell_centers
from pygno.training.data.schema import CASE, CELLS, NODES, Field, Location
from pygno.transforms import AddBoundaryDistance, AddBoundaryMask, AddNormals, CellsToPoints
from pygno.transforms.attributes import weight_of

_COMPUTED = {
    "boundary_distance": AddBoundaryDistance(),
    "boundary_mask": AddBoundaryMask(),
    "normal": AddNormals(),
}
# The point field by which a patch's nodes are found in the domain.
NODE_NUMBER = "pygno_node"


class Case:
    """A mesh with its row of the table. Values are ``[points, times, channels]``, in float64.

    A name is looked up in ``overrides``, the mesh's fields, ``row``, the mesh's field data and its
    patches, in that order.
    """

    is_surface = False  # whether it holds only the walls of the domain that it stands for
    stands_for: Collection[str | None] = ()  # the patch that all of it is, if it is a body alone

    def __init__(
        self,
        data: Data,
        row: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
        is_series: bool = False,
    ) -> None:
        self.data, self.is_series = data, is_series
        self.row, self.overrides = row or {}, overrides or {}
        self.dim = pos_of(data).shape[1]
        # Whatever ``center=True`` took from the coordinates.
        self.origin = data.origin[0, : self.dim] if "origin" in data else 0.0
        self._patches: dict[str, Data] = {}
        self._points: dict[Location, tuple[Tensor, Tensor]] = {}
        self._nodal: dict[str, Tensor] = {}

    def mesh(self, name: str | None) -> Data:
        """A patch, or with None the domain."""
        if name is None:
            return self.data
        if name not in self._patches:
            numbered = self._in_float64(self.data)
            numbered[NODE_NUMBER] = torch.arange(len(numbered.pos), device=numbered.pos.device)
            self._patches[name] = patch(numbered, name)
        return self._patches[name]

    def points(self, location: Location) -> tuple[Tensor, Tensor]:
        """The coordinates and weights. The case is one point of weight one, inside the domain."""
        if location == CASE:
            pos, weight = self.points(NODES)
            return pos[weight.argmax()][None], weight.new_ones(1)
        if location not in self._points:
            mesh = self.mesh(location.patch)
            if location.support == "nodes":
                pos, weight = mesh.pos, weight_of(mesh)
            else:
                cells_of(mesh)  # A cloud is refused.
                pos, weight = cell_centers(self._in_float64(mesh))
            self._points[location] = pos.double() + self.origin, weight.double()
        return self._points[location]

    @functools.cached_property
    def walls(self) -> Walls | None:
        walls = walls_of(self.data)
        return walls and walls._replace(corners=walls.corners + self.origin)

    def at_wall_corners(self, nodal: Tensor) -> Tensor:
        """Values at the nodes, ``[n, c]``, at the corners of the walls."""
        assert self.walls is not None
        return at_corners(nodal, self.walls, self.data)

    def patch_weights(self) -> dict[str, Tensor]:
        """For each patch, the nodes' shares of its length or area, ``[n]``."""
        zeros = torch.zeros_like(self.points(NODES)[1])
        meshes = {name: self.mesh(name) for name in self._patch_names}
        return {
            name: zeros.index_add(0, mesh[NODE_NUMBER], mesh.quad_weight.double())
            for name, mesh in meshes.items()
        }

    def describe(self, name: str, is_input: bool) -> Field:
        """The field as this case has it. An input that it lacks may follow from its geometry."""
        computed = is_input and name in _COMPUTED and self._find(name) is None
        location = NODES if computed else self._located(name)
        if location == CASE and isinstance(self._case_value(name), str):
            if not is_input:
                raise ValueError(f"{name!r} holds labels, and a target must hold numbers.")
            return Field(name, [], False, "case", labels=[])
        shape = self._stored(Field(name, [], computed, *location), location).shape[2:]
        return Field(name, list(shape), computed, *location)

    def has(self, field: Field) -> bool:
        return field.computed or self._find(field.name) is not None

    def label(self, name: str) -> str:
        if self._located(name) != CASE:
            raise ValueError(f"{name!r} is a field, and not one value for the whole case.")
        value = self._case_value(name)
        if isinstance(value, str):
            return value
        return ",".join(f"{number:g}" for number in torch.as_tensor(value).flatten().tolist())

    def columns(self, fields: list[Field], location: Location) -> Tensor:
        """The fields side by side at a location, and zero where no weight is."""
        pos, _ = self.points(location)
        parts = [self.values(field, location) for field in fields]
        times = {field.name: part.shape[1] for field, part in zip(fields, parts, strict=True)}
        if len({*times.values()} - {1}) > 1:
            raise ValueError(f"the fields differ in their number of time steps: {times}.")
        none = pos.new_empty(len(pos), max(times.values(), default=1), 0)
        return torch.cat([none, *(part.expand(*none.shape[:2], -1) for part in parts)], -1)

    def values(self, field: Field, location: Location) -> Tensor:
        """One field at a location: as it is stored if that is there, and else through the nodes."""
        stored = self._stored_at(field)
        if stored in (location, CASE):
            return self._checked(field, stored)
        if stored == CELLS and location.support == "cells":  # A patch carries the cell fields.
            return self._checked(field, location)
        if field.name not in self._nodal:
            self._nodal[field.name] = self._at_nodes(field, stored)
        return self.from_nodes(self._nodal[field.name], location)

    def from_nodes(self, values: Tensor, location: Location) -> Tensor:
        """Values at the domain's nodes, at a location. A cell has the mean of its nodes."""
        if location == CASE:
            return values[self.points(NODES)[1].argmax()][None]
        mesh = self.mesh(location.patch)
        if location.patch is not None:
            values = values[mesh[NODE_NUMBER]]
        if location.support == "nodes":
            return values
        cells = cells_of(mesh)
        total = values.new_zeros(len(cells.size), *values.shape[1:])
        total = total.index_add(0, torch.repeat_interleave(cells.size), values[cells.nodes])
        return total / cells.size[:, None, None]

    def interpolated(self, values: Tensor, queries: Tensor) -> Tensor:
        """Values at the nodes, ``[n, c]``, at points that are given as ``data.pos`` is."""
        data, interpolate = self.data, Interpolate(values.shape[1], method="barycentric")
        return interpolate(values, (data.pos, queries), data.quad_weight, mesh=data)

    def _at_nodes(self, field: Field, stored: Location) -> Tensor:
        """What lies on a patch is continued into the domain from the patch's nearest node."""
        at_nodes = Location("nodes", stored.patch)
        values = self._checked(field, at_nodes)
        if stored.patch is None:
            return values
        tree = SimplexTree(self.points(at_nodes)[0][:, None].detach())
        return values[tree.nearest(self.points(NODES)[0].detach())[0]]

    def _computes(self, field: Field) -> bool:
        return field.computed and self._find(field.name) is None

    def _stored_at(self, field: Field) -> Location:
        if self._computes(field):
            return NODES
        if field.location == CASE and self._case_value(field.name) is not None:
            return CASE
        return self._located(field.name, field.patch)

    def _located(self, name: str, on_patch: str | None = None) -> Location:
        if (location := self._find(name)) is not None:
            return location
        patches = self._patch_names if "/" in name else []
        if on_patch is not None or patches:
            on_patch = on_patch or name.rpartition("/")[0]
            if on_patch not in patches:
                raise ValueError(f"it has no patch {on_patch!r}. Its patches are {patches}.")
            name = name.removeprefix(f"{on_patch}/")
        try:
            key_of(self.data, name)
        except ValueError as error:
            raise MissingField(name, str(error)) from None
        raise ValueError(f"the patch {on_patch!r} has no field {name!r}.")

    def _find(self, name: str) -> Location | None:
        if name in self.overrides:
            return CASE
        if support := _support(self.data, name):
            return Location(support)
        if self._case_value(name) is not None:
            return CASE
        for known in self._patch_names if "/" in name else []:
            own_name = name.removeprefix(f"{known}/")
            if own_name != name and (support := _support(self.mesh(known), own_name)):
                return Location(support, known)
        return None

    @functools.cached_property
    def _patch_names(self) -> list[str]:
        return patch_names(self.data) if dim_of(self.data) else []

    def _case_value(self, name: str) -> Any:
        for values in (self.overrides, self.row):
            if name in values:
                return values[name]
        value = self.data.get(case_field_key(name))
        is_point_field = isinstance(value, Tensor) and value.dim() > 0 and len(value) != 1
        return None if is_point_field else value

    def _checked(self, field: Field, location: Location) -> Tensor:
        value = self._stored(field, location)
        value = value.reshape(*value.shape[:2], -1)
        if value.shape[2] != field.channels:
            raise ValueError(
                f"{field.name!r} has {value.shape[2]} component(s), not {field.channels}."
            )
        has_weight = self.points(location)[1] > 0
        if len(bad := (has_weight & ~value.isfinite().flatten(1).all(1)).nonzero()):
            where = f" at {len(bad):,} of {len(value):,} {location.support}, first at "
            where += f"{location.support[:-1]} {int(bad[0])}"
            raise ValueError(
                f"{field.name!r} is NaN or infinite{where * (location != CASE)}. "
                "Mend the case or leave it out."
            )
        return value.double().masked_fill(~has_weight[:, None, None], 0)

    def _stored(self, field: Field, location: Location) -> Tensor:
        """``[points, times, ...]``. A cell field that is wanted at the nodes is averaged."""
        if self._computes(field):
            ranks.refuse(
                f"computing {field.name!r}", "Put all inputs in mesh.x before you partition it."
            )
            return _COMPUTED[field.name](self.data)[field.name].unsqueeze(1)
        if location == CASE:
            return self._number(field)
        mesh, name = self.mesh(location.patch), field.name
        if location.patch is not None:
            name = name.removeprefix(f"{location.patch}/")
        key = key_of(mesh, name)
        if key.startswith("cell_") and location.support == "nodes":
            own = key.removeprefix("cell_").removeprefix("field_")
            if mesh[key].is_floating_point():  # so that a constant stays one
                mesh = copy.copy(mesh).update({key: mesh[key].double()})
            mesh, key = CellsToPoints(own)(mesh), point_field_key(own)
        value, count = mesh[key], len(self.points(location)[0])
        if value.shape[:1] != (count,) or value.is_complex() or not value.numel():
            raise ValueError(
                f"{field.name!r} must hold real values for each of {count} {location.support}, "
                f"but it is {value.dtype} of the shape {list(value.shape)}."
            )
        return value if self.is_series and value.dim() > 1 else value.unsqueeze(1)

    def _number(self, field: Field) -> Tensor:
        value = self._case_value(field.name)
        if field.labels is not None:
            if (label := self.label(field.name)) not in field.labels:
                raise ValueError(
                    f"{field.name!r} is {label!r}, and the model knows only {field.labels}."
                )
            value = field.labels.index(label)
        try:
            if isinstance(value, str):  # as a command line gives it
                value = [float(part) for part in value.split(",")]
            number = torch.as_tensor(value, dtype=torch.float64, device=self.data.pos.device)
        except (TypeError, ValueError):
            raise ValueError(f"{field.name!r} must be a number, not {value!r}.") from None
        return number.squeeze()[None, None]

    @staticmethod
    def _in_float64(mesh: Data) -> Data:
        return copy.copy(mesh).update({"pos": mesh.pos.double()})


class MissingField(ValueError):
    """Whoever knows of the table adds what else could have supplied the name."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def _support(mesh: Data, name: str) -> Any:
    try:
        return "cells" if key_of(mesh, name).startswith("cell_") else "nodes"
    except ValueError:
        return None
