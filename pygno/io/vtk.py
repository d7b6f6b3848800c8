"""The VTK family, legacy and XML, through VTK's readers and pyvista."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyvista
from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkIOLegacy import vtkDataSetReader
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

from pygno.data import CELL_TYPES
from pygno.io.contents import Contents, Unreadable, numbered_cells
from pygno.quadrature.inputs import unsupported

FORMAT = "VTK"

# Pixels and voxels are quads and hexahedra with their nodes in another order.
_REORDERED = {8: ("quad", [0, 1, 3, 2]), 11: ("hexahedron", [0, 1, 3, 2, 4, 5, 7, 6])}
# Polygons and polylines that are small enough to be a linear cell, by number and size.
_SMALL = {(7, 3): "triangle", (7, 4): "quad", (4, 2): "line"}
# Unless told otherwise, the legacy reader keeps only the first array of each of these kinds.
_ATTRIBUTES = ("Scalars", "ColorScalars", "Vectors", "Normals", "Tensors", "TCoords", "Fields")


def read(path: Path) -> Contents:
    grid = _parse(path)
    nodes, kind = np.array(grid.cell_connectivity), np.array(grid.celltypes)
    start = np.array(pyvista.convert_array(grid.GetCells().GetOffsetsArray()))
    size = np.diff(start)
    for (number, k), name in _SMALL.items():
        kind[(kind == number) & (size == k)] = CELL_TYPES[name]
    for number, (name, order) in _REORDERED.items():
        first = start[:-1][kind == number, None]
        nodes[first + np.arange(len(order))] = nodes[first + order]
        kind[kind == number] = CELL_TYPES[name]
    for number in set(np.unique(kind)) - set(CELL_TYPES.values()):
        raise Unreadable(unsupported(pyvista.CellType(number).name.lower()))
    cell_fields = _numeric(grid.cell_data)
    if np.any(cell_fields.get("vtkGhostType", 0)):
        raise Unreadable("it has ghost or blanked cells. Remove them before saving.")
    cells = numbered_cells(nodes, size, kind)
    return Contents(np.array(grid.points), cells, _numeric(grid.point_data), cell_fields)


def _parse(path: Path) -> Any:
    # pyvista's own readers divert faults to the root logger, which prints them.
    legacy = path.suffix.lower() == ".vtk"
    reader = _legacy_reader(path) if legacy else vtkXMLGenericDataObjectReader()
    reader.SetFileName(str(path))
    with _faults_raised():
        reader.Update()
        mesh = pyvista.wrap(reader.GetOutputDataObject(0))
    if mesh is None or mesh.n_points == 0:
        raise Unreadable("it holds no points. Is it really VTK?")
    if not isinstance(mesh, pyvista.UnstructuredGrid):
        return mesh.cast_to_unstructured_grid()
    # A legacy file that ends between two sections draws no complaint, and would crash VTK.
    if legacy and not 0 < mesh.n_cells == len(mesh.celltypes):
        raise Unreadable("it lacks CELLS or CELL_TYPES. Is the file cut short?")
    return mesh


def _legacy_reader(path: Path) -> Any:
    reader: Any = vtkDataSetReader()
    for kind in _ATTRIBUTES:
        getattr(reader, f"ReadAll{kind}On")()
    raw = path.read_bytes()
    # If text stops right after a number, VTK makes up the rest of the array without complaint.
    if not raw[-1:].isspace() and re.match(rb"(?i).*\n.*\n\s*ASCII", raw):
        reader.ReadFromInputStringOn()
        reader.SetInputString(raw + b"\n")
    return reader


@contextlib.contextmanager
def _faults_raised() -> Iterator[None]:
    """VTK prints a fault and carries on with whatever it has. This raises instead."""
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
        raise Unreadable(f"it is damaged, or is not valid VTK ({detail[:200]}).")


def _numeric(arrays: Any) -> dict[str, np.ndarray]:
    fields = {name: np.array(array) for name, array in arrays.items()}
    return {name: array for name, array in fields.items() if array.dtype.kind in "biufc"}
