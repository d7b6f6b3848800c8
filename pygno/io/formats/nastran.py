"""Nastran bulk data. meshio reads large fields only for nodes, and skips unknown elements."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pygno.cells.elements import ELEMENTS
from pygno.io.connectivity import listed_cells, rows_of, runs, select
from pygno.io.contents import Contents, Unreadable, included_text

FORMAT = "Nastran bulk data"

# The kinds that a card can be. The nodes on its edges may all be left out.
_CARDS = {
    **dict.fromkeys(["CROD", "CBAR", "CBEAM", "CTUBE", "CBEND", "CONROD"], ("line",)),
    **dict.fromkeys(["CTRIA3", "CTRIAR", "CTRAX3", "CPLSTN3", "CPLSTS3"], ("triangle",)),
    **dict.fromkeys(["CQUAD4", "CQUADR", "CSHEAR", "CQUADX4", "CPLSTN4", "CPLSTS4"], ("quad",)),
    **dict.fromkeys(["CTRIA6", "CTRAX6", "CPLSTN6", "CPLSTS6"], ("triangle", "triangle6")),
    **dict.fromkeys(["CQUAD8", "CQUADX8", "CPLSTN8", "CPLSTS8"], ("quad", "quad8")),
    **dict.fromkeys(["CQUAD", "CQUAD9"], ("quad", "quad8", "quad9")),
    **dict.fromkeys(["CPYRAM", "CPYRA"], ("pyramid", "pyramid13")),
    "CTETRA": ("tetra", "tetra10"),
    "CPENTA": ("wedge", "wedge15"),
    "CHEXA": ("hexahedron", "hexahedron20"),
}
# Elements without a length, area or volume. Every element's card begins with C.
_CONNECTORS = re.compile(
    r"C(ELAS|DAMP|MASS|BUSH|ONM|GAP|VISC|WELD|FAST|SEAM|HBDY|AERO|ONV).*|RB(AR|E).*|RROD|RSPLINE"
)
_UNSUPPORTED = re.compile(r"C(?!ORD|ONTACT|REEP|SET|LOAD|SSCHD).*|BEGIN.*|=.*")
# Nastran lists the upright edges before those of the top face, and VTK after them.
_ORDERS = {
    "wedge15": [*range(9), 12, 13, 14, 9, 10, 11],
    "hexahedron20": [*range(12), 16, 17, 18, 19, 12, 13, 14, 15],
}


def read(path: Path) -> Contents:
    text = included_text(path, r"(?im)^INCLUDE\s+'?([^'\n]+)'?.*").upper().expandtabs(8)
    bulk = re.split(r"(?m)^ *BEGIN +BULK.*", re.sub(r"\$.*", "", text), maxsplit=1)[-1]
    bulk, *rest = re.split(r"(?m)^ *ENDDATA", bulk)
    if not rest:
        raise Unreadable("it has no ENDDATA. It is cut short, or is not Nastran bulk data.")
    numbers, points, rows, kinds, properties = [], [], [], [], []
    connectors: dict[str, None] = {}
    for card, fields in _cards(bulk):
        if card in ("GRID", "GRDSET") and int(fields[1] or 0):
            raise Unreadable("GRID points in local coordinate systems are not supported.")
        if card == "GRID":
            numbers.append(int(fields[0]))
            points.append([_real(field) for field in fields[2:5]])
        elif card in _CARDS:
            if card == "CONROD":  # which has no property
                fields.insert(1, "")
            kind, nodes = _cell(card, fields)
            rows.append(nodes)
            kinds.append(ELEMENTS[kind].number)
            properties.append(int(fields[1] or 0))
        elif _CONNECTORS.fullmatch(card):
            connectors[card] = None
        elif _UNSUPPORTED.fullmatch(card):
            raise Unreadable(f"{card} cards are not supported.")
    cells = listed_cells(rows, kinds)
    cells.nodes.numpy()[:] = rows_of(numbers, cells.nodes)
    contents = Contents(np.array(points), cells)
    contents.leave_out(connectors, "these elements are no part of the domain")
    ids = np.array(properties)
    # Beams often have a property each, and a mask for every one would fill the memory.
    if len(used := np.unique(ids[ids > 0])) > 1000:
        contents.cell_fields["nastran:property"] = ids
    else:
        contents.groups = {f"property_{i}": select(cells, ids == i).nodes.numpy() for i in used}
    return contents


def write(path: Path, contents: Contents) -> None:
    """Large fields, which keep ten digits of a coordinate."""
    with path.open("w") as file:

        def card(name: str, *fields: object) -> None:
            for i in range(0, len(fields), 4):
                head = "*" if i else f"{name}*"
                file.write(f"{head:8}" + "".join(f"{v!s:>16}" for v in fields[i : i + 4]) + "\n")

        file.write("BEGIN BULK\n")
        for number, point in enumerate(contents.xyz(), 1):
            card("GRID", number, "", *(f"{x:.9E}".replace("E", "") for x in point))
        for kind, rows, index in runs(contents.cells):
            if (name := next((name for name in _CARDS if kind in _CARDS[name]), None)) is None:
                raise ValueError(f"it has no {kind} cells")
            index = index[:, np.argsort(_ORDERS.get(kind, range(index.shape[1])))] + 1
            for number, nodes in enumerate(index.tolist(), rows.start + 1):
                card(name, number, 1, *nodes)
        file.write("ENDDATA\n")


def _cards(bulk: str) -> Iterator[tuple[str, list[str]]]:
    """The name and the fields of each card, with its continuation lines joined."""
    card = ""
    fields: list[str] = []
    for line in filter(str.strip, bulk.splitlines()):
        free = "," in line[:72]
        head, *values = line.split(",") if free else [line[:8]]
        head = head.strip()
        count = 4 if "*" in head else 8
        if not free:
            values = [line[i : i + 64 // count] for i in range(8, 72, 64 // count)]
        elif len(values) > count + 1:  # One long line may stand for several.
            count = len(values)
        elif len(values) > count and values[count].strip().isdigit():
            count += 1
        if head and head[0] not in "+*":
            if card:
                yield card, fields
            card, fields = head.rstrip("* "), []
            if card.split()[0] != card and card.split()[0] in ("GRID", *_CARDS):
                raise Unreadable(
                    f"the card {line.strip()!r} has neither commas nor 8 columns a field."
                )
        fields += [value.strip() for value in values[:count]] + [""] * (count - len(values))
    yield card, fields


def _cell(card: str, fields: list[str]) -> tuple[str, list[int]]:
    nodes = [int(field or 0) for field in fields[2 : 2 + ELEMENTS[_CARDS[card][-1]].nodes]]
    for kind in _CARDS[card]:
        k = ELEMENTS[kind].nodes
        if len(nodes) >= k and all(nodes[:k]) and not any(nodes[k:]):
            return kind, [nodes[i] for i in _ORDERS.get(kind, range(k))]
    raise Unreadable(f"{card} {fields[0]} has only some of its nodes, which is not supported.")


def _real(field: str) -> float:
    """Nastran may write 1e-3 as ``1.-3`` or ``1.D-3``, and zero as nothing."""
    return float(re.sub(r"(?<=[\d.])(?=[+-])", "E", field.replace("D", "E")) or 0)
