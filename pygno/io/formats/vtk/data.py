"""The data sets of pyvista and VTK. pyvista takes a second to import, and only writing needs it."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pygno.cells.elements import CELL_TYPES, unsupported
from pygno.cells.storage import Cells, list_cells
from pygno.io.blocks import GroupedBlock, join_blocks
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
from pygno.io.contents import Contents, Steps, Unreadable
from pygno.io.formats.vtk.process import load
from pygno.memory import free_memory
from pygno.quadrature.inputs import as_cells

Leaf = dict[str, Any]

_POLYHEDRON = CELL_TYPES["polyhedron"]
_EMPTY = 0
# The bits of vtkGhostType for a cell that another piece owns, that is refined, or that is hidden.
_GHOST = 1 | 8 | 32


def steps_of(
    reader: str,
    path: Path,
    join: Callable[[list[Leaf]], Contents],
    adapted: Callable[[Path], contextlib.AbstractContextManager[Path]] = contextlib.nullcontext,
) -> Steps:
    """The times of a file that one of VTK's readers opens. The last comes with their list."""

    def loaded(time: float | None) -> dict[str, Any]:
        with adapted(path) as file:
            return load(reader, file, time)

    last = loaded(None)
    *earlier, end = sorted(set(last["times"])) or [0.0]

    def at(time: float) -> Contents:
        return join((last if time == end else loaded(time))["leaves"]).at(time)

    return [functools.partial(at, time) for time in (*earlier, end)]


def from_dataset(mesh: Any) -> Contents:
    from pygno.io.formats.vtk.worker import leaves

    found = list(leaves(mesh, free_memory()))
    for key in {"point_data", "cell_data"} & found[-1].keys():  # with booleans and complex numbers
        found[-1][key] = {name: np.asarray(value) for name, value in getattr(mesh, key).items()}
    return from_leaves(found)


def from_leaves(leaves: list[Leaf]) -> Contents:
    found = blocks_of(leaves)
    if len(found) == 1 and len(found[0].names) < 2:  # It is the whole, and no part.
        contents = found[0].contents
    else:
        contents = join_blocks(found)
    if leaves and "points" not in leaves[-1]:
        _add_field_data(contents, leaves[-1])
    return contents


def blocks_of(leaves: list[Leaf]) -> list[GroupedBlock]:
    return [
        GroupedBlock(tuple(leaf["names"]), _from_leaf(leaf)) for leaf in leaves if "points" in leaf
    ]


def _add_field_data(contents: Contents, leaf: Leaf) -> None:
    for name, value in leaf["field_data"].items():
        if value.dtype.kind in "biuf" and value.size:
            contents.case_fields[name] = value.reshape((1,) if value.size == 1 else (1, -1)).copy()
        elif value.dtype.kind == "U" and value.size == 1:
            contents.case_fields[name] = str(value.item())
        elif value.size:
            contents.leave_out([name], "field data must be numbers, or one text")


def _from_leaf(leaf: Leaf) -> Contents:
    contents = Contents(leaf["points"], point_fields=dict(leaf["point_data"]))
    contents.point_fields.pop("vtkGhostType", None)
    _add_field_data(contents, leaf)
    if not len(leaf["types"]) and not any(len(part) > 1 for part in leaf.get("cells", [])):
        return contents
    fields, cells = dict(leaf["cell_data"]), _cells(leaf)
    if np.ptp(fields.get("HigherOrderDegrees", [[0]]), axis=1).any():
        raise Unreadable("cells whose order differs from axis to axis are not supported.")
    kept = cells.kind.numpy() != _EMPTY
    kept &= fields.pop("vtkGhostType", np.uint8(0)).astype(np.uint8) & _GHOST == 0
    if not kept.all():
        cells, fields = select(cells, kept), {name: value[kept] for name, value in fields.items()}
    for number in set(np.flatnonzero(np.bincount(cells.kind)).tolist()) - set(CELL_TYPES.values()):
        from pyvista import CellType

        raise Unreadable(unsupported(CellType(number).name.lower()))
    contents.cells, contents.cell_fields = _upright(without_aliases(cells), leaf["points"]), fields
    return contents


def _cells(leaf: Leaf) -> Cells:
    offsets, nodes = leaf["cells"]
    cells = numbered_cells(nodes.astype(np.int64), np.diff(offsets), leaf["types"])
    if len(cells.size) != len(cells.kind) or cells.size.sum() != len(nodes) or cells.size.min() < 0:
        raise Unreadable("its cells' offsets, nodes and types do not fit together.")
    if (rows := np.flatnonzero(leaf["types"] == _POLYHEDRON)).size:
        if "polyhedra" not in leaf or (np.diff(leaf["polyhedra"][0])[rows] < 1).any():
            raise Unreadable("it has a polyhedron without faces.")
        (ends, corners), (bounds, faces) = leaf["faces"], leaf["polyhedra"]
        count = np.diff(bounds)[rows]
        faces = gather(faces, bounds[rows], count)
        size = np.diff(ends)[faces]
        nodes = gather(corners, ends[faces], size)
        closed = np.insert(nodes, size.cumsum(), nodes[starts(size)])
        cells = _replaced(cells, rows, closed, np.add.reduceat(size + 1, starts(count)))
    return cells


def _upright(cells: Cells, points: np.ndarray) -> Cells:
    """A file does not say which of VTK's two orders its wedges have, but their volumes do."""
    wedges = select(cells, (cells.kind.numpy() == CELL_TYPES["wedge"]) & (cells.size.numpy() == 6))
    corners = points.take(wedges.nodes.numpy().reshape(-1, 6)[:, :4], 0, mode="clip")
    signs = np.sign(np.linalg.det(corners[:, 1:] - corners[:, :1]))
    return wedges_turned(cells) if signs.sum() < 0 else cells


def to_grid(contents: Contents) -> Any:
    import pyvista

    cells = _drawable(contents)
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
    import pyvista

    cells = _drawable(contents)
    rank = dims(cells).clip(max=2) + (cells.kind.numpy() == CELL_TYPES["triangle_strip"])
    parts = {
        name: counted(select(cells, rank == i))
        for i, name in enumerate(("verts", "lines", "faces", "strips"))
        if (rank == i).any()
    }
    surface = pyvista.PolyData(contents.xyz(), **parts)
    return _with_fields(surface, contents, rank.argsort(kind="stable"))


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


def _with_fields(mesh: Any, contents: Contents, cell_order: Any) -> Any:
    from vtkmodules.vtkCommonCore import vtkStringArray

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
