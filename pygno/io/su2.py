"""SU2 meshes. meshio's reader takes a file that is cut short, or its last zone, for the whole."""

import re
from pathlib import Path
from typing import TextIO

import numpy as np

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import Cells
from pygno.io.connectivity import dims, listed_cells, runs, select, starts, wedges_turned
from pygno.io.contents import Contents, Unreadable, text_of

FORMAT = "SU2"

_KINDS = ("vertex", "line", "triangle", "quad", "tetra", "hexahedron", "wedge", "pyramid")
_NODES = {ELEMENTS[name].number: ELEMENTS[name].nodes for name in _KINDS}


def read(path: Path) -> Contents:
    text = re.sub(r"%.*", "", text_of(path))
    _, *parts = re.split(r"^[ \t]*(\w+)[ \t]*=(.*)", text, flags=re.MULTILINE)
    sections = list(zip(map(str.upper, parts[::3]), parts[1::3], parts[2::3], strict=True))
    keys = [key for key, _, _ in sections]
    for key in ("NDIME", "NELEM", "NPOIN"):
        if key not in keys:
            raise Unreadable(f"it has no {key}= line. It is cut short, or is not an SU2 mesh.")
        if keys.count(key) > 1:
            raise Unreadable("it has several zones, which is not supported. Save each to a file.")
    values = {key: value for key, value, _ in sections}
    if keys.count("MARKER_ELEMS") != int(values.get("NMARK", 0)):
        raise Unreadable("it does not hold as many markers as NMARK= declares.")

    dim = int(values["NDIME"])
    points = np.loadtxt(_rows(*sections[keys.index("NPOIN")]), usecols=range(dim), ndmin=2)
    contents, cells, kinds, marker = Contents(points), [], [], ""
    for key, value, body in sections:
        if key == "MARKER_TAG":
            marker = value.strip()
        elif key in ("NELEM", "MARKER_ELEMS"):
            first = len(cells)
            for row in _rows(key, value, body):
                number, *rest = map(int, row.split())
                if number not in _NODES:
                    raise Unreadable(f"elements of type {number} are not supported.")
                cells.append(rest[: _NODES[number]])  # The element's own number may follow.
                kinds.append(number)
            if key == "MARKER_ELEMS":
                nodes = [node for cell in cells[first:] for node in cell]
                contents.add_to_group(marker, np.array(nodes, np.int64))
    contents.cells = wedges_turned(listed_cells(cells, kinds))
    return contents


def write(path: Path, contents: Contents) -> None:
    """A side goes to the first group that has all its nodes, if the groups are sets of sides."""
    cells, dim = wedges_turned(contents.cells), dims(contents.cells)
    top = int(dim.max(initial=0))
    if top < 2 or contents.points[:, top:].any():
        raise ValueError("it holds only planar and solid meshes")
    sides, markers = select(cells, dim == top - 1), {}
    unmarked = np.ones(len(sides.size), bool)
    for name, nodes in contents.groups.items():
        inside = np.logical_and.reduceat(np.isin(sides.nodes, nodes), starts(sides.size.numpy()))
        if np.array_equal(np.unique(select(sides, inside & unmarked).nodes), nodes):
            markers[name] = select(sides, inside & unmarked)
            unmarked &= ~inside
    if unmarked.any():
        markers["unmarked"] = select(sides, unmarked)
    with path.open("w", encoding="utf-8") as file:
        file.write(f"NDIME= {top}\n")
        _write_cells(file, "NELEM", select(cells, dim == top))
        file.write(f"NPOIN= {len(contents.points)}\n")
        np.savetxt(file, contents.xyz()[:, :top], "%.17g")
        file.write(f"NMARK= {len(markers)}\n")
        for name, marked in markers.items():
            file.write(f"MARKER_TAG= {name}\n")
            _write_cells(file, "MARKER_ELEMS", marked)


def _rows(key: str, value: str, body: str) -> list[str]:
    rows = [row for row in body.splitlines() if row.strip()]
    count = int(value.split()[0])
    if len(rows) != count:
        raise Unreadable(f"{key}= declares {count} rows, but {len(rows)} follow.")
    return rows


def _write_cells(file: TextIO, key: str, cells: Cells) -> None:
    file.write(f"{key}= {len(cells.size)}\n")
    for name, _, index in runs(cells):
        if name not in _KINDS:
            raise ValueError(f"it has no {name} cells")
        np.savetxt(file, index, f"{ELEMENTS[name].number}" + " %d" * index.shape[1])
