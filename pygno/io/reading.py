"""Sends a file to the reader of its format, and turns every failure into a ``MeshError``."""

import codecs
import numbers
import os
from pathlib import Path

import torch

from pygno.data import MeshData
from pygno.io.contents import Contents, MeshError, Unreadable
from pygno.io.formats import describe_fault, format_of
from pygno.io.importing import check_options, to_data, warn_of
from pygno.io.native import restore


def read(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype = torch.float32,
    dim: int | None = None,
    center: bool = False,
    step: int | None = None,
) -> MeshData:
    """A mesh file with its fields, its named groups and the weights of its own cells.

    Reads Gmsh, VTK, XDMF, SU2, Abaqus, Nastran, Medit, STL, PLY, OBJ, OFF, GLB, CSV, XYZ, NPZ
    and the rest of meshio's formats, chosen by the suffix. Row ``i`` is node ``i`` of the file.
    Bare points get Delaunay weights, with a warning, unless they have a field ``quad_weight``.

    Args:
        path: The file.
        dtype: Of the coordinates, weights and floating fields.
        dim: The number of coordinates. By default 2 where z is zero everywhere, else 3.
        center: Whether to move the centre of the bounding box to zero, and keep it in
            ``origin``. This saves the digits of a mesh that lies far from zero.
        step: Which time step of a series, counted as in a list. By default the last, with a
            warning if there are several.

    Raises:
        MeshError: If the file is missing or damaged, or holds something unsupported.
    """
    check_options(dtype, dim)
    if not (step is None or isinstance(step, numbers.Integral)):
        raise TypeError(f"step must be an integer, the place of a step in time, not {step!r}.")
    file = Path(path)
    try:
        contents = parse(file, step)
        if isinstance(contents, MeshData):
            return restore(contents, dtype, dim, center)
        data = to_data(contents, dtype, dim, center)
    except (ValueError, TypeError) as error:
        cause = "it is UTF-16 text. Save it as UTF-8." if _is_utf16(file) else error
        raise MeshError(f"{file}: {cause}") from error
    warn_of(contents.notes, file)
    return data


def _is_utf16(file: Path) -> bool:
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as stream:
        return stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def parse(file: Path, step: int | None = None) -> Contents | MeshData:
    """What a file holds at one step. Only pygno's own format holds a finished ``MeshData``."""
    if not file.is_file():
        raise ValueError("this is not a file." if file.exists() else "there is no such file.")
    reader = format_of(file)
    if file.stat().st_size == 0:
        raise ValueError("the file is empty.")
    try:
        found = reader.read(file)
        steps = found if isinstance(found, list) else [lambda: found]
        chosen = -1 if step is None else step
        if not -len(steps) <= chosen < len(steps):
            raise Unreadable(f"step={chosen} is out of range: it has {len(steps)} time step(s).")
        contents = steps[chosen]()
    except Unreadable:
        raise
    except OSError as error:
        raise ValueError(f"{error}.") from error
    except ModuleNotFoundError as error:
        raise ValueError(f"this format needs {error.name}. Install it with pip.") from error
    except Exception as error:  # Parsers meet a damaged file with errors of every class.
        detail = describe_fault(error)
        raise ValueError(f"it is damaged, or is not valid {reader.FORMAT} ({detail}).") from error
    if isinstance(contents, Contents):
        if contents.points.size == 0:
            raise ValueError(f"it holds no points. Is it really {reader.FORMAT}?")
        if step is None and len(steps) > 1:
            contents.notes.append(f"this is the last of {len(steps)} time steps. Choose with step=")
    return contents
