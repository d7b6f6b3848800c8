"""The VTK family, legacy, XML and HDF, through VTK's own readers and writers."""

import functools
import math
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

import numpy as np

from pygno.io.blocks import join_named
from pygno.io.companions import companions
from pygno.io.contents import Contents, Steps, Unreadable
from pygno.io.formats.vtk.data import from_leaves, steps_of, to_grid, to_polydata

FORMAT = "VTK"

_READERS = {".vtk": "legacy", ".vtkhdf": "VTKHDF", ".hdf": "VTKHDF"}
_TIMED_ARRAY = re.compile(rb'(?s)(<DataArray[^>]*?)\sTimeStep="([^"]*)"([^>]*/>|.*?</DataArray>)')


def read(path: Path) -> Steps:
    with path.open("rb") as file:
        inner = re.search(rb'\sTimeValues="([^"]*)"', file.read(2**16))
    if inner:
        times = map(float, inner[1].split())
        return [functools.partial(_inner_step, path, *step) for step in enumerate(times)]
    if path.suffix.lower() != ".pvd":
        _check_whole(path)
        return steps_of(_READERS.get(path.suffix.lower(), "XML"), path, from_leaves)
    entries = defaultdict(list)
    for entry in ElementTree.parse(path).iterfind("Collection/DataSet"):
        entries[float(entry.get("timestep") or 0)].append(entry)
    return [functools.partial(_at, time, path, entries[time]) for time in sorted(entries)]


def write(path: Path, contents: Contents) -> None:
    from vtkmodules import vtkIOLegacy, vtkIOXML

    suffix = path.suffix.lower()
    writers: dict[str, Any] = {
        ".vtu": vtkIOXML.vtkXMLUnstructuredGridWriter,
        ".vtp": vtkIOXML.vtkXMLPolyDataWriter,
        ".vtk": vtkIOLegacy.vtkUnstructuredGridWriter,
    }
    if suffix not in writers:
        raise ValueError(f"of VTK's formats, only {', '.join(writers)} are written")
    writer = writers[suffix]()
    mesh = (to_polydata if suffix == ".vtp" else to_grid)(contents)
    if suffix == ".vtk":
        writer.SetFileTypeToBinary()
    else:  # The XML writers escape nothing.
        for table in (mesh.GetPointData(), mesh.GetCellData(), mesh.GetFieldData()):
            for array in map(table.GetAbstractArray, range(table.GetNumberOfArrays())):
                array.SetName(escape(array.GetName(), {'"': "&quot;", "\n": "&#10;"}))
    writer.SetInputData(mesh)
    writer.WriteToOutputStringOn()  # VTK would not tell why a file cannot be written.
    writer.Write()
    text = writer.GetOutputStdString() if suffix == ".vtk" else writer.GetOutputString()
    path.write_bytes(text.encode() if isinstance(text, str) else text)


def _at(time: float, path: Path, entries: list[Element]) -> Contents:
    """A restarted solver lists a time again, and the later entry then replaces the earlier."""
    parts: list[tuple[tuple[str, ...], Contents]] = []
    for entry in entries:
        file = path.parent / entry.attrib["file"]
        if not file.is_file():
            raise Unreadable(f"its piece {entry.attrib['file']} is missing.")
        key, new = tuple(entry.get(k, "") for k in ("name", "group", "part")), read(file)[-1]()
        parts = [(k, old) for k, old in parts if k != key or not _in_one_place(old, new)]
        parts.append((key, new))
    return join_named([(key[0], part) for key, part in parts]).at(time)


def _inner_step(path: Path, step: int, time: float) -> Contents:
    """VTK leaves the values of a later step unset, so it is given a file of that step alone."""

    def if_now(array: re.Match[bytes]) -> bytes:
        return array[1] + array[3] if b"%d" % step in array[2].split() else b""

    raw = re.sub(rb'\sTimeValues="[^"]*"', b"", path.read_bytes(), count=1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).write_bytes(_TIMED_ARRAY.sub(if_now, raw))
        return read(Path(folder, path.name))[-1]().at(time)


def _in_one_place(*parts: Contents) -> bool:
    if not all(len(part.points) for part in parts):
        return False
    one, other = (np.stack([part.points.min(0), part.points.max(0)]) for part in parts)
    return bool((abs(one - other) <= 0.25 * np.ptp(one, axis=0) + 1e-6 * abs(one).max()).all())


def _check_whole(path: Path) -> None:
    """What VTK passes over without a word, leaving a hole or values that were never set."""
    for piece in sorted(companions(path)):
        if not piece.is_file() or not piece.stat().st_size:
            raise Unreadable(f"its piece {piece.name} is missing.")
    if path.suffix.lower() in (".vti", ".vtr", ".vts"):
        cells = {b"Whole": 0, b"": 0}
        for kind, extent in re.findall(rb"\s(Whole|)Extent=.([-\d\s]+)", path.read_bytes()):
            cells[kind] += math.prod(np.diff(np.int64(extent.split()))[::2].clip(min=1).tolist())
        if cells[b"Whole"] > cells[b""]:
            raise Unreadable("it declares a greater extent than its pieces fill.")
    if path.suffix.lower() == ".vtk" and b"STRUCTURED_POINTS" in (raw := path.read_bytes())[:999]:
        for keyword in (rb"DIMENSIONS", rb"ORIGIN", rb"(SPACING|ASPECT_RATIO)"):
            if not re.search(rb"(?i)\n\s*%s(\s+\S+){3}\s" % keyword, raw):
                raise Unreadable("it lacks DIMENSIONS, ORIGIN or SPACING. Is the file cut short?")
