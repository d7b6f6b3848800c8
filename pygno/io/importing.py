"""Weighs the contents of a file or of another library's mesh, and makes a ``MeshData``."""

import warnings

import numpy as np
import torch
from torch import Tensor

from pygno.cells.elements import CELL_TYPES
from pygno.cells.storage import split_cells
from pygno.data import MeshData
from pygno.io.contents import Contents
from pygno.quadrature.assembly import assemble
from pygno.quadrature.cells import cell_weights, domain_cells
from pygno.quadrature.delaunay import delaunay_weights
from pygno.quadrature.inputs import as_cells, as_pos, check_nodes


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
    if dim is None:
        dim = max(pos.size(1), 3) if pos[:, 2:].any() else 2
    pos = with_dim(pos, dim)
    cells = as_cells([]) if _only_marks_points(contents) else contents.cells
    check_nodes(cells, len(pos))
    domain = domain_cells(split_cells(*cells))
    weight = cell_weights(pos, domain) if domain else _cloud_weights(contents, pos)
    origin = middle(pos) if center else pos.new_zeros(1, dim)
    tables = contents.point_fields, contents.cell_fields
    data = assemble(pos - origin, weight, cells, domain, *tables, dtype, contents.groups)
    data.origin = origin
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
        contents.notes.append(
            "it has no cells, so its weights fill the convex hull of its points. For other "
            "weights, give the points to pygno.from_points"
        )
        return delaunay_weights(pos)
    weight = torch.from_numpy(contents.point_fields.pop("quad_weight").astype(np.float64)).flatten()
    if len(weight) != len(pos) or not (weight.isfinite() & (weight >= 0)).all():
        raise ValueError("its quad_weight must be one finite number, not negative, for each point.")
    return weight
