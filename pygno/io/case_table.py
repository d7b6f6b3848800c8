"""The table of a study: a row for each case, and a column for each parameter or result."""

import math
import numbers
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pygno.files import replacing
from pygno.io.contents import Unreadable
from pygno.io.formats.table.layout import Layout, find_layout
from pygno.io.formats.table.numbers import MISSING, decimal_marks, parse_number, readings
from pygno.io.formats.table.text import from_cell, is_marked, to_cell

__all__ = ["Table", "read_table", "write_table"]

# What programs put where they have no value. Unlike "none", nobody means these as labels.
_NO_VALUE = re.compile(r"|NA|NULL|[nN]/[aA]|[nN]a[nN]|#N/A|#[A-Z/0]+[!?]")
# A number with a unit. A column of these must not pass for labels.
_QUANTITY = re.compile(
    r"[-+−]?\d[\d.,]*([eE][-+]?\d+)?(\s+[^\d\s].*|°\w?|deg|[mc]?m|m/s|[kM]?(N|Pa))"
)


class Table:
    """The cells of a table, by case and column. :func:`read_table` makes one.

    A column holds numbers if at least half of its values are numbers, and otherwise labels. An
    apostrophe, as in ``'0012``, makes a value a label.

    Attributes:
        path: The file.
        columns: The names of the columns after the first.
        cases: The first column, as text.
    """

    def __init__(self, path: Path, layout: Layout) -> None:
        names = [from_cell(name) for name in layout.header]
        self.path = path
        self.columns = names[1:]
        self.cases = [from_cell(row[0]) for row in layout.rows.values()]
        _check_unique(names, "column", "Rename all but one")
        _check_unique(self.cases, "case", "Keep one row for each")
        self._delimiter = layout.delimiter
        self._row = {case: i for i, case in enumerate(self.cases)}
        self._cells = {
            name: [row[i] for row in layout.rows.values()] for i, name in enumerate(self.columns, 1)
        }
        # For each column of numbers, the decimal marks that its cells prove.
        self._marks = {
            name: decimal_marks(cells) for name, cells in self._cells.items() if _are_numbers(cells)
        }

    def value(self, case: str, column: str) -> float | str:
        """A finite number or a label.

        Raises:
            ValueError: If there is no such cell, or it is empty or unreadable.
        """
        if column not in self._cells:
            listed = ", ".join(map(repr, self.columns)) or "none but that of the cases"
            raise ValueError(f"{self.path} has no column {column!r}. Its columns are {listed}.")
        if case not in self._row:
            raise ValueError(f"{self.path} has no row for case {case!r}. Add one.")
        try:
            return self._parse(self._cells[column][self._row[case]], column)
        except Unreadable as cause:
            raise ValueError(f"{self.path}: case {case!r}, column {column!r}: {cause}") from None

    def _parse(self, cell: str, column: str) -> float | str:
        if _NO_VALUE.fullmatch(cell):
            shown = f"{cell!r} is no value" if cell else "the cell is empty"
            raise Unreadable(f"{shown}. Fill it in, or remove the case.")
        if column not in self._marks:
            return from_cell(cell)
        if not readings(cell):
            raise Unreadable(
                f"{cell!r} is not a number. Write a number with no unit or, if the column holds "
                "labels, put an apostrophe before each."
            )
        marks = self._marks[column] or set().union(*self._marks.values())
        if not math.isfinite(number := parse_number(cell, marks, self._delimiter)):
            raise Unreadable(f"{cell!r} is not finite. Correct it, or remove the case.")
        return number


def read_table(path: str | os.PathLike[str]) -> Table:
    """Reads a table of UTF-8 text whose first column names the cases.

    It may be delimited by commas, semicolons, tabs, bars or spaces, and have decimal commas, a
    title, comments, a row of units, and empty rows or columns.

    Raises:
        ValueError: If its layout is in doubt, or a case or column appears twice. A bad cell
            raises only when :meth:`Table.value` is asked for it.
    """
    path = Path(path)
    try:
        return Table(path, find_layout(path.read_bytes().decode("utf-8-sig")))
    except OSError as error:
        raise ValueError(f"{path}: it cannot be read ({error.strerror or error}).") from error
    except UnicodeDecodeError:
        raise ValueError(f"{path}: it is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except Unreadable as cause:
        raise ValueError(f"{path}: {cause}") from None


def write_table(path: str | os.PathLike[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes a CSV file that appears whole or not at all, and reads back the same.

    Text that a spreadsheet would take for a formula, and a label that would be read as a number,
    gets an apostrophe in front.

    Args:
        path: The file.
        rows: Numbers or text by column, with the case's name first. The columns come in the order
            in which they first appear. A value that is None or absent leaves its cell empty.
    """
    path = Path(path)
    first, *others = dict.fromkeys(name for row in rows for name in row) or ["case"]
    lines = [[_text_cell(name) for name in (first, *others)]]
    for row in rows:
        if row.get(first) in (None, ""):
            raise ValueError(f"{path}: a row has no {first!r}, the first column, to name its case.")
        case = _quoted(to_cell(str(row[first]), mark=row[first] == first))
        lines.append([case, *(_cell(row.get(name)) for name in others)])
    text = "".join(",".join(line) + "\n" for line in lines)
    try:
        with replacing(path.resolve()) as draft:
            draft.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise ValueError(f"{path}: it cannot be written ({error.strerror or error}).") from error


def _is_numeric(cell: str) -> bool:
    return bool(readings(cell) or _QUANTITY.fullmatch(cell))


def _are_numbers(cells: list[str]) -> bool:
    given = [c for c in cells if c.lower() not in {*MISSING, "-"} and not _NO_VALUE.fullmatch(c)]
    numeric = sum(map(_is_numeric, given))
    return numeric > 0 and 2 * numeric >= len(given) and not any(map(is_marked, given))


def _check_unique(names: list[str], kind: str, remedy: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Unreadable(f"it has the {kind} {name!r} {count} times. {remedy}.")


def _cell(value: Any) -> str:
    if value is None or isinstance(value, str | bool):
        return "" if value in (None, "") else _text_cell(str(value))
    return str(value) if isinstance(value, numbers.Integral) else repr(float(value))


def _text_cell(text: str) -> str:
    return _quoted(to_cell(text, mark=_is_numeric(text) or bool(_NO_VALUE.fullmatch(text))))


def _quoted(cell: str) -> str:
    """Unlike ``csv``, this also quotes what is a delimiter to a spreadsheet in another country."""
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,;|"\s]', cell) else cell
