"""Point clouds as tables of text: CSV, XYZ and their kin."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pygno.io.columns import from_columns, to_columns
from pygno.io.contents import Contents, Unreadable, open_text, text_of
from pygno.io.formats.table.numbers import is_number, parse_columns, plain_columns
from pygno.io.formats.table.text import DELIMITERS, from_cell, to_cell, without_tail

FORMAT = "CSV or XYZ"
HOLDS_CELLS = False

# A spreadsheet's #N/A or #DIV/0! at the start of a row is a value, and no comment.
_COMMENT = re.compile(r"\s*(?!#N/A|#[A-Z/0]+[!?])(#+|//|%+)")
# A unit may stand apart from its name, and COMSOL adds the time or the parameters after an @.
_SPACED_NAME = re.compile(r"\S+(?: ?[(\[][^)\]]*[)\]])?(?: @ [^\s,;]+(?:[,;] \S+=[^\s,;]+)*)?")
# The names of the coordinates, once case, punctuation and a unit in brackets are gone. A file
# that has one of the earlier spellings may use the later ones for fields.
_AXES = (
    r"points([012])",
    r"(?:coord|coords|coordinate|pos|position)([xyz])",
    r"([xyz])(?:coord|coordinate|pos|position)",
    r"([xyz])",
    r"(easting|northing|elevation)",
)
_AXIS = {"0": 0, "1": 1, "2": 2, "x": 0, "y": 1, "z": 2, "easting": 0, "northing": 1}
_AXIS["elevation"] = 2


class _Layout(NamedTuple):
    first: int  # the first line that may hold data
    delimiter: str
    names: list[str]  # empty if there is no header
    width: int
    declared: int | None = None  # of the points, if a line above them gives it


def read(path: Path) -> Contents:
    with open_text(path) as file:
        layout = _layout(line.rstrip("\n") for line in file)
    names = [from_cell(name) for name in layout.names]
    if not names:
        return _unnamed(path, layout)
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise Unreadable(f"{count} of its columns are called {name!r}. Rename them.")
    axes = coordinate_columns(names)
    columns = _columns(path, layout, axes)
    contents = Contents(np.column_stack([columns.pop(i) for i in axes]))
    labels = [name or f"column_{i + 1}" for i, name in enumerate(names)]
    contents.point_fields = from_columns({labels[i]: column for i, column in columns.items()})
    words = (name for i, name in enumerate(labels) if i not in columns and i not in axes)
    contents.leave_out(words, "a field must hold numbers")
    contents.notes += _doubts(names, axes)
    if garbled := [name for name in names if "\ufffd" in name]:
        contents.notes.append(f"the column name {garbled[0]!r} is garbled. Save the file as UTF-8")
    return contents


def write(path: Path, contents: Contents) -> None:
    delimiter = {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower(), " ")
    fields = to_columns(contents.fields_and_masks())
    points = contents.xyz() if delimiter == " " else contents.xyz()[:, : contents.points.shape[1]]
    clash = any(re.fullmatch(pattern, _plain(name)) for name in fields for pattern in _AXES)
    names = [f"Points:{i}" if clash else "xyz"[i] for i in range(points.shape[1])]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("# " * (delimiter == " "))  # Readers of XYZ expect no header.
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        writer.writerow([*names, *map(to_cell, fields)])
        writer.writerows(zip(*(c.tolist() for c in (*points.T, *fields.values())), strict=True))


def _split(line: str, delimiter: str) -> list[str]:
    if '"' in line:
        line = line.replace("\t", " ").strip() if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    elif delimiter == " ":
        return line.split()
    else:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def _plain(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower())


def coordinate_columns(names: list[str]) -> list[int]:
    """The columns of the coordinates, or none."""
    for pattern in _AXES:
        matches = ((i, re.fullmatch(pattern, _plain(name))) for i, name in enumerate(names))
        found = sorted((_AXIS[match[1]], i) for i, match in matches if match)
        if found and [axis for axis, _ in found] == list(range(len(found))):
            return [i for _, i in found]
        if len({axis for axis, _ in found}) > 1:
            listed = ", ".join(repr(names[i]) for _, i in found)
            raise Unreadable(
                f"its coordinates {listed} are not x, y and z, each once. Rename them."
            )
    return []


def _doubts(names: list[str], axes: list[int]) -> list[str]:
    """Notes on signs that the chosen columns are not the coordinates that the user means."""
    notes, listed = [], ", ".join(repr(names[i]) for i in axes)
    units = {unit.strip() for i in axes for unit in re.findall(r"[(\[](.*)[)\]]", names[i].lower())}
    if len(units) > 1:
        notes.append(f"the coordinates {listed} differ in their units, and are not converted")
    for name, pattern in itertools.product(names, _AXES):
        match = re.fullmatch(pattern, _plain(name))
        # ParaView's names leave no doubt.
        if match and _AXIS[match[1]] == len(axes) and _plain(names[axes[0]]) != "points0":
            notes.append(
                f"{name!r} is taken as a field. If it is a coordinate, name it like {listed}"
            )
    return notes


def _layout(lines: Iterable[str]) -> _Layout:
    """Finds the first row of numbers, and the header among the lines above it."""
    above: list[tuple[int, str]] = []
    for number, line in enumerate(lines):
        if _is_blank(line):
            continue
        if not _COMMENT.match(line):
            for delimiter in DELIMITERS:
                cells = without_tail(_split(_uncommented(line), delimiter))
                if sum(map(is_number, cells)) < 2 or (delimiter == "," and _is_spaced(cells)):
                    continue
                if header := _header(above, delimiter, len(cells)):
                    return header
                if all(is_number(cell) for cell in cells[:2]):
                    _check_no_header(above, delimiter, len(cells))
                    last = above[-1][1].strip() if above else ""
                    declared = int(last) if last.isdecimal() else None
                    return _Layout(number, delimiter, [], len(cells), declared)
                break
        above.append((number, line))
    shown = next((line for _, line in above if not _COMMENT.match(line)), "").strip()[:80]
    raise Unreadable(f"it has no columns x, y and z of numbers. It begins {shown!r}.")


def _is_spaced(cells: list[str]) -> bool:
    """Whether these are the pieces of a row such as ``1,5 2,5`` that was cut at its commas."""
    return any(len(cell.split()) > 1 and all(map(is_number, cell.split())) for cell in cells)


def _header(above: list[tuple[int, str]], delimiter: str, width: int) -> _Layout | None:
    """The last line that names coordinates. NumPy, COMSOL and others make it a comment."""
    for number, line in reversed(above):
        comment = _COMMENT.match(line)
        line = line[comment.end() if comment else 0 :]
        if delimiter == " " and '"' not in line:
            names = _SPACED_NAME.findall(line)
        else:
            names = without_tail(_split(line, delimiter))
        # Prose may mention x and y too.
        if (
            (not comment or len(names) == width)
            and len(names) >= width
            and coordinate_columns(names)
        ):
            between = [(i, text) for i, text in above if i > number and not _COMMENT.match(text)]
            # A row of units holds no numbers, but a damaged row of data does.
            for i, text in between:
                if any(map(is_number, _split(text, delimiter))):
                    return _Layout(i, delimiter, names, len(names))
            first = max([number, *(i for i, _ in between)]) + 1
            return _Layout(first, delimiter, names, len(names))
    return None


def _check_no_header(above: list[tuple[int, str]], delimiter: str, width: int) -> None:
    """Refuses a line that may be a header or a row, where passing over it would be a guess."""
    for number, line in above:
        splits = [without_tail(_split(line, d)) for d in DELIMITERS]
        cells = without_tail(_split(line, delimiter))
        is_prose = delimiter == " " and not any(map(is_number, cells[:2]))
        if _COMMENT.match(line) or (len(cells) < 2 and max(map(len, splits[:-1])) < 2):
            continue
        if len(cells) == width or not is_prose or any(map(coordinate_columns, splits)):
            raise Unreadable(
                f"line {number + 1}, {line.strip()[:80]!r}, is not a header of x, y, z and the "
                f"other columns of the {width} that follow. Rename them, or put # before a title."
            )


def _columns(path: Path, layout: _Layout, axes: list[int]) -> dict[int, np.ndarray]:
    """The columns that hold numbers, by position."""
    first, delimiter, names, width, _ = layout
    if columns := plain_columns(path, first, delimiter, width, axes):
        return columns
    numbers, rows = [], []
    for number, line in enumerate(text_of(path).split("\n")[first:], first + 1):
        if _is_blank(line) or _COMMENT.match(line):
            continue
        row = _split(_uncommented(line), delimiter)
        if len(row) < width or any(row[width:]):
            raise Unreadable(f"line {number} has {len(row)} values, and not {width} as others.")
        numbers.append(number)
        rows.append(row[: width if names else len(axes)])
    return parse_columns(rows, numbers, delimiter, needed=axes)


def _unnamed(path: Path, layout: _Layout) -> Contents:
    """Without a header, XYZ begins with the coordinates. A CSV file may begin with anything."""
    width, is_xyz = layout.width, path.suffix.lower() in (".xyz", ".pts")
    if width > 3 and not is_xyz:
        raise Unreadable(f"it has {width} columns and no header. Add one that names x, y and z.")
    axes = list(range(min(width, 3)))
    columns = _columns(path, layout, axes)
    contents = Contents(np.column_stack([columns[i] for i in axes]))
    if layout.declared not in (None, len(contents.points)):
        raise Unreadable(
            f"it declares {layout.declared} points, but {len(contents.points)} follow."
        )
    if width > 3:
        contents.notes.append("left out the columns after the third: add a header that names all")
    elif not is_xyz:
        contents.notes.append(f"it has no header, so all {width} columns are taken as coordinates")
    return contents


def _is_blank(line: str) -> bool:
    return not line.strip(' \t,;|"')


def _uncommented(line: str) -> str:
    return line if '"' in line else line.partition(" # ")[0]
