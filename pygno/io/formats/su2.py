"""SU2 meshes. meshio's reader takes a file that is cut short, or its last zone, for the whole."""

import re
from pathlib import Path
from typing import TextIO

import numpy as np
import torch

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import Cells
from pygno.io.connectivity import (
    dims,
    gather,
    group_cells,
    numbered_cells,
    runs,
    select,
    starts,
    wedges_turned,
)
from pygno.io.contents import Contents, Unreadable, text_of
from pygno.io.numbers import read_rows, write_rows

FORMAT = "SU2"

_KINDS = ("vertex", "line", "triangle", "quad", "tetra", "hexahedron", "wedge", "pyramid")

_Section = tuple[str, str, str]  # the key, its value, and the lines below it


def read(path: Path) -> Contents:
    text = re.sub(r"%.*", "", text_of(path))
    _, *parts = re.split(r"\n[ \t]*([A-Za-z]\w*)[ \t]*=(.*)", f"\n{text}")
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

    contents = Contents(_points(sections[keys.index("NPOIN")], int(values["NDIME"])))
    blocks: list[Cells] = []
    markers, marker = [], ""
    for key, value, body in sections:
        if key == "MARKER_TAG":
            marker = value.strip()
        elif key in ("NELEM", "MARKER_ELEMS"):
            first = sum(len(block.size) for block in blocks)
            blocks.append(_cells((key, value, body)))
            if key == "MARKER_ELEMS":
                markers.append((marker, first + np.arange(len(blocks[-1].size))))
    contents.cells = wedges_turned(Cells(*map(torch.cat, zip(*blocks, strict=True))))
    group_cells(contents, markers)
    return contents


def write(path: Path, contents: Contents) -> None:
    """A side goes to the first patch that has it, or group of sides that has all its nodes."""
    cells, dim = wedges_turned(contents.cells), dims(contents.cells)
    top = int(dim.max(initial=0))
    if top < 2 or contents.points[:, top:].any():
        raise ValueError("it holds only planar and solid meshes")
    sides, markers = select(cells, dim == top - 1), {}
    unmarked = np.ones(len(sides.size), bool)
    for name, nodes in contents.groups.items():
        inside = np.logical_and.reduceat(np.isin(sides.nodes, nodes), starts(sides.size.numpy()))
        if name in contents.patches:
            inside = np.isin(np.flatnonzero(dim == top - 1), contents.patches[name])
        if np.array_equal(np.unique(select(sides, inside & unmarked).nodes), nodes):
            markers[name] = select(sides, inside & unmarked)
            unmarked &= ~inside
    if unmarked.any():
        markers["unmarked"] = select(sides, unmarked)
    with path.open("w", encoding="utf-8") as file:
        file.write(f"NDIME= {top}\n")
        _write_cells(file, "NELEM", select(cells, dim == top))
        file.write(f"NPOIN= {len(contents.points)}\n")
        write_rows(file, " ".join(["%r"] * top), contents.xyz()[:, :top])
        file.write(f"NMARK= {len(markers)}\n")
        for name, marked in markers.items():
            file.write(f"MARKER_TAG= {name}\n")
            _write_cells(file, "MARKER_ELEMS", marked)


def _rows(section: _Section, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    key, value, body = section
    values, length = read_rows(body, dtype)
    if len(length) != (count := int(value.split()[0])):
        raise Unreadable(f"{key}= declares {count} rows, but {len(length)} follow.")
    return values, length


def _points(section: _Section, dim: int) -> np.ndarray:
    """Each row is the coordinates, which the node's own number may follow."""
    values, length = _rows(section, np.float64)
    if not len(length) or length.min() < dim:
        raise Unreadable(f"a node lacks some of its {dim} coordinates. Is the file cut short?")
    return values[starts(length)[:, None] + np.arange(dim)]


def _cells(section: _Section) -> Cells:
    """Each row is VTK's type and the nodes, which the element's own number may follow."""
    values, length = _rows(section, np.int64)
    kind, size = values[starts(length)], np.zeros_like(length)
    for name in _KINDS:
        size[kind == ELEMENTS[name].number] = ELEMENTS[name].nodes
    if not size.all():
        raise Unreadable(f"elements of type {kind[size.argmin()]} are not supported.")
    if (length <= size).any():
        raise Unreadable("an element lacks nodes. Is the file cut short?")
    return numbered_cells(gather(values, starts(length) + 1, size), size, kind)


def _write_cells(file: TextIO, key: str, cells: Cells) -> None:
    file.write(f"{key}= {len(cells.size)}\n")
    for name, _, index in runs(cells):
        if name not in _KINDS:
            raise ValueError(f"it has no {name} cells")
        write_rows(file, f"{ELEMENTS[name].number}" + " %d" * index.shape[1], index)
