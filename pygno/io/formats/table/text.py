"""Text in the cells of a table, marked so that a spreadsheet does not take it for a formula."""

import re

# In order of preference, since commas and spaces also occur within numbers and names.
DELIMITERS = (";", "\t", "|", ",", " ")

# What begins a formula, a comment or the mark itself, and space that a reader would strip.
_NEEDS_MARK = re.compile(r"\A[-=+@#'\s]|\s\Z")


def to_cell(text: str, *, mark: bool = False) -> str:
    """The text, behind an apostrophe if it needs one or ``mark`` asks for one."""
    if not mark and not _NEEDS_MARK.search(text):
        return text
    return f"'{text}'" if re.search(r"['\s]\Z", text) else f"'{text}"


def from_cell(cell: str) -> str:
    """The inverse of ``to_cell``. It also reads ``="007"``, Excel's other way to keep text."""
    if cell.startswith("'"):
        return cell[1:].removesuffix("'")
    return cell[2:-1] if is_marked(cell) else cell


def is_marked(cell: str) -> bool:
    return cell.startswith("'") or bool(re.fullmatch(r'="[^"]*"', cell))


def without_tail(cells: list[str]) -> list[str]:
    """Without the empty cells that a delimiter at the end of a line makes."""
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]
