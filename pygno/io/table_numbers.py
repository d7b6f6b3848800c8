"""The cells of a table of text as numbers, with a decimal point or a decimal comma."""

import contextlib
import functools
import re
import warnings
from pathlib import Path

import numpy as np

from pygno.io.contents import Unreadable

_NUMBER = re.compile(r"(?i)[-+−]?((\d[\d.,]*|[.,]\d+)([ed][-+−]?\d+)?|nan|inf(inity)?)")
_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_TRUTH = {"false": "0", "true": "1"}
# With a comma or a point, this is a fraction in one country and thousands in another.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = str.maketrans(",dD−", ".ee-")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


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
    # Semicolons go with decimal commas, and every other delimiter with decimal points.
    mark = "." if delimiter == ";" else ","
    cells = (cell for column in marked[mark] for cell in column if mark in cell)
    if marked[mark] and all(map(_GROUPED.fullmatch, cells)):
        raise Unreadable(
            f"{example(mark)} may be a fraction or thousands. Save it with commas between the "
            "columns, decimal points and no separator of thousands."
        )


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
            is_gap = not is_needed and cell.lower() in _MISSING
            values[i] = (
                np.nan if is_gap else float(_TRUTH.get(cell.lower(), cell).translate(_PLAIN))
            )
        except ValueError:
            raise Unreadable(f"line {lines[i]} has {cell!r} where a number belongs.") from None
    return values
