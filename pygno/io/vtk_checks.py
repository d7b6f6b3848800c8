"""What VTK's readers take on trust, and then hang or end the process on: a file's own counts."""

import base64
import html
import math
import mmap
import re
from pathlib import Path

import numpy as np

from pygno.io.contents import MAX_COMPRESSION, Unreadable
from pygno.io.numbers import Numbers

# A grid with no values takes no room in its file. One with more points is taken for damaged.
_BARE_GRID = 10**8

_TAG = re.compile(rb"""<(\w+)((?:\s+[\w:]+\s*=\s*(?:"[^"]*"|'[^']*'))*)\s*/?>""")
_OPTION = re.compile(r"""(\w+)\s*=\s*["'](.*?)["']""")
_CELL_LISTS = ("Cells", "Verts", "Lines", "Strips", "Polys")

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
            start = raw.index(b"\n", line.end()) + 1
            if header[2].upper() == b"BINARY":
                numbers = Numbers.from_bytes(memoryview(raw)[start:], ">")
            else:
                end = re.compile(rb"[A-Za-z]").search(raw, start)
                numbers = Numbers.from_text(raw[start : end and end.start()], np.int64)
            _check_cell_list(numbers.take(counts[-1], "i4"), counts[0])
    # VTK makes up what is missing from an image's geometry.
    if header[3].upper() == b"STRUCTURED_POINTS":
        for keyword in (rb"DIMENSIONS", rb"ORIGIN", rb"(SPACING|ASPECT_RATIO)"):
            if not re.search(rb"(?i)\n\s*%s(\s+\S+){3}\s" % keyword, raw):
                raise Unreadable("it lacks DIMENSIONS, ORIGIN or SPACING. Is the file cut short?")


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


_Tags = list[tuple[str, dict[str, str], int]]  # the name, the options, and where the tag ends


def _check_arrays(tags: _Tags, raw: mmap.mmap) -> None:
    counts: dict[str, int] = {}
    rows = 0
    for name, options, end in tags:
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
            rows = counts.get(name, 0)
        elif name == "DataArray" and not options.get("Name", "").startswith(("face", "polyhedron")):
            count = int(options.get("NumberOfTuples", rows))
            count *= int(options.get("NumberOfComponents") or 1)
            count //= 8 if options.get("type") == "Bit" else 1
            if count > len(raw):
                _check_count(count, _unpacked_size(tags, options, end, raw))
            if (options.get("Name"), options.get("format")) == ("offsets", "ascii"):
                last = raw[end : raw.find(b"<", end)].rsplit(maxsplit=1)[-1:]
                _check_count(max(map(int, last), default=0), len(raw))


def _unpacked_size(tags: _Tags, array: dict[str, str], start: int, raw: mmap.mmap) -> int:
    """At most how many bytes an array holds. If compressed, it opens with blocks × their size."""
    file, (_, appended, end) = tags[0][1], tags[-1]
    if not file.get("compressor") or array.get("format") not in ("binary", "appended"):
        return len(raw)
    word = np.dtype(file.get("header_type", "UInt32").lower())
    word = word.newbyteorder(">" if file.get("byte_order") == "BigEndian" else "<")
    if array["format"] == "appended":
        start = raw.find(b"_", end) + 1 + int(array["offset"])
    head = raw[start : start + 1000]
    if array["format"] == "binary" or appended.get("encoding") != "raw":
        head = base64.b64decode(head.lstrip()[: 3 * word.itemsize])
    return min(math.prod(np.frombuffer(head, word, 2).tolist()), len(raw) * MAX_COMPRESSION)


def _check_extents(tags: _Tags) -> None:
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
