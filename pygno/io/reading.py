"""Sends a file to the reader of its format, and weighs what comes back."""

import importlib
import os
import warnings
from pathlib import Path

import torch
from torch import Tensor

from pygno.data import MeshData, split_cells
from pygno.io.contents import Contents, Unreadable
from pygno.quadrature.assembly import assemble
from pygno.quadrature.cells import cell_weights, domain_cells
from pygno.quadrature.delaunay import delaunay_weights
from pygno.quadrature.inputs import as_pos, check_nodes

# The module of pygno.io that reads each suffix. It is imported when first needed.
_READERS = {
    ".msh": "gmsh",
    ".su2": "su2",
    **dict.fromkeys([".vtu", ".vtk", ".vtp", ".vts", ".vtr", ".vti"], "vtk"),
    **dict.fromkeys([".xdmf", ".xmf"], "xdmf"),
    ".inp": "abaqus",
    **dict.fromkeys([".bdf", ".nas", ".fem"], "nastran"),
    ".stl": "stl",
    ".ply": "ply",
    ".obj": "obj",
    ".off": "off",
}


class MeshError(ValueError):
    """A file that cannot be read as a mesh. The message names the file and the cause."""


def read(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype = torch.float32,
    dim: int | None = None,
    center: bool = False,
) -> MeshData:
    """A mesh file with its fields and the quadrature weights of its own cells.

    Reads Gmsh, SU2, VTK, XDMF, Abaqus, Nastran, STL, PLY, OBJ and OFF, chosen by the suffix.
    Row ``i`` is node ``i`` of the file. A file of bare points gets Delaunay weights, with a
    warning.

    Args:
        path: The file.
        dtype: Of the coordinates, weights and floating fields.
        dim: The number of coordinates. By default 2 where z is zero everywhere, else 3.
        center: Whether to move the centre of the bounding box to zero, and keep it in
            ``origin``. This saves the digits of a mesh that lies far from zero.

    Raises:
        MeshError: If the file is missing or damaged, or holds something unsupported.
    """
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating torch dtype, not {dtype!r}.")
    if dim not in (None, 1, 2, 3):
        raise ValueError(f"dim must be 1, 2, 3 or None, not {dim!r}.")
    file = Path(path)
    try:
        contents = _parse(file)
        pos = _with_dim(as_pos(contents.points)[0], dim)
        check_nodes(contents.cells, len(pos))
        domain = domain_cells(split_cells(*contents.cells))
        weight = cell_weights(pos, domain) if domain else delaunay_weights(pos)
        pos = pos.double()
        origin = (pos.amin(0) + pos.amax(0)) / 2 if center else pos.new_zeros(pos.size(1))
        fields = contents.point_fields, contents.cell_fields
        data = assemble(pos - origin, weight, contents.cells, domain, *fields, dtype)
    except (ValueError, TypeError) as error:
        raise MeshError(f"{file}: {error}") from error
    if not domain:
        warnings.warn(
            f"{file} has no cells, so its weights fill the convex hull of its points. For "
            "other weights, give the points to pygno.from_points.",
            stacklevel=2,
        )
    data.origin = origin.unsqueeze(0)
    return data


def _parse(file: Path) -> Contents:
    if not file.is_file():
        raise ValueError("this is not a file." if file.exists() else "there is no such file.")
    if file.suffix.lower() not in _READERS:
        raise ValueError(f"the suffix {file.suffix!r} is none of {', '.join(_READERS)}.")
    if file.stat().st_size == 0:
        raise ValueError("the file is empty.")
    reader = importlib.import_module(f"pygno.io.{_READERS[file.suffix.lower()]}")
    try:
        contents: Contents = reader.read(file)
    except Unreadable:
        raise
    except OSError as error:
        raise ValueError(f"{error}.") from error
    except Exception as error:  # Parsers meet a damaged file with errors of every class.
        detail = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")[:200]
        raise ValueError(f"it is damaged, or is not valid {reader.FORMAT} ({detail}).") from error
    if len(contents.points) == 0:
        raise ValueError(f"it holds no points. Is it really {reader.FORMAT}?")
    return contents


def _with_dim(pos: Tensor, dim: int | None) -> Tensor:
    pos = torch.nn.functional.pad(pos, (0, max(3 - pos.size(1), 0)))
    if dim is None:
        dim = 3 if pos[:, 2].any() else 2
    if pos[:, dim:].any():
        raise ValueError(f"dim={dim} would drop coordinates that are not zero. Leave dim out.")
    return pos[:, :dim].contiguous()
