"""Meshes of meshio, and the formats that are left to it.

``meshio.read`` prints and exits on a bad file, so its readers are called one by one.
"""

import contextlib
import contextvars
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import meshio
import numpy as np
from meshio import _common, _helpers

from pygno.cells.elements import ELEMENTS, family_name
from pygno.cells.storage import list_cells
from pygno.io.connectivity import dims, group_cells, runs, select, without_aliases
from pygno.io.contents import Contents, Unreadable, text_of
from pygno.io.registry import suffix_of
from pygno.quadrature.inputs import as_cells

FORMAT = "mesh data"

# These readers wait for ever at the end of a file that is cut short.
_WAITING = {"mdpa"}
_remarks: contextvars.ContextVar[io.StringIO | None] = contextvars.ContextVar("", default=None)
_Console = _common.Console


def _console(**options: Any) -> Any:
    """The console on which meshio prints, unless this very thread is calling it for pygno."""
    remarks = _remarks.get()
    if remarks is None:
        return _Console(**options)
    return _Console(file=remarks, soft_wrap=True, color_system=None, force_jupyter=False)


_common.Console = _console


@contextlib.contextmanager
def _remarks_kept() -> Iterator[io.StringIO]:
    remarks = io.StringIO()
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)


class _Finite(io.FileIO):
    """A file that raises once its reader keeps asking for more at the end."""

    empty_reads = 0

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        self.empty_reads = 0 if count else self.empty_reads + 1
        if self.empty_reads > 100:
            raise Unreadable("it ends too soon. It is cut short, or is in another format.")
        return count


def read(path: Path) -> Contents:
    name = meshio.extension_to_filetypes[suffix_of(path)][0]
    _check_whole(name, path)
    with contextlib.ExitStack() as stack:
        remarks = stack.enter_context(_remarks_kept())
        source: Any = str(path)
        if name in _WAITING:
            source = stack.enter_context(io.BufferedReader(_Finite(path)))
        contents = from_mesh(_helpers.reader_map[name](source))
    if "End-of-file" in remarks.getvalue() or not len(contents.cells.size):
        raise Unreadable("it lacks its cells or its end. Is the file cut short?")
    if name == "permas" and any(ELEMENTS[kind].order > 1 for kind, _, _ in runs(contents.cells)):
        raise Unreadable("meshio misorders the nodes of curved PERMAS cells. Use linear ones.")
    contents.notes += [f"meshio says: {line}" for line in remarks.getvalue().splitlines()]
    return contents


def _check_whole(name: str, path: Path) -> None:
    """Refuses files that meshio would hang on, or take for whole."""
    for part in (".node", ".ele") if name == "tetgen" else ():
        lines = text_of(path.with_suffix(part)).splitlines()
        if not any(line.partition("#")[0].strip() for line in lines):
            raise Unreadable(f"its {part} file holds no numbers.")
    if name == "dolfin-xml":  # meshio would leave the rows that are missing unset.
        for table in ElementTree.parse(path).iterfind("mesh/*[@size]"):
            if len(table) != int(table.attrib["size"]):
                raise Unreadable(f"it does not hold as many {table.tag} as it declares.")
    if name == "permas" and path.suffix != ".gz" and "$END" not in text_of(path).upper():
        raise Unreadable("it has no $END. Is the file cut short?")


def write(path: Path, contents: Contents) -> None:
    name, mesh = meshio.extension_to_filetypes[suffix_of(path)][0], to_mesh(contents)
    if name not in ("medit", "dolfin-xml"):
        mesh.points = contents.xyz()
    with _remarks_kept():  # What a file lacks is found by reading it back.
        mesh.write(path, name)


def from_mesh(mesh: Any) -> Contents:
    """The arrays of a ``meshio.Mesh``. Its sets of points and of cells become groups."""
    cells = without_aliases(as_cells((block.type, block.data) for block in mesh.cells))
    contents = Contents(np.asarray(mesh.points), cells)
    contents.point_fields = {name: np.asarray(value) for name, value in mesh.point_data.items()}
    contents.cell_fields = {name: np.concatenate(v) for name, v in mesh.cell_data.items() if len(v)}
    contents.point_fields.pop("gmsh:dim_tags", None)
    for name, nodes in mesh.point_sets.items():
        contents.add_to_group(name, np.asarray(nodes, np.int64))
    first = np.cumsum([0] + [len(block.data) for block in mesh.cells])
    for name, parts in mesh.cell_sets.items():
        if name != "gmsh:bounding_entities":
            rows = [
                first[i] + np.asarray(p, np.int64) for i, p in enumerate(parts) if p is not None
            ]
            group_cells(contents, [(name, np.concatenate([first[:0], *rows]))])
    # For Gmsh 2.2, meshio gives the names of the physical groups but makes no sets of them.
    if (tags := contents.cell_fields.get("gmsh:physical")) is not None:
        for name, key in mesh.field_data.items():
            if name not in contents.groups and np.shape(key) == (2,):
                chosen = np.flatnonzero((tags == key[0]) & (dims(cells) == key[1]))
                group_cells(contents, [(name, chosen)])
    return contents


def to_mesh(contents: Contents) -> Any:
    """A ``meshio.Mesh`` with a block for each run of like cells, so that they keep their order."""
    blocks: list[tuple[str, Any]] = []
    spans = []
    for name, rows, index in runs(contents.cells):
        kind, to_vtk = family_name(name), ELEMENTS[name].to_vtk
        if kind == "polyhedron":
            chosen = select(contents.cells, np.arange(rows.start, rows.stop))
            for row, faces in enumerate(list_cells(chosen)[kind], rows.start):
                loops = [face.numpy() for face in faces]
                blocks.append((f"{kind}{len(np.unique(np.concatenate(loops)))}", [loops]))
                spans.append(slice(row, row + 1))
        elif kind in meshio._mesh.topological_dimension:
            blocks.append((kind, index.copy() if to_vtk is None else index[:, to_vtk.argsort()]))
            spans.append(rows)
        else:
            raise ValueError(f"meshio has no {kind} cells")
    fields = contents.cell_fields_and_masks()
    cell_data = {name: [value[rows] for rows in spans] for name, value in fields.items()}
    point_data, groups = dict(contents.point_fields), dict(contents.groups)
    return meshio.Mesh(contents.points, blocks, point_data, cell_data, point_sets=groups)
