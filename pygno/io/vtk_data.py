"""The data sets of pyvista and VTK."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyvista
import torch
from vtkmodules.vtkCommonCore import vtkIdList, vtkStringArray

from pygno.cells.elements import CELL_TYPES, unsupported
from pygno.cells.storage import Cells, list_cells
from pygno.io.blocks import Block, join_blocks
from pygno.io.connectivity import (
    counted,
    dims,
    gather,
    numbered_cells,
    select,
    starts,
    wedges_turned,
    without_aliases,
)
from pygno.io.contents import Contents, Unreadable
from pygno.quadrature.inputs import as_cells

_POLYHEDRON = CELL_TYPES["polyhedron"]
_EMPTY = 0
# The bits of vtkGhostType for a cell that another piece owns, that is refined, or that is hidden.
_GHOST = 1 | 8 | 32


def from_dataset(mesh: Any) -> Contents:
    if isinstance(mesh, pyvista.MultiBlock):
        found = [block for block in leaves(mesh) if len(block.contents.points)]
        if len(found) == 1 and len(found[0].names) == 1:  # It is the whole, and no part.
            found = [Block((), found[0].contents)]
        contents = join_blocks(found)
    else:
        contents = _from_leaf(mesh)
    for name, value in _field_data(mesh).items():
        if value.dtype.kind in "biuf" and value.size:
            contents.case_fields[name] = value.reshape((1,) if value.size == 1 else (1, -1))
        elif value.dtype.kind == "U" and value.size == 1:
            contents.case_fields[name] = str(value.item())
        elif value.size:
            contents.leave_out([name], "field data must be numbers, or one text")
    return contents


def leaves(blocks: Any, names: tuple[str, ...] = ()) -> Iterator[Block]:
    """The data sets of a ``MultiBlock``, each with its name and those of the blocks around it."""
    for i, block in enumerate(blocks):
        path = (*names, name) if (name := blocks.get_block_name(i)) else names
        if isinstance(block, pyvista.MultiBlock):
            yield from leaves(block, path)
        elif block is not None:
            yield Block(path, from_dataset(block))


def _field_data(mesh: Any) -> dict[str, np.ndarray]:
    table = mesh.GetFieldData()
    found = {}
    for array in map(table.GetAbstractArray, range(table.GetNumberOfArrays())):
        if array.IsA("vtkDataArray") and not array.IsA("vtkBitArray"):
            found[array.GetName()] = np.array(pyvista.convert_array(array))
        else:
            values = map(array.GetValue, range(array.GetNumberOfValues()))
            found[array.GetName()] = np.array(list(values))
    return {name: value for name, value in found.items() if name}


def _from_leaf(mesh: Any) -> Contents:
    if not mesh.n_points:
        return Contents(np.empty((0, 3)))
    if isinstance(mesh, pyvista.PolyData):  # VTK would follow bad offsets and crash.
        for table in (mesh.GetVerts(), mesh.GetLines(), mesh.GetPolys(), mesh.GetStrips()):
            if not table.IsValid():
                raise Unreadable("its cells' offsets and nodes do not fit together.")
    grid = mesh if isinstance(mesh, pyvista.UnstructuredGrid) else mesh.cast_to_unstructured_grid()
    contents = Contents(np.asarray(grid.points), point_fields=_arrays(grid.point_data))
    contents.point_fields.pop("vtkGhostType", None)
    if not grid.n_cells:
        return contents
    fields, cells = _arrays(grid.cell_data), _cells(grid)
    if np.ptp(fields.get("HigherOrderDegrees", [[0]]), axis=1).any():
        raise Unreadable("cells whose order differs from axis to axis are not supported.")
    kept = cells.kind.numpy() != _EMPTY
    kept &= fields.pop("vtkGhostType", np.uint8(0)).astype(np.uint8) & _GHOST == 0
    if not kept.all():
        cells, fields = select(cells, kept), {name: value[kept] for name, value in fields.items()}
    for number in set(np.flatnonzero(np.bincount(cells.kind)).tolist()) - set(CELL_TYPES.values()):
        raise Unreadable(unsupported(pyvista.CellType(number).name.lower()))
    contents.cells, contents.cell_fields = wedges_turned(without_aliases(cells)), fields
    return contents


def to_grid(contents: Contents) -> Any:
    cells = wedges_turned(_drawable(contents))
    if (rows := np.flatnonzero(cells.kind == _POLYHEDRON)).size:
        # VTK takes a polyhedron as its number of faces, and each face as its size and nodes.
        streams = [
            [len(faces), *(entry for face in faces for entry in [len(face), *face.tolist()])]
            for faces in list_cells(select(cells, rows))["polyhedron"]
        ]
        cells = _replaced(cells, rows, np.concatenate(streams), np.array(list(map(len, streams))))
    grid = pyvista.UnstructuredGrid(counted(cells), cells.kind.byte().numpy(), contents.xyz())
    return _with_fields(grid, contents, slice(None))


def to_polydata(contents: Contents) -> Any:
    """The cells sorted into vertices, lines, polygons and strips, which is all that it holds."""
    cells = _drawable(contents)
    rank = dims(cells).clip(max=2) + (cells.kind.numpy() == CELL_TYPES["triangle_strip"])
    parts = {
        name: counted(select(cells, rank == i))
        for i, name in enumerate(("verts", "lines", "faces", "strips"))
        if (rank == i).any()
    }
    surface = pyvista.PolyData(contents.xyz(), **parts)
    return _with_fields(surface, contents, rank.argsort(kind="stable"))


def _cells(grid: Any) -> Cells:
    offsets = pyvista.convert_array(grid.GetCells().GetOffsetsArray())
    nodes = np.array(grid.cell_connectivity, np.int64)
    cells = numbered_cells(nodes, np.diff(offsets), grid.celltypes)
    if len(cells.size) != len(cells.kind) or cells.size.sum() != len(nodes) or cells.size.min() < 0:
        raise Unreadable("its cells' offsets, nodes and types do not fit together.")
    if (rows := np.flatnonzero(grid.celltypes == _POLYHEDRON)).size:
        stored = as_cells([("polyhedron", [_faces(grid, row) for row in rows.tolist()])])
        cells = _replaced(cells, rows, stored.nodes.numpy(), stored.size.numpy())
    return cells


def _faces(grid: Any, cell: int) -> list[list[int]]:
    ids = vtkIdList()
    grid.GetFaceStream(cell, ids)
    stream = map(ids.GetId, range(ids.GetNumberOfIds()))
    return [[next(stream) for _ in range(next(stream))] for _ in range(next(stream, 0))]


def _replaced(cells: Cells, rows: np.ndarray, nodes: np.ndarray, size: np.ndarray) -> Cells:
    """The cells with other entries for those in ``rows``."""
    first, sizes = starts(cells.size.numpy()), cells.size.numpy().copy()
    first[rows], sizes[rows] = len(cells.nodes) + starts(size), size
    return numbered_cells(gather(np.append(cells.nodes, nodes), first, sizes), sizes, cells.kind)


def _drawable(contents: Contents) -> Cells:
    """Viewers draw only cells, so a cloud gets a vertex at each point."""
    if len(contents.cells.size):
        return contents.cells
    return as_cells([("vertex", torch.arange(len(contents.points))[:, None])])


def _arrays(attributes: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(array) for name, array in attributes.items()}


def _with_fields(mesh: Any, contents: Contents, cell_order: Any) -> Any:
    for name, value in contents.fields_and_masks().items():
        mesh.point_data.set_array(value.reshape(len(value), -1), name)
    for name, value in contents.cell_fields_and_masks().items():
        mesh.cell_data.set_array(value.reshape(len(value), -1)[cell_order], name)
    for name, entry in contents.case_fields.items():
        if isinstance(entry, str):  # pyvista takes only ASCII.
            text = vtkStringArray()
            text.SetName(name)
            text.InsertNextValue(entry)
            mesh.GetFieldData().AddArray(text)
        else:
            mesh.field_data.set_array(entry.ravel(), name)
    return mesh
