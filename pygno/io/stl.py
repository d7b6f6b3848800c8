"""STL, text and binary, through trimesh."""

import io
import re
from pathlib import Path

import numpy as np
from trimesh.exchange.stl import load_stl

from pygno.io.contents import Contents, Unreadable, face_cells

FORMAT = "STL"


def read(path: Path) -> Contents:
    raw = path.read_bytes()
    binary = len(raw) == 84 + 50 * int.from_bytes(raw[80:84], "little")
    # trimesh keeps the complete solids of a text file and passes over the rest.
    if not binary and b"endsolid" not in raw.rstrip().rpartition(b"\n")[2].lower():
        raise Unreadable("it is neither whole binary STL nor text that closes with endsolid.")
    loaded = load_stl(io.BytesIO(raw if binary else _without_names(raw)))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    corners = np.concatenate([np.empty((0, 3))] + [solid["vertices"] for solid in solids])
    # Each triangle has its own copy of a vertex. Equal copies merge, in order of appearance.
    _, first, copy_of = np.unique(corners, axis=0, return_index=True, return_inverse=True)
    faces = first.argsort().argsort()[copy_of].reshape(-1, 3)
    return Contents(corners[np.sort(first)], face_cells(faces))


def _without_names(text: bytes) -> bytes:
    """trimesh would take a solid called "vertex" or "normal" for data."""
    return re.sub(rb"(?i)(solid)[^\r\n]*", rb"\1", text)
