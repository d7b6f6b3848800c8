"""The shapes behind Abaqus's element names, and the nodes of their numbered faces."""

import functools
import re

import numpy as np

from pygno.cells.elements import ELEMENTS
from pygno.io.contents import Unreadable

_SOLID = r"(?:[DAEQ]?C3D|DCC3D|EMC3D|COH3D|GK3D|Q3D|SC|F3D(?=[68]))(\d+)"
_SURFACE = r"(?:[DA]?C(?:PS|PEG?|G?AX|2D)|DCC(?:2D|AX)|COH(?:2D|AX)|D?S|S?F?M3D|R3D|STRI)([34689])"
_LINE = r"(?:T[23]D|R2D|RB[23]D|DC1D|[MR]AX|CONN[23]D)(\d)|(?:B|PIPE)[23]([123])|SAX([12])"
_SOLIDS = {4: "tetra", 5: "pyramid", 6: "wedge", 8: "hexahedron", 10: "tetra10"}
_SOLIDS |= {13: "pyramid13", 15: "wedge15", 20: "hexahedron20"}
_SURFACES = {3: "triangle", 4: "quad", 6: "triangle6", 8: "quad8", 9: "quad9"}
_OTHERS = dict.fromkeys(["MASS", "ROTARYI", "SPRING1", "DASHPOT1", "DCOUP2D", "DCOUP3D"], "vertex")
_OTHERS |= dict.fromkeys(["SPRING2", "SPRINGA", "DASHPOT2", "DASHPOTA"], "line")
# The corners of the faces S1, S2, ...
_FACES = {
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tetra": "012 031 132 230",
    "pyramid": "0123 041 142 243 340",
    "wedge": "012 354 0341 1452 2530",
    "hexahedron": "0123 4765 0451 1562 2673 3740",
}


def kind_of(name: str) -> str:
    """The kind of cell of an element such as ``C3D8R``."""
    kind = _OTHERS.get(name)
    if solid := re.match(_SOLID, name):
        kind = _SOLIDS.get(int(solid[1]))
    elif line := re.match(_LINE, name):
        # A beam's digit is its order, and a cubic beam has only its two ends.
        kind = "line3" if line[1] == "3" or "2" in (line[2], line[3]) else "line"
    elif surface := re.match(_SURFACE, name):
        kind = _SURFACES[int(surface[1])]
    if kind is None:
        raise Unreadable(f"{name} elements are not supported. Use solids, shells or beams.")
    return kind


@functools.cache
def face_columns(kind: str, face: str) -> np.ndarray | None:
    """Which nodes of a cell lie on a face such as ``S3`` or ``SPOS``, if that is known."""
    element = ELEMENTS[kind]
    if face in ("SPOS", "SNEG") or (not face and element.dim < 2):
        return np.arange(element.nodes)
    if not re.fullmatch(r"[SE]\d", face):
        return None
    lattice = element.lattice
    first, *others = lattice[list(map(int, _FACES[element.shape].split()[int(face[1]) - 1]))]
    ranks = [np.linalg.matrix_rank(np.array([*others, node]) - first) for node in lattice]
    return np.flatnonzero(np.array(ranks) < element.dim)
