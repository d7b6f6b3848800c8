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
    except (ValueError, TypeError, MemoryError) as error:
        raise MeshError(f"{file}: {error}") from error
    warn_of(contents.notes, file)
    return data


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
    except OSError as error:
        raise ValueError(f"{error}.") from error
    except ModuleNotFoundError as error:
        raise ValueError(f"this format needs {error.name}. Install it with pip.") from error
    except Exception as error:  # Parsers meet a damaged file with errors of every class.
        damaged = f"it is damaged, or is not valid {reader.FORMAT} ({describe_fault(error)})."
        cause = str(error) if isinstance(error, Unreadable) else damaged
        raise ValueError(cause + _hint(file)) from error
    if isinstance(contents, Contents):
        if contents.points.size == 0:
            raise ValueError(f"it holds no points. Is it really {reader.FORMAT}?{_hint(file)}")
        if step is None and len(steps) > 1:
            contents.notes.append(f"this is the last of {len(steps)} time steps. Choose with step=")
    return contents


def _hint(file: Path) -> str:
    """Names a way of saving text that may be why a reader refused the file."""
    with file.open("rb") as stream:
        head = stream.read(4096)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return " It is UTF-16 text: save it as UTF-8."
    if b"\r" in head and b"\n" not in head and b"\0" not in head:
        return " Its lines end in CR alone: save it with LF or CRLF."
    return ""
