"""PLY, text and binary. trimesh cannot read binary faces of mixed sizes, and splits the quads."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pygno.cells.elements import CELL_TYPES
from pygno.io.columns import from_columns, to_columns
from pygno.io.connectivity import face_cells, flat_faces, listed_cells, numbered_cells, runs
from pygno.io.contents import Contents, Unreadable
from pygno.io.numbers import Numbers

FORMAT = "PLY"

_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}
# Beside these names, PLY has NumPy's own: int8, float32 and so on.
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
# A field cannot be written under the name of a coordinate.
_ESCAPES = {axis: f"field:{axis}" for axis in "xyz"}
_NAMES = {escape: name for name, escape in _ESCAPES.items()}


class _Property(NamedTuple):
    name: str
    dtype: str
    length_dtype: str | None  # None unless it is a list


class _Table(NamedTuple):
    scalars: dict[str, np.ndarray]
    lists: dict[str, tuple[np.ndarray, np.ndarray]]  # all the values, and each row's length


def read(path: Path) -> Contents:
    raw = path.read_bytes()
    end = re.search(rb"(?m)^[ \t]*end_header[ \t\r]*\n", raw)
    if not end:
        raise Unreadable("it has no end_header. It is cut short, or is not PLY.")
    encoding, elements = _header(raw[: end.start()].decode(errors="replace"))
    if encoding == "ascii":
        numbers = Numbers.from_text(raw[end.end() :])
    else:
        numbers = Numbers.from_bytes(memoryview(raw)[end.end() :], _BYTE_ORDERS[encoding])
    tables = {name: _table(numbers, *layout) for name, layout in elements.items() if layout[0]}
    numbers.finish()

    vertex = tables["vertex"].scalars
    contents = Contents(np.column_stack([vertex.pop(axis) for axis in "xyz" if axis in vertex]))
    contents.point_fields = {_NAMES.get(k, k): v for k, v in from_columns(vertex).items()}
    if "face" in tables:
        contents.cells = face_cells(*_nodes(tables["face"]))
        contents.cell_fields = from_columns(tables["face"].scalars)
    elif "tristrips" in tables:
        nodes, size = _nodes(tables["tristrips"])
        nodes = np.insert(nodes, size.cumsum(), -1)  # -1 ends a strip.
        strips = (strip[:-1] for strip in np.split(nodes, np.flatnonzero(nodes < 0) + 1))
        rows = [strip.tolist() for strip in strips if len(strip)]
        contents.cells = listed_cells(rows, CELL_TYPES["triangle_strip"])
    elif "edge" in tables:
        edge = tables["edge"].scalars
        nodes = np.column_stack([edge.pop("vertex1"), edge.pop("vertex2")])
        size, kind = np.full(len(nodes), 2), np.full(len(nodes), CELL_TYPES["line"])
        contents.cells, contents.cell_fields = numbered_cells(nodes.ravel(), size, kind), edge
    return contents


def write(path: Path, contents: Contents) -> None:
    faces = flat_faces(contents.cells)
    fields = {_ESCAPES.get(name, name): v for name, v in contents.fields_and_masks().items()}
    vertex = _records(dict(zip("xyz", contents.xyz().T, strict=True)) | fields)
    face = _records(contents.cell_fields if len(faces.size) == len(contents.cells.size) else {})
    # Many readers take only a byte for the number of a face's nodes.
    length = "uchar" if (faces.size < 256).all() else "uint"
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(contents.points)}"]
    lines += [*_declarations(vertex), f"element face {len(faces.size)}"]
    lines += [f"property list {length} int vertex_indices", *_declarations(face), "end_header\n"]
    with path.open("wb") as file:
        file.write("\n".join(lines).encode())
        file.write(_packed(list(vertex.values())))
        for _, rows, index in runs(faces):
            size = np.full(len(index), index.shape[1], f"<{_TYPES[length]}")
            file.write(_packed([size, index.astype("<i4"), *(c[rows] for c in face.values())]))


def _header(text: str) -> tuple[str, dict[str, tuple[int, list[_Property]]]]:
    encoding, elements = "", {}
    properties: list[_Property] = []
    for keyword, *words in filter(None, map(str.split, text.splitlines())):
        if keyword == "format":
            encoding = words[0]
        elif keyword == "element":
            properties = []
            elements[words[0]] = int(words[1]), properties
        elif keyword == "property":
            *length, dtype = (_TYPES.get(word, word) for word in words[:-1])
            properties.append(_Property(words[-1], dtype, length[-1] if length else None))
    return encoding, elements


def _table(numbers: Numbers, count: int, properties: list[_Property]) -> _Table:
    """Takes all rows at once if their lists are as long as the first row's, else one by one."""
    start = numbers.position
    first = _row(numbers, properties)
    span, numbers.position = numbers.position - start, start
    has_lists = any(p.length_dtype for p in properties)
    if count * span <= numbers.left or not has_lists:
        layout = []
        for p, value in zip(properties, first, strict=True):
            layout += [(p.length_dtype or "u1", int(bool(p.length_dtype))), (p.dtype, len(value))]
        try:
            parts = numbers.table(count, *layout)
        except Unreadable:
            if not has_lists:
                raise
        else:
            lengths, values = parts[::2], parts[1::2]
            if all((k == v.shape[1]).all() for k, v in zip(lengths, values, strict=True)):
                return _named(properties, [(v.ravel(), np.full(count, v.shape[1])) for v in values])
        numbers.position = start
    columns = zip(*(_row(numbers, properties) for _ in range(count)), strict=True)
    return _named(properties, [(np.concatenate(c), np.array([*map(len, c)])) for c in columns])


def _row(numbers: Numbers, properties: list[_Property]) -> list[np.ndarray]:
    return [
        numbers.take(numbers.one(p.length_dtype) if p.length_dtype else 1, p.dtype)
        for p in properties
    ]


def _named(properties: list[_Property], columns: list[tuple[np.ndarray, np.ndarray]]) -> _Table:
    pairs = list(zip(properties, columns, strict=True))
    scalars = {p.name: values for p, (values, _) in pairs if not p.length_dtype}
    return _Table(scalars, {p.name: column for p, column in pairs if p.length_dtype})


def _nodes(table: _Table) -> tuple[np.ndarray, np.ndarray]:
    return table.lists["vertex_indices" if "vertex_indices" in table.lists else "vertex_index"]


def _records(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns whose names are one word, each in a type of PLY's that loses nothing."""
    records = {}
    for name, column in to_columns(fields).items():
        if name.split() == [name]:
            kinds = ("f4", "f8") if column.dtype.kind == "f" else ("u1", "i4", "f8")
            with np.errstate(over="ignore"):
                exact = (k for k in kinds if np.array_equal(column.astype(k), column))
                records[name] = column.astype("<" + next(exact, "f8"))
    return records


def _declarations(records: dict[str, np.ndarray]) -> list[str]:
    names = {code: name for name, code in _TYPES.items()}
    return [f"property {names[column.dtype.str[1:]]} {name}" for name, column in records.items()]


def _packed(columns: list[np.ndarray]) -> bytes:
    rows = [
        np.ascontiguousarray(column).view(np.uint8).reshape(len(column), -1) for column in columns
    ]
    return np.hstack(rows).tobytes()
