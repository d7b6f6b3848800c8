"""Weighs the contents of a file or of another library's mesh, and makes a ``MeshData``."""

import warnings

import numpy as np
import torch
from torch import Tensor

from pygno.cells.elements import CELL_TYPES
from pygno.cells.storage import Cells, split_cells
from pygno.data import PATCH, POINT_SETS, MeshData, case_field_key
from pygno.io.connectivity import dims, select, starts
from pygno.io.contents import Contents
from pygno.mesh.planar.flattening import NotPlanar, flatten_along
from pygno.quadrature.assembly import assemble, cast_field, cast_pos
from pygno.quadrature.cells.weights import cell_weights, domain_cells, node_weights
from pygno.quadrature.clouds.delaunay import delaunay_weights
from pygno.quadrature.clouds.points import as_cloud
from pygno.quadrature.clouds.surface import is_sheet, surface_weights
from pygno.quadrature.inputs import as_cells, as_mask, as_pos, as_tensor, check_nodes


def check_options(dtype: torch.dtype, dim: int | None) -> None:
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating torch dtype, not {dtype!r}.")
    if dim not in (None, 1, 2, 3):
        raise ValueError(f"dim must be 1, 2, 3 or None, not {dim!r}.")


def to_data(contents: Contents, dtype: torch.dtype, dim: int | None, center: bool) -> MeshData:
    contents.masks_to_groups()
    for fields in (contents.point_fields, contents.cell_fields):
        words = [name for name, value in fields.items() if value.dtype.kind not in "biufc"]
        contents.leave_out(words, "a field must hold numbers")
        for name in words:
            del fields[name]
    pos = as_pos(contents.points)[0].double()
    if pos[:, 2:].any() and (dim == 2 or (dim is None and contents.flat_axes)):
        check_nodes(contents.cells, len(pos))
        # Only the flat mesh needs weights.
        layer = _assemble(contents, pos, pos[:, 0] * 0, contents.cells, {}, torch.float64)
        try:
            return restore(_flattened(layer, contents.flat_axes or (2, 1, 0)), dtype, 2, center)
        except NotPlanar as error:
            if dim == 2:
                raise
            contents.notes.append(f"it has empty patches but is read in 3-D, as {error.__cause__}")
    if dim is None:
        dim = max(pos.size(1), 3) if pos[:, 2:].any() else 2
    pos = with_dim(pos, dim)
    cells = as_cells([]) if _only_marks_points(contents) else contents.cells
    check_nodes(cells, len(pos))
    domain = domain_cells(split_cells(*cells))
    weight = cell_weights(pos, domain) if domain else _cloud_weights(contents, pos)
    _check_loose_cells(contents, pos, weight)
    origin = middle(pos) if center else pos.new_zeros(1, dim)
    data = _assemble(contents, pos - origin, weight, cells, domain, dtype)
    data.origin = origin
    return data


def restore(data: MeshData, dtype: torch.dtype, dim: int | None, center: bool) -> MeshData:
    """A finished mesh with the options of ``read``. Unless it is flattened, its weights stay."""
    if dim == 2 and data.pos[:, 2:].any():
        data = _flattened(data, (2, 1, 0))
    dim = dim or data.pos.size(1)
    shift = middle(with_dim(data.pos.double(), dim)) if center else 0
    for key, value in data.items():
        if key in POINT_SETS and isinstance(value, Tensor):
            points = with_dim(value.double(), dim) - shift
            data[key] = cast_pos(points, dtype) if key == "pos" else points.to(dtype)
        elif key != "origin" and isinstance(value, Tensor):
            data[key] = cast_field(value, repr(key), dtype)
    if "origin" in data:
        data.origin = with_dim(data.origin, dim) + shift
    elif center:
        data.origin = shift
    return data


def warn_of(notes: list[str], source: object) -> None:
    """Warns on behalf of the public function that calls this."""
    for note in dict.fromkeys(notes):
        warnings.warn(f"{source}: {note.rstrip('.')}.", stacklevel=3)


def with_dim(pos: Tensor, dim: int) -> Tensor:
    if pos[:, dim:].any():
        raise ValueError(f"dim={dim} would drop coordinates that are not zero. Leave dim out.")
    return torch.nn.functional.pad(pos, (0, dim - pos.size(1)))


def middle(pos: Tensor) -> Tensor:
    """The centre of the bounding box, ``[1, d]``."""
    return (pos.amin(0, keepdim=True) + pos.amax(0, keepdim=True)) / 2


def _assemble(
    contents: Contents,
    pos: Tensor,
    weight: Tensor,
    cells: Cells,
    domain: dict[str, Tensor],
    dtype: torch.dtype,
) -> MeshData:
    tables = contents.point_fields, contents.cell_fields
    data = assemble(pos, weight, cells, domain, *tables, dtype, contents.groups)
    for name, rows in contents.patches.items():
        data[PATCH + name] = as_mask(rows, len(cells.size), f"patch {name!r}")
    for name, value in contents.case_fields.items():
        label = f"field data {name!r}"
        is_text = isinstance(value, str)
        data[case_field_key(name)] = (
            value if is_text else cast_field(as_tensor(value, label), label, dtype)
        )
    return data


def _flattened(layer: MeshData, axes: tuple[int, ...]) -> MeshData:
    try:
        return flatten_along(layer, axes, None).mesh
    except NotPlanar as error:
        raise NotPlanar(
            f"dim=2 would drop coordinates that are not zero, and {error} Leave dim out."
        ) from error


def _check_loose_cells(contents: Contents, pos: Tensor, weight: Tensor) -> None:
    """Cells of a lower dimension that bound nothing, such as shells beside solids, weigh nothing.

    That is refused if they outgrow the rest: in their extent, or as the skin of a cube as large.
    """
    cells, dim = contents.cells, dims(contents.cells)
    top = dim.max(initial=0)
    for lower in set(np.flatnonzero(np.bincount(dim)).tolist()) - {0, top}:
        own = select(cells, dim == lower)
        is_loose = np.logical_or.reduceat(weight.numpy()[own.nodes] == 0, starts(own.size.numpy()))
        if is_loose.any():
            kind = {1: "beams", 2: "shells", 3: "solids"}
            loose = f"{is_loose.sum():,} of its {kind[lower]} bound none of its {kind[top]}"
            share = node_weights(pos, domain_cells(split_cells(*select(own, is_loose))))
            reach, room = (np.ptp(pos[part > 0].numpy(), axis=0).max() for part in (share, weight))
            skin = 2 * top * weight.sum() ** (lower / top) if lower == top - 1 else np.inf
            if reach > 3 * room or share.sum() > skin:
                raise ValueError(
                    f"{loose} and are the greater part of it, but a domain has cells of one "
                    "dimension. Save only those that you want."
                )
            contents.notes.append(f"{loose}, and have no weight")


def _only_marks_points(contents: Contents) -> bool:
    """Viewers draw only cells, so a cloud often comes with a vertex cell at each point."""
    nodes, _, kind = contents.cells
    return (
        not contents.cell_fields
        and torch.equal(nodes, torch.arange(len(contents.points)))
        and bool(np.isin(kind, [CELL_TYPES["vertex"], CELL_TYPES["polyvertex"]]).all())
    )


def _cloud_weights(contents: Contents, pos: Tensor) -> Tensor:
    if "quad_weight" not in contents.point_fields:
        is_surface = is_sheet(as_cloud(pos)[0])
        domain = (
            "the surface that its points lie on" if is_surface else "the convex hull of its points"
        )
        contents.notes.append(
            f"it has no cells, so its weights fill {domain}. For other weights, give the points to "
            "pygno.from_points"
        )
        return surface_weights(pos) if is_surface else delaunay_weights(pos)
    weight = torch.from_numpy(contents.point_fields.pop("quad_weight").astype(np.float64)).flatten()
    if len(weight) != len(pos) or not (weight.isfinite() & (weight >= 0)).all():
        raise ValueError("its quad_weight must be one finite number, not negative, for each point.")
    return weight
