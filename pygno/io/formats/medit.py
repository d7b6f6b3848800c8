"""Medit. meshio reads the binary form. Of text it rounds the nodes, and refuses what Mmg adds."""

import re
from pathlib import Path

import numpy as np

from pygno.cells.elements import ELEMENTS
from pygno.io.connectivity import group_cells, tag_name, tagged_cells
from pygno.io.contents import Contents, Unreadable, text_of
from pygno.io.formats import meshio as foreign
from pygno.io.formats.meshio import write as write
from pygno.io.numbers import Numbers
from pygno.quadrature.inputs import as_cells

FORMAT = "Medit"

_REF = "medit:ref"
_KINDS = {
    "edges": "line",
    "triangles": "triangle",
    "quadrilaterals": "quad",
    "tetrahedra": "tetra",
    "prisms": "wedge",
    "pentahedra": "wedge",
    "pyramids": "pyramid",
    "hexahedra": "hexahedron",
    "hexaedra": "hexahedron",
    "edgesp2": "line3",
    "trianglesp2": "triangle6",
    "quadrilateralsq2": "quad9",
    "tetrahedrap2": "tetra10",
}
_OTHER_CELLS = rf"({'|'.join(_KINDS)})[pq]\d(ordering)?|polygons|.*h?edra|quad.*"


def read(path: Path) -> Contents:
    binary = path.suffix.lower() == ".meshb"
    contents = foreign.read(path) if binary else _read_text(path)
    tagged = tagged_cells(contents.cells, contents.cell_fields[_REF])
    group_cells(contents, [(tag_name(*key), rows) for key, rows in tagged.items()])
    return contents


def _read_text(path: Path) -> Contents:
    text = re.sub(r"#.*", "", text_of(path))
    if not re.match(r"(?i)\s*MeshVersionFormatted", text):
        raise Unreadable("it does not begin with MeshVersionFormatted, as Medit does.")
    # A pattern that opens with the letter, and only then looks behind it, is many times faster.
    _, *parts = re.split(r"([A-Za-z](?<!\S.)\w+)", text)
    sections = list(zip(map(str.lower, parts[::2]), parts[1::2], strict=True))
    bodies = dict(sections)
    if "vertices" not in bodies or not any(key in bodies for key in ("end", *_KINDS)):
        raise Unreadable("it lacks its Vertices or its End. Is the file cut short?")
    points, point_refs = _table(bodies["vertices"], "f8", int(bodies["dimension"]))
    blocks, refs = [], [np.empty(0, np.int64)]
    for key, body in sections:
        if key in _KINDS:
            index, ref = _table(body, "i8", ELEMENTS[_KINDS[key]].nodes)
            blocks.append((_KINDS[key], index - 1))
            refs.append(ref)
        elif re.fullmatch(_OTHER_CELLS, key):
            raise Unreadable(f"its {key} are not supported. Save it as Gmsh or VTK.")
    contents = Contents(points, as_cells(blocks), {_REF: point_refs}, {_REF: np.concatenate(refs)})
    if "end" not in bodies:  # FreeFEM and others may leave it out.
        contents.notes.append("it has no End. If it is cut short, cells are missing")
    return contents


def _table(body: str, dtype: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    numbers = Numbers.from_text(body, dtype)
    values, refs = numbers.table(numbers.one("i8"), (dtype, width), ("i8", 1))
    numbers.finish()
    return values, refs[:, 0]
