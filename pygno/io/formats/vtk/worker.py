"""VTK's readers, run as a process of their own: on a damaged file they may crash or never return.

It imports nothing of pygno, and so starts in a fraction of a second. For each line of JSON that it
is sent, it answers with another, followed by the bytes of the arrays that the line mentions.
"""

import contextlib
import importlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy

Leaf = dict[str, Any]
"""A data set as plain arrays, with its ``names`` and those of the blocks around it."""

_A_DAY = 86_400
_BYTES_PER_CELL = 400  # that a structured grid takes by the time it has weights


def _new(name: str) -> Any:
    module, _, kind = name.partition(".")
    return getattr(importlib.import_module(f"vtkmodules.vtk{module}"), f"vtk{kind}")()


def _opened(name: str, path: str, *before: str) -> Any:
    reader = _new(name)
    (reader.SetCaseFileName if "EnSight" in name else reader.SetFileName)(path)
    for method in before:
        getattr(reader, method)()
    reader.UpdateInformation()
    return reader


def _legacy(path: str) -> Any:
    # Unless told otherwise, it keeps only the first array of each of these kinds.
    kinds = ("Scalars", "ColorScalars", "Vectors", "Normals", "Tensors", "TCoords", "Fields")
    reader = _opened("IOLegacy.DataSetReader", path, *(f"ReadAll{kind}On" for kind in kinds))
    # If text stops right after a number, it makes up the rest of the array without complaint.
    raw = Path(path).read_bytes()
    if not raw[-1:].isspace() and re.match(rb"(?i).*\n.*\n\s*ASCII", raw):
        reader.ReadFromInputStringOn()
        reader.SetInputString(raw + b"\n")
    return reader


def _openfoam(path: str, case_type: str) -> Any:
    reader = _new("IOParallel.POpenFOAMReader")
    reader.SetCaseType(getattr(reader, case_type))
    reader.SetFileName(path)
    reader.CreateCellToPointOff()
    reader.SkipZeroTimeOff()
    reader.UpdateInformation()
    for name in map(reader.GetPatchArrayName, range(reader.GetNumberOfPatchArrays())):
        if name.startswith("/"):
            raise ValueError("it has several regions. Export one of them with foamToVTK")
        reader.SetPatchArrayStatus(name, name == "internalMesh" or name.startswith("patch/"))
    return reader


def _exodus(path: str) -> Any:
    reader = _opened("IOIOSS.IOSSReader", path, "ApplyDisplacementsOff", "ReadIdsOn")
    reader.GetSideSetSelection().EnableAllArrays()
    reader.GetNodeSetSelection().EnableAllArrays()
    return reader


def _fluent_faces(path: str) -> Any:
    """Beside the cells, it would give the cell behind each face."""
    reader = _opened("IOGeometry.FLUENTReader", path)
    zones = reader.GetZoneSectionSelection()
    for name in map(zones.GetArrayName, range(zones.GetNumberOfArrays())):
        zones.SetArraySetting(name, not name.endswith((":fluid", ":solid", ":interior")))
    return reader


def _cgns(path: str) -> Any:
    reader = _opened("IOCGNSReader.CGNSReader", path, "LoadBndPatchOn")
    for kind in ("Bases", "Families", "PointArrays", "CellArrays", "FaceArrays"):
        getattr(reader, f"EnableAll{kind}")()
    return reader


_READERS = {
    "legacy": _legacy,
    "XML": lambda path: _opened("IOXML.XMLGenericDataObjectReader", path),
    "VTKHDF": lambda path: _opened("IOHDF.HDFReader", path),
    "OpenFOAM": lambda path: _openfoam(path, "RECONSTRUCTED_CASE"),
    "decomposed OpenFOAM": lambda path: _openfoam(path, "DECOMPOSED_CASE"),
    "EnSight": lambda path: _opened("IOEnSight.GenericEnSightReader", path, "ReadAllVariablesOn"),
    "Fluent": lambda path: _opened("IOGeometry.FLUENTReader", path),
    "Fluent faces": _fluent_faces,
    "Fluent CFF": lambda path: _opened("IOFLUENTCFF.FLUENTCFFReader", path, "ReadFacesOn"),
    "CGNS": _cgns,
    "Exodus": _exodus,
    "Tecplot": lambda path: _opened("IOGeometry.TecplotReader", path),
}


def leaves(data: Any, memory: float, names: tuple[str, ...] = ()) -> Iterator[Leaf]:
    """The data sets of any VTK object. A collection follows its own, with only its field data."""
    leaf = {"names": names, "field_data": _arrays(data.GetFieldData())}
    if data.IsA("vtkPartitionedDataSetCollection"):
        converter = _new("FiltersCore.ConvertToMultiBlockDataSet")
        converter.SetInputDataObject(data)
        converter.Update()
        data = converter.GetOutputDataObject(0)
    if data.IsA("vtkDataObjectTree"):
        children = data.NewTreeIterator()
        children.VisitOnlyLeavesOff()
        children.TraverseSubTreeOff()
        children.InitTraversal()
        while not children.IsDoneWithTraversal():
            name = children.GetCurrentMetaData().Get(data.NAME())
            is_named = name and not data.IsA("vtkPartitionedDataSet")
            own = (*names, name.strip()) if is_named else names
            yield from leaves(children.GetCurrentDataObject(), memory, own)
            children.GoToNextItem()
    elif not data.IsA("vtkDataSet"):
        raise ValueError(f"it holds a {data.GetClassName()}. Save it as an unstructured grid")
    elif data.GetNumberOfCells() * _BYTES_PER_CELL > memory:
        raise ValueError(f"it declares {data.GetNumberOfCells():,} cells, too many for the memory")
    elif data.CheckAttributes():
        raise ValueError("it declares more points or cells than its fields have values")
    elif data.GetNumberOfPoints():
        leaf |= _mesh(data)
    yield leaf


def _mesh(data: Any) -> Leaf:
    if not data.IsA("vtkUnstructuredGrid"):
        appender = _new("FiltersCore.AppendFilter")
        appender.SetOutputPointsPrecision(appender.DOUBLE_PRECISION)
        appender.AddInputData(data)
        appender.Update()
        data = appender.GetOutput()
    lists = {
        "cells": data.GetCells(),
        "faces": data.GetPolyhedronFaces(),
        "polyhedra": data.GetPolyhedronFaceLocations(),
    }
    return {
        "points": _values(data.GetPoints().GetData()),
        "types": _values(data.GetCellTypes()),
        "point_data": _arrays(data.GetPointData()),
        "cell_data": _arrays(data.GetCellData()),
    } | {
        key: [_values(rows.GetOffsetsArray()), _values(rows.GetConnectivityArray())]
        for key, rows in lists.items()
        if rows is not None
    }


def _arrays(table: Any) -> dict[str, np.ndarray]:
    arrays = map(table.GetAbstractArray, range(table.GetNumberOfArrays()))
    return {array.GetName() or f"unnamed_{i}": _values(array) for i, array in enumerate(arrays)}


def _values(array: Any) -> np.ndarray:
    if array is None:
        return np.empty(0, np.int64)
    if array.IsA("vtkDataArray") and not array.IsA("vtkBitArray"):
        return vtk_to_numpy(array)
    values = np.array([array.GetValue(i) for i in range(array.GetNumberOfValues())])
    return values if array.IsA("vtkBitArray") else values.astype(str)


def _answer(reader: str, path: str, time: float | None, limits: list, memory: float) -> Any:
    """Without a time, the last step. The limits are for reading, and the memory for the rest."""
    _limit(*limits)
    source = _READERS[reader](path)
    times = source.GetOutputInformation(0).Get(source.GetExecutive().TIME_STEPS()) or ()
    time = max(times, default=None) if time is None else time
    source.Update() if time is None else source.UpdateTimeStep(time)
    _limit(_A_DAY, memory)
    data = source.GetOutputDataObject(0)
    title = source.GetDataTitle() if reader == "Tecplot" else None
    return {
        "times": times,
        "title": title,
        "leaves": [] if data is None else [*leaves(data, memory)],
    }


def _limit(seconds: float, memory: float) -> None:
    """Of processor time and of further memory, where the system has such limits."""
    with contextlib.suppress(ImportError, ValueError):
        import resource

        import psutil

        own = psutil.Process()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for kind, most in (
            (resource.RLIMIT_CPU, sum(own.cpu_times()[:2]) + seconds),
            (resource.RLIMIT_AS, own.memory_info().vms + memory),
        ):
            resource.setrlimit(kind, (int(most), resource.getrlimit(kind)[1]))


def _serve() -> None:
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Some readers print.
    arrays: list[np.ndarray] = []

    def mention(array: np.ndarray) -> dict[str, Any]:
        arrays.append(np.ascontiguousarray(array))
        return {"": [array.shape, array.dtype.str]}  # No array has an empty name.

    for request in map(json.loads, sys.stdin):
        try:
            line = json.dumps(_answer(**request), default=mention)
        except (ValueError, MemoryError) as error:
            line = json.dumps({"refusal": str(error)})
        out.writelines([line.encode(), b"\n", *(a.reshape(-1).view(np.uint8).data for a in arrays)])
        out.flush()
        arrays.clear()


if __name__ == "__main__":
    _serve()
