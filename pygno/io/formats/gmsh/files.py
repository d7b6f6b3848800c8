"""Gmsh 2.2 and 4.1. meshio fails on SaveAll and quadratic wedges, and ignores the fields' tags."""

import functools
import io
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from pygno.io.connectivity import group_cells, rows_of, tag_name
from pygno.io.contents import Contents, Steps, Unreadable
from pygno.io.formats import results
from pygno.io.formats.gmsh.mesh import Encoding, GmshMesh, Sections, mesh_22, mesh_41
from pygno.io.formats.gmsh.writing import write as write

FORMAT = "Gmsh"

# The parts of each field, by its place and name and then by its time and step number.
Series = dict[tuple[str, str], dict[tuple[float, int], list[bytes]]]

_OPENING = re.compile(rb"\$(\w+)[ \t\r]*\n")


def read(path: Path) -> Steps:
    raw = path.read_bytes()
    if raw.lstrip()[:1] == b"(":
        return results.read(path)  # Fluent has the same suffix.
    sections = _sections(raw)
    header = re.match(rb"\s*(2|4\.1)\S*\s+([01])\s+([48])\s*\n?", b"".join(sections["MeshFormat"]))
    if not header:
        raise Unreadable("it has no $MeshFormat header of Gmsh version 2.2 or 4.1.")
    if len(sections["Nodes"]) != 1 or len(sections["Elements"]) != 1:
        raise Unreadable("it must have one $Nodes and one $Elements. Is the file cut short?")
    byte_order = ">" if header.string[header.end() :].startswith(b"\0") else "<"
    encoding = Encoding(byte_order if header[2] == b"1" else None, f"u{int(header[3])}")
    mesh = (mesh_41 if header[1] == b"4.1" else mesh_22)(sections, encoding)

    names = re.findall(rb'(\d)\s+(\d+)\s+"(.*)"', b"".join(sections["PhysicalNames"]))
    named = {(int(dim), int(tag)): name.decode(errors="replace") for dim, tag, name in names}
    physical = [(named.get(key) or tag_name(*key), rows) for key, rows in mesh.physical]
    group_cells(mesh.contents, physical)
    if sections["ElementNodeData"]:
        mesh.contents.leave_out(["$ElementNodeData"], "it has several values at each node")

    series = _series(sections)
    # A field that is given only once holds at every step.
    times = sorted({time for field in series.values() if len(field) > 1 for time in field})
    return [functools.partial(_at, time, series, mesh, encoding) for time in times or [(0.0, 0)]]


def _sections(raw: bytes) -> Sections:
    sections: Sections = defaultdict(list)
    position = 0
    while opening := _OPENING.search(raw, position):
        closing = b"$End" + opening[1]
        end = raw.find(closing, opening.end())
        if end < 0:
            raise Unreadable(f"its ${opening[1].decode()} has no end. The file is cut short.")
        sections[opening[1].decode()].append(memoryview(raw)[opening.end() : end])
        position = end + len(closing)
    if position and raw[position:].lstrip().startswith(b"$"):
        raise Unreadable("its last section has no end. The file is cut short.")
    return sections


def _series(sections: Sections) -> Series:
    series: Series = defaultdict(lambda: defaultdict(list))
    for place in ("NodeData", "ElementData"):
        for body in map(bytes, sections[place]):
            name, time, (step, *_), _ = _data_header(body)
            series[place, name][time, step].append(body)
    return series


def _data_header(body: bytes) -> tuple[str, float, list[int], int]:
    lines = io.BytesIO(body)
    strings, reals, integers = ([next(lines) for _ in range(int(next(lines)))] for _ in range(3))
    name = strings[0].decode(errors="replace").strip().removeprefix('"').removesuffix('"')
    return name, float(reals[0]) if reals else 0.0, list(map(int, integers)), lines.tell()


def _at(time: tuple[float, int], series: Series, mesh: GmshMesh, encoding: Encoding) -> Contents:
    contents = mesh.contents
    for (place, name), field in series.items():
        parts = field.get(time) if len(field) > 1 else next(iter(field.values()))
        if parts is None:
            contents.leave_out([name], "it has no values at this step")
        elif place == "NodeData":
            contents.point_fields[name] = _values(name, parts, mesh.node_tags, encoding)
        else:
            contents.cell_fields[name] = _values(name, parts, mesh.cell_tags, encoding)
    return contents.at(time[0])


def _values(name: str, parts: list[bytes], tags: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Gives each value to the node or element that it names. The others get NaN."""
    tables = []
    for body in parts:
        _, _, (_, width, count, *_), start = _data_header(body)
        numbers = encoding.numbers(body[start:])
        tables.append(numbers.table(count, ("i4", 1), ("f8", width)))
        numbers.finish()
    given, values = map(np.concatenate, zip(*tables, strict=True))
    rows = rows_of(tags, given[:, 0], "node or element")
    field = np.full((len(tags), values.shape[1]), np.nan)
    field[rows] = values
    if not np.array_equal(field[rows], values, equal_nan=True):
        raise Unreadable(f"field {name!r} gives two values for one place at the same time step.")
    return field[:, 0] if field.shape[1] == 1 else field
