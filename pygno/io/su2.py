"""SU2 meshes. meshio's reader takes a file that is cut short, or its last zone, for the whole."""

import re
from pathlib import Path

import numpy as np

from pygno.data import CELL_TYPES
from pygno.io.contents import Contents, Unreadable, numbered_cells, text_of
from pygno.quadrature.elements import ELEMENTS

FORMAT = "SU2"

_NODES = {number: ELEMENTS[name].nodes for name, number in CELL_TYPES.items()}


def read(path: Path) -> Contents:
    text = re.sub(r"%.*", "", text_of(path))
    _, *parts = re.split(r"^[ \t]*(\w+)[ \t]*=(.*)", text, flags=re.MULTILINE)
    sections = list(zip(map(str.upper, parts[::3]), parts[1::3], parts[2::3], strict=True))
    keys = [key for key, _, _ in sections]
    for key in ("NDIME", "NELEM", "NPOIN"):
        if key not in keys:
            raise Unreadable(f"it has no {key}= line. It is cut short, or is not an SU2 mesh.")
        if keys.count(key) > 1:
            raise Unreadable("it has several zones, which is not supported. Save each to a file.")
    values = {key: value for key, value, _ in sections}
    if keys.count("MARKER_ELEMS") != int(values.get("NMARK", 0)):
        raise Unreadable("it does not hold as many markers as NMARK= declares.")

    dim = int(values["NDIME"])
    points = np.loadtxt(_rows(*sections[keys.index("NPOIN")]), usecols=range(dim), ndmin=2)
    nodes, size, kind = [], [], []
    for section in sections:
        for row in _rows(*section) if section[0] in ("NELEM", "MARKER_ELEMS") else ():
            number, *rest = map(int, row.split())
            if number not in _NODES:
                raise Unreadable(f"elements of type {number} are not supported.")
            cell = rest[: _NODES[number]]  # The element's own number may follow.
            nodes += cell
            size.append(len(cell))
            kind.append(number)
    return Contents(points, numbered_cells(nodes, size, kind))


def _rows(key: str, value: str, body: str) -> list[str]:
    rows = [row for row in body.splitlines() if row.strip()]
    count = int(value.split()[0])
    if len(rows) != count:
        raise Unreadable(f"{key}= declares {count} rows, but {len(rows)} follow.")
    return rows
