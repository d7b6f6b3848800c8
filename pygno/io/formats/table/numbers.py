"""The cells of a table of text as numbers, with a decimal point or a decimal comma."""

import contextlib
import functools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pygno.io.contents import Unreadable

_NUMBER = re.compile(r"(?i)[-+−]?((\d[\d.,]*|[.,]\d+)([ed][-+−]?\d+)?|nan|inf(inity)?)")
MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_SAVE_PLAINLY = (
    "Save it with commas between the columns, decimal points and no separator of thousands."
)
_TRUTH = {"false": "0", "true": "1"}
# With a comma or a point, this is a fraction in one country and thousands in another.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = str.maketrans(",dD−", ".ee-")
# By decimal mark: a sign, digits that may be grouped in threes, a fraction, an exponent, per cent.
_DECIMAL = {
    mark: re.compile(
        rf"([-+−]?)(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(?:[{group}\s'’]\d{{3}})+)([{mark}]\d*)?"
        r"([eEdD][-+−]?\d{1,4})?(\s?%)?"
    )
    for mark, group in (".,", ",.")
}


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def readings(cell: str) -> dict[str, float]:
    """The number in a cell, under each decimal mark with which it is one."""
    if re.fullmatch(r"(?ai)[-+]?(nan|inf|infinity)", cell):
        return dict.fromkeys(_DECIMAL, float(cell))
    found = {}
    for mark, pattern in _DECIMAL.items():
        if match := pattern.fullmatch(cell):
            sign, whole, fraction, exponent, percent = match.groups("")
            digits = (sign + re.sub(r"\D", "", whole) + fraction).translate(_PLAIN)
            power = int(exponent[1:].translate(_PLAIN) or 0) - 2 * bool(percent)
            found[mark] = float(f"{digits}e{power}")
    return found


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of those cells that can be read in only one way."""
    return {mark for found in map(readings, cells) if len(found) == 1 for mark in found}


def parse_number(cell: str, marks: set[str], delimiter: str) -> float:
    """Chooses among the ``readings`` of a cell, by the ``decimal_marks`` of those around it."""
    found = readings(cell)
    if len(found) == 1 or not re.search("[.,]", cell):
        return next(iter(found.values()))
    own, usual = "," if "," in cell else ".", _usual_mark(delimiter)
    if (marks or {usual}) == {own} or "e" in cell.lower():
        return found[own]
    if marks == {usual} or (len(marks) == 1 and delimiter not in ",;"):
        return found[min(marks)]
    raise Unreadable(f"{cell!r} may be a fraction or thousands. {_SAVE_PLAINLY}")


def _usual_mark(delimiter: str) -> str:
    """Semicolons go with decimal commas, and every other delimiter with decimal points."""
    return "," if delimiter == ";" else "."


def plain_columns(
    path: Path, first: int, delimiter: str, width: int, axes: list[int]
) -> dict[int, np.ndarray]:
    """What ``parse_columns`` gives, much faster, if all rows are plain numbers. Else nothing."""
    if delimiter == ";":  # where a point may separate thousands
        return {}
    options: dict = {"delimiter": None if delimiter == " " else delimiter, "comments": None}
    load = functools.partial(np.loadtxt, path, skiprows=first, encoding="utf-8-sig", **options)
    try:
        table = load(ndmin=2)
    except ValueError:
        return {}
    if table.shape[1] != width:
        return {}
    columns = dict(enumerate(table.T))
    for i, column in columns.items():
        if i not in axes and (column == column.round()).all():
            # Only the text tells 1 from 1.0. Older NumPy takes both, with a warning.
            with warnings.catch_warnings(action="error"), contextlib.suppress(ValueError, Warning):
                columns[i] = load(dtype=np.int64, usecols=i, ndmin=1)
    return columns


def parse_columns(
    rows: list[list[str]], lines: list[int], delimiter: str, needed: list[int]
) -> dict[int, np.ndarray]:
    """The columns that hold numbers, by position. Those in ``needed`` may have no gaps."""
    columns = {
        i: cells
        for i, cells in enumerate(zip(*rows, strict=True))
        if i in needed or any(map(_is_value, cells))
    }
    arrays = {i: _column(cells, lines, i in needed) for i, cells in columns.items()}
    _check_decimal_mark(list(columns.values()), lines, delimiter)
    return arrays


def _is_value(cell: str) -> bool:
    """Dates such as 1.2.2024 look like numbers, but are not."""
    return cell.lower() in _TRUTH or (is_number(cell) and max(map(cell.count, ".,")) < 2)


def _check_decimal_mark(columns: list[tuple[str, ...]], lines: list[int], delimiter: str) -> None:
    """Refuses a file that has both marks, or whose mark may be a separator of thousands."""
    marked = {mark: [cells for cells in columns if mark in "".join(cells)] for mark in (".", ",")}

    def example(mark: str) -> str:
        row, cell = next((i, cell) for i, cell in enumerate(marked[mark][0]) if mark in cell)
        return f"{cell!r} in line {lines[row]}"

    if all(marked.values()):
        raise Unreadable(
            f"it has both {example('.')} and {example(',')}. Use one decimal mark, and no "
            "separator of thousands."
        )
    (mark,) = marked.keys() - {_usual_mark(delimiter)}
    cells = (cell for column in marked[mark] for cell in column if mark in cell)
    if marked[mark] and all(map(_GROUPED.fullmatch, cells)):
        raise Unreadable(f"{example(mark)} may be a fraction or thousands. {_SAVE_PLAINLY}")


def _column(cells: tuple[str, ...], lines: list[int], is_needed: bool) -> np.ndarray:
    if not is_needed or all(cells):
        for parse, dtype in ((int, np.int64), (float, np.float64)):
            try:
                return np.fromiter(map(parse, cells), dtype, len(cells))
            except (ValueError, OverflowError):
                continue
    values = np.empty(len(cells))
    for i, cell in enumerate(cells):
        try:
            is_gap = not is_needed and cell.lower() in MISSING
            values[i] = (
                np.nan if is_gap else float(_TRUTH.get(cell.lower(), cell).translate(_PLAIN))
            )
        except ValueError:
            raise Unreadable(f"line {lines[i]} has {cell!r} where a number belongs.") from None
    return values
