"""Wavefront OBJ. trimesh would split the quads, and the vertices along texture seams."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pygno.cells.elements import CELL_TYPES, ELEMENTS
from pygno.io.connectivity import numbered_cells, runs, starts, without_aliases
from pygno.io.contents import Contents, Unreadable, text_of
from pygno.io.numbers import read_rows, write_rows

FORMAT = "OBJ"

_KINDS = {"f": "polygon", "l": "polyline", "p": "polyvertex"}
_KEYWORDS = {"triangle": "f", "quad": "f", "line": "l", "vertex": "p"}
_KEYWORDS |= {kind: keyword for keyword, kind in _KINDS.items()}
# Consecutive lines with one keyword. The limit bounds the memory that matching takes.
_RUN = re.compile(r"(?m)^[ \t]*(\S+).*(?:\n[ \t]*\1[ \t].*){,9999}")


class _Run(NamedTuple):
    """Consecutive cells of one kind."""

    lines: str
    kind: int
    points_before: int
    groups: list[str]


def read(path: Path) -> Contents:
    vertices: list[str] = []
    parts: list[_Run] = []
    current: dict[str, list[str]] = {"o": [], "g": []}
    # A backslash continues a line.
    for run in _RUN.finditer(re.sub(r"#.*", "", text_of(path)).replace("\\\n", " ")):
        keyword = run[1].lower()
        if keyword == "v":
            vertices += run[0].split("\n")
        elif keyword in _KINDS:
            lines, kind = run[0].replace(run[1], " "), CELL_TYPES[_KINDS[keyword]]
            parts.append(_Run(lines, kind, len(vertices), current["o"] + current["g"]))
        elif keyword in current:
            words = run[0].rpartition("\n")[2].split()[1:]
            # A cell can be in several groups, but only in one object.
            names = words if keyword == "g" else [" ".join(words)]
            current[keyword] = [name for name in names if name not in ("", "default")]
        elif keyword in ("surf", "curv"):
            raise Unreadable("free-form surfaces and curves are not supported. Export a mesh.")
    if not vertices:
        return Contents(np.empty((0, 3)))
    points = np.loadtxt(vertices, usecols=(1, 2, 3), ndmin=2)
    return Contents(points) if not parts else _with_cells(points, parts)


def _with_cells(points: np.ndarray, parts: list[_Run]) -> Contents:
    # What follows a slash is the number of a texture coordinate or a normal.
    numbers, size = read_rows(re.sub(r"/\S*", "", "\n".join(p.lines for p in parts)), np.int64)
    counts = np.array([part.lines.count("\n") + 1 for part in parts])
    if len(size) != counts.sum():
        raise Unreadable("a face or line has no vertices. Is the file cut short?")
    entries = np.add.reduceat(size, starts(counts))
    # Vertices count from one, or back from the latest if negative.
    nodes = numbers + np.where(
        numbers < 0, np.repeat([p.points_before for p in parts], entries), -1
    )
    cells = numbered_cells(nodes, size, np.repeat([part.kind for part in parts], counts))
    members = defaultdict(list)
    for part, own in zip(parts, np.split(nodes, entries.cumsum()[:-1]), strict=True):
        for name in set(part.groups):
            members[name].append(own)
    # Exporters put the whole mesh under a name of its own, which would keep it out of a batch.
    groups = {k: np.concatenate(own) for k, own in sorted(members.items()) if len(own) < len(parts)}
    return Contents(points, without_aliases(cells), groups=groups)


def write(path: Path, contents: Contents) -> None:
    with path.open("w") as file:
        write_rows(file, "v %r %r %r", contents.xyz())
        for name, _, index in runs(contents.cells):
            element = ELEMENTS[name]
            if element.order == 1 and element.shape in _KEYWORDS:
                write_rows(file, _KEYWORDS[element.shape] + " %d" * element.nodes, index + 1)
