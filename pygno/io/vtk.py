"""The VTK family, legacy and XML, through VTK's own readers and writers."""

import contextlib
import functools
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyvista
from vtkmodules import vtkIOLegacy, vtkIOXML
from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

from pygno.io.blocks import join_named
from pygno.io.contents import Contents, Steps, Unreadable
from pygno.io.vtk_checks import check_legacy, check_xml
from pygno.io.vtk_data import from_dataset, to_grid, to_polydata

FORMAT = "VTK"

# Unless told otherwise, the legacy reader keeps only the first array of each of these kinds.
_ATTRIBUTES = ("Scalars", "ColorScalars", "Vectors", "Normals", "Tensors", "TCoords", "Fields")
_WRITERS = {
    ".vtu": (vtkIOXML.vtkXMLUnstructuredGridWriter, to_grid),
    ".vtp": (vtkIOXML.vtkXMLPolyDataWriter, to_polydata),
    ".vtk": (vtkIOLegacy.vtkUnstructuredGridWriter, to_grid),
}
_window_lock = threading.Lock()


def read(path: Path) -> Contents | Steps:
    if path.suffix.lower() != ".pvd":
        return _read_one(path)
    parts = defaultdict(list)
    for entry in ElementTree.parse(path).iterfind("Collection/DataSet"):
        part = entry.get("name", ""), path.parent / entry.attrib["file"]
        parts[float(entry.get("timestep") or 0)].append(part)
    return [functools.partial(_at, time, parts[time]) for time in sorted(parts)]


def write(path: Path, contents: Contents) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"of VTK's formats, only {', '.join(_WRITERS)} are written")
    make_writer, convert = _WRITERS[path.suffix.lower()]
    writer: Any = make_writer()
    if path.suffix.lower() == ".vtk":
        writer.SetFileTypeToBinary()
    writer.SetFileName(str(path))
    with faults_raised():
        writer.SetInputData(convert(contents))
        writer.Write()


def _at(time: float, parts: list[tuple[str, Path]]) -> Contents:
    return join_named([(name, _read_one(path)) for name, path in parts]).at(time)


def _read_one(path: Path) -> Contents:
    # pyvista's own readers divert faults to the root logger, which prints them.
    legacy = path.suffix.lower() == ".vtk"
    reader = _legacy_reader(path) if legacy else _xml_reader(path)
    reader.SetFileName(str(path))
    with faults_raised():
        reader.Update()
        mesh = pyvista.wrap(reader.GetOutputDataObject(0))
    if mesh is None:
        raise Unreadable("it holds no points. Is it really VTK?")
    # A legacy file that ends between two sections draws no complaint, and would crash VTK.
    is_grid = isinstance(mesh, pyvista.UnstructuredGrid)
    if legacy and is_grid and not 0 < mesh.n_cells == len(mesh.celltypes):
        raise Unreadable("it lacks CELLS or CELL_TYPES. Is the file cut short?")
    with faults_raised():
        return from_dataset(mesh)


def _xml_reader(path: Path) -> Any:
    with faults_raised():
        check_xml(path)
    return vtkIOXML.vtkXMLGenericDataObjectReader()


def _legacy_reader(path: Path) -> Any:
    reader: Any = vtkIOLegacy.vtkDataSetReader()
    for kind in _ATTRIBUTES:
        getattr(reader, f"ReadAll{kind}On")()
    raw = path.read_bytes()
    check_legacy(raw)
    # If text stops right after a number, VTK makes up the rest of the array without complaint.
    if not raw[-1:].isspace() and re.match(rb"(?i).*\n.*\n\s*ASCII", raw):
        reader.ReadFromInputStringOn()
        reader.SetInputString(raw + b"\n")
    return reader


@contextlib.contextmanager
def faults_raised(format_name: str = FORMAT) -> Iterator[None]:
    """VTK prints a fault and carries on with whatever it has. This raises instead.

    Some faults belong to no object that could be observed, and reach only VTK's one window.
    """
    with _window_lock:
        log, window = vtkStringOutputWindow(), vtkOutputWindow.GetInstance()
        verbosity = vtkLogger.GetCurrentVerbosityCutoff()
        vtkOutputWindow.SetInstance(log)
        vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
        try:
            yield
        finally:
            vtkOutputWindow.SetInstance(window)
            vtkLogger.SetStderrVerbosity(verbosity)
    if faults := log.GetOutput():
        # Each message opens with a place in VTK's source and the address of an object.
        detail = re.sub(r"\A.*line \d+\s+(\w+ \(\w+\): )?", "", str(faults)).splitlines()[0]
        raise Unreadable(f"it is damaged, or is not valid {format_name} ({detail[:200]}).")
