"""Finds the delimiter, the header and the rows of a table of cases."""

import csv
import io
import re
import statistics
from typing import NamedTuple

from pygno.io.contents import Unreadable
from pygno.io.formats.table.numbers import readings
from pygno.io.formats.table.text import DELIMITERS, without_tail

# What stands under the first column's name in a row of units.
_NO_CASE = re.compile(r"(?i)-?|\[.*\]|\(.*\)|units?:?")
# Added as a last line, where only a quotation that never ends takes it into a cell.
_END = "\uffff"


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, up to the last that is not empty
    numbers: int  # how many of them are numbers
    is_comment: bool

    def begins_with_case(self) -> bool:
        first, *others = filter(None, self.cells)
        return first.lower() == "case" and bool(others)


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    rows: dict[int, list[str]]  # by line, each as long as the header


def find_layout(text: str) -> Layout:
    """The table without its titles, comments, row of units, and empty rows and columns."""
    try:
        splits = {delimiter: _split(text, delimiter) for delimiter in DELIMITERS}
    except csv.Error as error:
        raise Unreadable(f"it is no table ({error}). Close every quotation.") from None
    delimiter = max(splits, key=lambda delimiter: _merit(splits[delimiter], delimiter))
    rows = splits[delimiter]
    if rows and rows[-1].cells[-1].endswith(_END):
        raise Unreadable(f"line {rows[-1].line} opens a quotation that never ends. Close it.")
    if not rows:
        raise Unreadable("it is empty. Give it a header, and a row for each case.")
    header = _header(rows)
    if header is None:
        raise Unreadable(
            f"it has no header, as line {rows[0].line} holds numbers already. Add a line that "
            "names the columns, the first of them 'case'."
        )
    _check_titles([row for row in rows if row.line < header.line], header)
    body = [
        row
        for row in rows
        if row.line > header.line and not row.is_comment and row.cells != header.cells
    ]
    first = min(next(i for i, cell in enumerate(row.cells) if cell) for row in [header, *body])
    if body and not body[0].numbers and _NO_CASE.fullmatch(body[0].cells[first]):
        del body[0]
    kept = [i for i, name in enumerate(header.cells) if name or i == first]
    kept.sort(key=lambda i: header.cells[i].lower() != "case")
    for row in body:
        _check_row(row, header, kept, delimiter)
    padding = [""] * len(header.cells)
    cells = {row.line: [(row.cells + padding)[i] for i in kept] for row in body}
    return Layout(delimiter, [header.cells[i] for i in kept], cells)


def _split(text: str, delimiter: str) -> list[Row]:
    """The rows that hold anything."""
    lines = io.StringIO(f"{text}\n{_END}", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        is_comment = bool(cells) and (cells[0] == "#" or cells[0].startswith("# "))
        if is_comment:  # NumPy writes the header as a comment.
            cells = cells[1:] if delimiter == " " else [cells[0][1:].strip(), *cells[1:]]
        if any(cells) and cells != [_END]:
            numbers = sum(bool(readings(cell)) for cell in cells)
            rows.append(Row(line, without_tail(cells), numbers, is_comment))
        line = reader.line_num + 1
    return rows


def _merit(rows: list[Row], delimiter: str) -> tuple[bool, bool, int, int]:
    """How well a delimiter fits. Spaces are the last resort, as any title has them."""
    split = [row for row in rows if len(row.cells) > 1]
    header = _header(rows)
    if delimiter == " ":  # Spaces cannot show an empty cell, so all rows must be full.
        below = (row for row in rows if header and row.line >= header.line and not row.is_comment)
        if len({len(row.cells) for row in below}) != 1:
            return False, False, -1, -1
    is_named = header is not None and header.begins_with_case() and len(split) > 1
    is_punctuated = delimiter != " " and len(split) > min(1, len(rows) - 1)
    return is_named, is_punctuated, sum(row.numbers for row in split), len(split)


def _header(rows: list[Row]) -> Row | None:
    """The first row of names that is as wide as the data. A title is narrower, or has numbers."""
    plain = [row for row in rows if not row.is_comment]
    data = [row for row in plain if row.numbers] or plain
    width = statistics.median_high(len(row.cells) for row in data) if data else 0

    def merit(row: Row) -> tuple[int, bool, bool]:
        return min(len(row.cells), width), row.begins_with_case(), not row.is_comment

    return max((r for r in rows if not r.numbers or r.begins_with_case()), key=merit, default=None)


def _check_titles(above: list[Row], header: Row) -> None:
    """Refuses a line that may be a title or a case, where passing over it would be a guess."""
    for row in above:
        is_like_data = row.numbers and len(row.cells) == len(header.cells) and not row.is_comment
        if is_like_data and not header.begins_with_case():
            raise Unreadable(
                f"line {row.line} holds numbers, but the header seems to be line {header.line}. "
                "Put a header first, or call its first column 'case'."
            )


def _check_row(row: Row, header: Row, kept: list[int], delimiter: str) -> None:
    for i, cell in enumerate(row.cells):
        if cell and i not in kept:
            advice = ", and put a cell that holds a comma in quotes" * (delimiter == ",")
            raise Unreadable(
                f"line {row.line} has {cell!r} in column {i + 1}, which the header in line "
                f"{header.line} does not name. Name every column{advice}."
            )
    if not row.cells[kept[0]]:
        raise Unreadable(f"line {row.line} names no case. Fill its first cell, or delete the line.")
