"""Sends a file to the reader of its format, and turns every failure into a ``MeshError``."""

import codecs
import contextlib
import numbers
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from pygno.data import MeshData
from pygno.io.case_directory import is_case
from pygno.io.contents import Contents, MeshError, Steps, Unreadable, same_value
from pygno.io.importing import check_options, restore, to_data, warn_of
from pygno.io.registry import SERIES_SUFFIXES, describe_fault, format_of, suffix_of


def read(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype = torch.float32,
    dim: int | None = None,
    center: bool = False,
    step: int | None = None,
) -> MeshData:
    """A mesh file with its fields, its named groups and the weights of its own cells.

    Reads OpenFOAM cases, and EnSight, Fluent, CGNS, Exodus, Tecplot, CalculiX, Gmsh, VTK, XDMF,
    SU2, Abaqus, Nastran, Medit, STL, PLY, OBJ, OFF, GLB, CSV, XYZ, NPZ and the rest of meshio's
    formats, by the suffix. Row ``i`` is node ``i`` of the file, unless it is flattened or Exodus.
    Bare points get the weights of their hull or of their surface, with a warning, unless they have
    a field ``quad_weight``.

    Args:
        path: The file, or the directory of an OpenFOAM case.
        dtype: The dtype of the coordinates, weights and floating fields.
        dim: The number of coordinates. By default 2 where z is zero everywhere or an OpenFOAM
            case has ``empty`` patches, else 3. With 2, a mesh that is one cell thick is flattened.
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


def read_series(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype = torch.float32,
    dim: int | None = None,
    center: bool = False,
) -> MeshData:
    """All time steps of a file on one fixed mesh, with its fields as ``[n, steps, ...]``.

    Cell fields are ``[m, steps, ...]``, and ``time`` is ``[1, steps]``.
    The options are those of :func:`read`. It refuses a mesh that moves or changes.
    """
    check_options(dtype, dim)
    file = Path(path)
    try:
        with _reader_of(file) as reader:
            can_hold_series = file.is_dir() or suffix_of(file) in SERIES_SUFFIXES
            steps = reader.read(file) if can_hold_series else []
            if not steps:
                raise Unreadable(f"it holds no time series. These can: {' '.join(SERIES_SUFFIXES)}")
            contents, times = _stack(steps)
        _check_points(contents, file)
        data = to_data(contents, dtype, dim, center)
    except (ValueError, TypeError, MemoryError) as error:
        raise MeshError(f"{file}: {error}") from error
    warn_of(contents.notes, file)
    return data.update({"time": torch.tensor([times], dtype=torch.float64)})


def parse(file: Path, step: int | None = None) -> Contents | MeshData:
    """What a file holds at one step. Only pygno's own format holds a finished ``MeshData``."""
    with _reader_of(file) as reader:
        found = reader.read(file)
        steps = found if isinstance(found, list) else [lambda: found]
        chosen = -1 if step is None else step
        if not -len(steps) <= chosen < len(steps):
            raise Unreadable(f"step={chosen} is out of range: it has {len(steps)} time step(s).")
        contents = steps[chosen]()
    if isinstance(contents, Contents):
        _check_points(contents, file)
        # A case keeps its initial conditions beside its one result.
        if step is None and len(steps) > 1 + _is_foam(file):
            contents.notes.append(f"this is the last of {len(steps)} time steps. Choose with step=")
    return contents


@contextlib.contextmanager
def _reader_of(file: Path) -> Iterator[ModuleType]:
    """The module that reads a file. Whatever fails while it is in use becomes a ``ValueError``."""
    if not file.exists():
        raise ValueError("there is no such file.")
    if not (file.is_file() or is_case(file)):
        raise ValueError("this is not a file, nor an OpenFOAM case with constant/ and system/.")
    reader = format_of(file)
    if file.stat().st_size == 0 and not _is_foam(file):
        raise ValueError("the file is empty.")
    try:
        yield reader
    except OSError as error:
        raise ValueError(f"{error}.") from error
    except ModuleNotFoundError as error:
        raise ValueError(f"this format needs {error.name}. Install it with pip.") from error
    except Exception as error:  # Parsers meet a damaged file with errors of every class.
        damaged = f"it is damaged, or is not valid {reader.FORMAT} ({describe_fault(error)})."
        cause = str(error) if isinstance(error, Unreadable) else damaged
        raise ValueError(cause + _hint(file)) from error


def _is_foam(file: Path) -> bool:
    return file.is_dir() or suffix_of(file) == ".foam"


def _check_points(contents: Contents, file: Path) -> None:
    if contents.points.size == 0:
        raise ValueError(f"it holds no points. Is it really {format_of(file).FORMAT}?{_hint(file)}")


def _stack(steps: Steps) -> tuple[Contents, list[float]]:
    """The mesh of the first step, with time as the second axis of its fields; and the times."""
    times = []
    history: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
    case_fields = []
    for number, step in enumerate(steps):
        now = step()
        now.masks_to_groups()
        if number == 0:
            series = Contents(now.points, now.cells, groups=dict(now.groups))
            series.patches, series.flat_axes = dict(now.patches), now.flat_axes
        _check_fixed(series, now, number)
        series.notes += now.notes
        times.append(float(now.time))
        case_fields.append(now.case_fields)
        for place in ("point_fields", "cell_fields"):
            for name, values in getattr(now, place).items():
                history[place, name].append(values)
    for (place, name), values in history.items():
        if (place, name) == ("point_fields", "quad_weight"):  # part of a cloud's geometry
            series.point_fields[name] = values[0]
        elif _is_complete(values, len(steps)):
            getattr(series, place)[name] = np.stack(values, axis=1)
        else:
            series.leave_out([name], "it is missing at some steps, or changes its shape")
    _stack_case_fields(series, case_fields)
    return series, times


def _stack_case_fields(series: Contents, steps: list[dict[str, np.ndarray | str]]) -> None:
    """A value that never changes stays one value. Others get time as their second axis."""
    for name in dict.fromkeys(name for step in steps for name in step):
        values = [step[name] for step in steps if name in step]
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        if all(same_value(value, values[0]) for value in values):
            series.case_fields[name] = values[0]
        elif _is_complete(arrays, len(steps)):
            series.case_fields[name] = np.stack(arrays, axis=1)
        else:
            series.leave_out([name], "it is text that changes, or is missing at some steps")


def _is_complete(values: list[np.ndarray], steps: int) -> bool:
    # Gmsh's steps fill one Contents, so a field that a step lacks is the last step's very array.
    is_stale = 1 < len(set(map(id, values))) < steps
    return len(values) == steps and not is_stale and len({v.shape for v in values}) == 1


def _check_fixed(first: Contents, now: Contents, number: int) -> None:
    same_nodes = np.array_equal(first.points, now.points, equal_nan=True)
    if not (same_nodes and all(map(torch.equal, first.cells, now.cells))):
        raise Unreadable(
            f"its {'cells' if same_nodes else 'nodes'} change at step {number}, but a series needs "
            "one fixed mesh. Read each step alone, with step=."
        )


def _hint(file: Path) -> str:
    """Names a way of saving text that may be why a reader refused the file."""
    if file.is_dir():
        return ""
    with file.open("rb") as stream:
        head = stream.read(4096)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return " It is UTF-16 text: save it as UTF-8."
    if b"\r" in head and b"\n" not in head and b"\0" not in head:
        return " Its lines end in CR alone: save it with LF or CRLF."
    return ""
