"""Wavefront OBJ. trimesh would split the quads, and the vertices along texture seams."""

from pathlib import Path

import numpy as np

from pygno.cells.elements import CELL_TYPES, ELEMENTS
from pygno.io.connectivity import listed_cells, runs, without_aliases
from pygno.io.contents import Contents, Unreadable, text_of

FORMAT = "OBJ"

_KINDS = {"f": "polygon", "l": "polyline", "p": "polyvertex"}
_KEYWORDS = {"triangle": "f", "quad": "f", "line": "l", "vertex": "p"}
_KEYWORDS |= {kind: keyword for keyword, kind in _KINDS.items()}


def read(path: Path) -> Contents:
    points: list[tuple[float, float, float]] = []
    rows, kinds = [], []
    groups: dict[str, list[int]] = {}
    current: dict[str, list[str]] = {"o": [], "g": []}
    # A backslash continues a line.
    for line in text_of(path).replace("\\\n", " ").splitlines():
        keyword, *values = line.partition("#")[0].split() or [""]
        keyword = keyword.lower()
        if keyword == "v":
            x, y, z = map(float, values[:3])
            points.append((x, y, z))
        elif keyword in _KINDS:
            # Vertices count from one, or back from the latest if negative.
            numbers = (int(value.partition("/")[0]) for value in values)
            rows.append([len(points) + number if number < 0 else number - 1 for number in numbers])
            kinds.append(CELL_TYPES[_KINDS[keyword]])
            for name in current["o"] + current["g"]:
                groups.setdefault(name, []).extend(rows[-1])
        elif keyword == "g":  # A cell can be in several groups, but only in one object.
            current["g"] = [name for name in values if name != "default"]
        elif keyword == "o":
            current["o"] = [" ".join(values)] if values else []
        elif keyword in ("surf", "curv"):
            raise Unreadable("free-form surfaces and curves are not supported. Export a mesh.")
    contents = Contents(np.array(points), without_aliases(listed_cells(rows, kinds)))
    # Exporters put the whole mesh under a name of its own, which would keep it out of a batch.
    whole = len(contents.cells.nodes)
    contents.groups = {
        name: np.array(nodes) for name, nodes in groups.items() if len(nodes) < whole
    }
    return contents


def write(path: Path, contents: Contents) -> None:
    with path.open("w") as file:
        np.savetxt(file, contents.xyz(), "v %.17g %.17g %.17g")
        for name, _, index in runs(contents.cells):
            element = ELEMENTS[name]
            if element.order == 1 and element.shape in _KEYWORDS:
                np.savetxt(file, index + 1, _KEYWORDS[element.shape] + " %d" * element.nodes)
