"""STL, text and binary, through trimesh."""

import io
import re
from pathlib import Path

import numpy as np
from trimesh import Trimesh
from trimesh.exchange.stl import export_stl, load_stl

from pygno.cells.elements import CELL_TYPES
from pygno.io.connectivity import face_cells, select
from pygno.io.contents import Contents, Unreadable

FORMAT = "STL"


def read(path: Path) -> Contents:
    raw = path.read_bytes()
    binary = len(raw) == 84 + 50 * int.from_bytes(raw[80:84], "little")
    # trimesh keeps the complete solids of a text file and passes over the rest.
    if not binary and b"endsolid" not in raw.rstrip().rpartition(b"\n")[2].lower():
        raise Unreadable("it is neither whole binary STL nor text that closes with endsolid.")
    # trimesh would take a solid called "vertex" or "normal" for data, so it is given no names.
    names = [] if binary else re.findall(rb"(?im)^[ \t]*solid(.*)", raw)
    nameless = raw if binary else re.sub(rb"(?i)(solid)[^\r\n]*", rb"\1", raw)
    loaded = load_stl(io.BytesIO(nameless))
    solids = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
    corners = np.concatenate([np.empty((0, 3))] + [solid["vertices"] for solid in solids])
    if not binary and len(corners) != 3 * nameless.lower().count(b"endfacet"):
        raise Unreadable("its facets are not all triangles that close with endfacet.")
    contents = merged_triangles(corners)
    if len(names) > 1:
        ends = np.cumsum([solid.count(b"vertex") for solid in _bodies(raw)])
        parts = np.split(contents.cells.nodes.numpy(), ends[:-1])
        for name, members in zip(names, parts, strict=True):
            if name.strip() and len(members):
                contents.add_to_group(name.strip().decode(errors="replace"), members)
    return contents


def write(path: Path, contents: Contents) -> None:
    triangles = select(contents.cells, contents.cells.kind.numpy() == CELL_TYPES["triangle"])
    if not len(triangles.size):
        raise ValueError("it holds only triangles")
    mesh = Trimesh(contents.xyz(), triangles.nodes.view(-1, 3).numpy(), process=False)
    path.write_bytes(export_stl(mesh))


def merged_triangles(corners: np.ndarray) -> Contents:
    """Triangles that each have their own corners. Equal ones merge, in order of appearance."""
    order = np.lexsort(corners.T)  # np.unique of the rows takes several times as long.
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.diff(corners[order], axis=0).any(1)
    first, nodes = order[is_first], np.empty_like(order)
    nodes[order] = first.argsort().argsort()[is_first.cumsum() - 1]
    return Contents(corners[np.sort(first)], face_cells(nodes, np.full(len(nodes) // 3, 3)))


def _bodies(text: bytes) -> list[bytes]:
    """What stands between the first and last line of each solid."""
    return re.findall(rb"(?ms)^[ \t]*solid[^\n]*(.*?)endsolid", text.lower())
