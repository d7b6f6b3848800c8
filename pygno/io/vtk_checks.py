"""What VTK's readers take on trust, and then hang or end the process on: a file's own counts."""

import html
import math
import mmap
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pygno.cells.elements import CELL_TYPES
from pygno.io.contents import MAX_COMPRESSION, Unreadable
from pygno.io.numbers import Numbers
from pygno.io.vtk_arrays import Array, Tag

# A grid with no values takes no room in its file. One with more points is taken for damaged.
_BARE_GRID = 10**8

_TAG = re.compile(rb"""<(\w+)((?:\s+[\w:]+\s*=\s*(?:"[^"]*"|'[^']*'))*)\s*/?>""")
_OPTION = re.compile(r"""(\w+)\s*=\s*["'](.*?)["']""")
_CELL_LISTS = ("Cells", "Verts", "Lines", "Strips", "Polys")
# These have a row for each cell. The others' lengths follow from them.
_PER_CELL = ("offsets", "faceoffsets", "polyhedron_offsets")
_POINTERS = (*_PER_CELL, "face_offsets", "polyhedron_to_faces")

_LEGACY_LISTS = (b"CELLS", b"VERTICES", b"LINES", b"POLYGONS", b"TRIANGLE_STRIPS")
_LEGACY_TABLES = [*_LEGACY_LISTS, b"POINTS", b"CELL_TYPES", b"POINT_DATA", b"CELL_DATA"]
_LEGACY_TABLES += [b"DIMENSIONS", b"._COORDINATES", rb"FIELD \S+", rb"SCALARS \S+ \w+"]
# A keyword with its counts, or the name, shape and type of an array in a FIELD.
_LEGACY_COUNTS = re.compile(
    rb"\n[ \t]*(?=[A-Za-z_])(?i:(%s)((?:[ \t]+\d+)+)" % b"|".join(_LEGACY_TABLES)
    + rb"|\S+((?: \d+){2}) (?:float|double|int|long|short|char|unsigned|vtk))"
)


def check_legacy(raw: bytes) -> None:
    header = re.match(rb"(?i).*?(\d+)\.\d+.*\n.*\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", raw)
    if not header:
        return  # VTK refuses it.
    is_binary = header[2].upper() == b"BINARY"
    lines = list(_LEGACY_COUNTS.finditer(raw, header.end()))
    keywords = [(line[1] or b"").upper() for line in lines]
    is_bare = not {b"POINTS", b"POINT_DATA", b"CELL_DATA"} & set(keywords)
    for keyword, line in zip(keywords, lines, strict=True):
        counts = list(map(int, (line[2] or line[3]).split()))
        if keyword == b"DIMENSIONS":
            _check_count(_cells(counts), _BARE_GRID if is_bare else len(raw))
        else:
            _check_count(max(counts) if keyword else math.prod(counts), len(raw))
        if keyword in _LEGACY_LISTS and int(header[1]) < 5:
            _check_cell_list(_below(line, is_binary, counts[-1]), counts[0])
        if keyword == b"CELL_TYPES" and b"CELLS" in keywords:
            rows = np.flatnonzero(_below(line, is_binary, counts[0]) == CELL_TYPES["polyhedron"])
            if len(rows):
                cells = _legacy_cells(lines[keywords.index(b"CELLS")], is_binary, int(header[1]))
                _check_polyhedra(cells[row] for row in rows)
    # VTK makes up what is missing from an image's geometry.
    if header[3].upper() == b"STRUCTURED_POINTS":
        for keyword in (rb"DIMENSIONS", rb"ORIGIN", rb"(SPACING|ASPECT_RATIO)"):
            if not re.search(rb"(?i)\n\s*%s(\s+\S+){3}\s" % keyword, raw):
                raise Unreadable("it lacks DIMENSIONS, ORIGIN or SPACING. Is the file cut short?")


def _below(line: re.Match[bytes], is_binary: bool, count: int, dtype: str = "i4") -> np.ndarray:
    """The whole numbers that follow a line of a legacy file."""
    raw = line.string
    start = raw.index(b"\n", line.end()) + 1
    if is_binary:
        return Numbers.from_bytes(memoryview(raw)[start:], ">").take(count, dtype)
    end = re.compile(rb"[A-Za-z]").search(raw, start)
    return Numbers.from_text(raw[start : end and end.start()], np.int64).take(count, dtype)


def _legacy_cells(line: re.Match[bytes], is_binary: bool, version: int) -> list[np.ndarray]:
    """The entries of each cell under ``CELLS``."""
    count, total = map(int, line[2].split())
    if version < 5:
        values, cells, end = _below(line, is_binary, total), [], 0
        for _ in range(count):
            start, end = end + 1, end + 1 + values[end]
            cells.append(values[start:end])
        return cells
    heads = re.compile(rb"(?i)\n(?:OFFSETS|CONNECTIVITY) (\w+)").finditer(line.string, line.end())
    offsets, values = (
        _below(head, is_binary, n, "i8" if re.search(rb"64|long", head[1]) else "i4")
        for n, head in zip((count, total), heads, strict=False)
    )
    if offsets[0] != 0 or offsets[-1] != total or (np.diff(offsets) < 0).any():
        raise Unreadable("its cells' offsets and nodes do not fit together.")
    return np.split(values, offsets[1:-1])


def _check_polyhedra(cells: Iterable[np.ndarray]) -> None:
    """Each must be its number of faces, followed by a list of as many."""
    for cell in cells:
        _check_cell_list(cell[1:], cell[0])


def _check_cell_list(values: np.ndarray, count: int) -> None:
    """Each of ``count`` cells must be its size followed by that many entries."""
    step = int(values[0]) + 1 if len(values) else 1
    if len(values) == count * step and (values[::step] == step - 1).all():
        return
    flat, position = np.ascontiguousarray(values).data, 0
    while 0 <= position < len(flat) and flat[position] >= 0:
        position, count = position + flat[position] + 1, count - 1
    if count or position != len(flat):
        raise Unreadable("the sizes of its cells do not add up to what it declares.")


def check_xml(path: Path, parents: tuple[Path, ...] = (), is_part: bool = False) -> None:
    """Checks the file, and those that it names as its pieces. A part need not fill its grid."""
    if path.resolve() in parents:
        raise Unreadable(f"{path.name} is a piece of itself.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as raw:
        tags = []
        for tag in _TAG.finditer(raw):
            options = dict(_OPTION.findall(tag[2].decode(errors="replace")))
            tags.append((tag[1].decode(), options, tag.end()))
            if tag[1] == b"AppendedData":
                break
        _check_arrays(tags, raw)
    if not is_part:
        _check_extents(tags)
    for name, options, _ in tags:
        if name in ("Piece", "DataSet") and (source := options.get("Source", options.get("file"))):
            piece = path.parent / html.unescape(source)
            # VTK passes over a piece that is missing, in some kinds of file without a word.
            if not piece.is_file() or not piece.stat().st_size:
                raise Unreadable(f"its piece {source} is missing.")
            check_xml(piece, (*parents, path.resolve()), is_part=name == "Piece")


def _check_arrays(tags: list[Tag], raw: mmap.mmap) -> None:
    counts: dict[str, int] = {}
    lists: list[tuple[int, dict[str, Array]]] = []
    section = ""
    for tag in tags:
        name, options, _ = tag
        if name == "Piece":
            counts = {
                key: int(options.get(f"NumberOf{key}", 0)) for key in ("Points", *_CELL_LISTS)
            }
            _check_count(max(counts.values()), len(raw) * MAX_COMPRESSION)
            counts["CellData"] = sum(counts[key] for key in _CELL_LISTS)
            if "Extent" in options:
                counts["Points"], counts["CellData"] = _sizes(options["Extent"])
            counts["PointData"] = counts["Points"]
        elif name in ("FieldData", "Coordinates", *counts):
            section = name
            if name in _CELL_LISTS:
                lists.append((counts[name], {}))
        elif name == "DataArray" and counts.get(section) != 0:
            array, key = Array(raw, tag, tags[0], tags[-1]), options.get("Name", "")
            if section in _CELL_LISTS:
                lists[-1][1][key] = array
            if not (section in _CELL_LISTS and key.startswith(("face", "polyhedron"))):
                count = int(options.get("NumberOfTuples", counts.get(section, 0)))
                count *= int(options.get("NumberOfComponents") or 1)
                count //= 8 if options.get("type") == "Bit" else 1
                _check_count(count, max(array.room, len(raw)))
    for rows, arrays in lists:
        _check_pointers(rows, arrays)


def _check_pointers(rows: int, arrays: dict[str, Array]) -> None:
    """VTK allocates by the greatest entry of these arrays, and follows them unchecked."""
    has_faces = np.zeros(1, bool)
    for name in arrays.keys() & _POINTERS:
        values = arrays[name].values(rows if name in _PER_CELL else None, name == "offsets")
        _check_count(int(values.max(initial=0)), max(array.room for array in arrays.values()))
        if name == "faceoffsets":  # -1 for a cell that is no polyhedron
            cells = np.split(arrays["faces"].values().astype(np.int64), values[values > 0])
            _check_polyhedra(filter(len, cells[:-1]))
            has_faces = values > 0
        elif values.min(initial=0) < 0:
            raise Unreadable(f"its array {name!r} has negative entries.")
        elif name == "polyhedron_offsets":
            has_faces = np.diff(values, prepend=0) > 0
    if rows and "types" in arrays:
        polyhedra = np.flatnonzero(arrays["types"].values(rows) == CELL_TYPES["polyhedron"])
        if not np.isin(polyhedra, np.flatnonzero(has_faces)).all():
            raise Unreadable("it has a polyhedron without faces.")


def _check_extents(tags: list[Tag]) -> None:
    """The pieces of a structured grid must fill it, or VTK leaves values unset."""
    pieces = sum(_sizes(o["Extent"])[1] for name, o, _ in tags if name == "Piece" and "Extent" in o)
    has_values = any(name in ("DataArray", "PDataArray") for name, _, _ in tags)
    for _, options, _ in tags:
        if "WholeExtent" in options:
            room = pieces if has_values else min(pieces, _BARE_GRID)
            _check_count(_sizes(options["WholeExtent"])[1], room)


def _sizes(extent: str) -> tuple[int, int]:
    """The numbers of points and of cells of a structured grid."""
    bounds = list(map(int, extent.split()))
    shape = [high - low + 1 for low, high in zip(bounds[::2], bounds[1::2], strict=True)]
    return math.prod(shape), _cells(shape)


def _cells(shape: list[int]) -> int:
    return math.prod(max(n - 1, 1) for n in shape)


def _check_count(count: int, room: int) -> None:
    if count > room:
        raise Unreadable(f"it declares {count:,} values, more than it can hold. Is it cut short?")
