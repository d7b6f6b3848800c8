"""PLY, text and binary, through trimesh."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from trimesh.exchange.ply import load_ply

from pygno.io.contents import Contents, Unreadable, face_cells

FORMAT = "PLY"


def read(path: Path) -> Contents:
    raw = path.read_bytes()
    end = re.search(rb"end_header[ \t\r]*\n", raw)
    if not end:
        raise Unreadable("it has no end_header. It is cut short, or is not PLY.")
    header = re.sub(rb"(?m)^[ \t]*(comment.*|obj_info.*|\r?)\n", b"", raw[: end.end()])
    body = raw[end.end() :]
    counts = {k.decode(): int(n) for k, n in re.findall(rb"element\s+(\S+)\s+(\d+)", header)}
    if counts.get("tristrips") or (counts.get("edge") and not counts.get("face")):
        raise Unreadable("strips and edges are not supported. Save it with faces.")
    if re.search(rb"format\s+ascii", header):
        body = _whole_rows(body, header, sum(counts.values()))
    loaded = load_ply(io.BytesIO(header + body), fix_texture=False, skip_materials=True)
    # The mesh that trimesh builds has its quads split and most of its properties dropped.
    tables = loaded["metadata"]["_ply_raw"]
    if any(count and name not in tables for name, count in counts.items()):
        raise Unreadable("it holds less than its header declares. The file is cut short.")

    vertex = _columns(tables["vertex"])
    points = np.column_stack([vertex.pop(axis) for axis in "xyz"])
    face = _columns(tables["face"]) if counts.get("face") else {"vertex_indices": np.empty((0, 3))}
    faces = face.pop("vertex_indices" if "vertex_indices" in face else "vertex_index")
    return Contents(points, face_cells(faces), _scalars(vertex), _scalars(face))


def _whole_rows(body: bytes, header: bytes, count: int) -> bytes:
    """The rows of a text file without the blank ones. trimesh does not count them."""
    rows = [row for row in body.splitlines() if row.strip()]
    if len(rows) != count:
        raise Unreadable(f"its header declares {count} rows, but {len(rows)} follow.")
    ends_in_faces = re.search(
        rb"element\s+face\s+[1-9]\d*\s+property\s+list(?!(?s:.*)element)", header
    )
    if ends_in_faces and int(rows[-1].split()[0]) >= len(rows[-1].split()):
        raise Unreadable("its last face is incomplete. The file is cut short.")
    return b"\n".join(rows)


def _columns(table: dict[str, Any]) -> dict[str, np.ndarray]:
    """One array for each property: ``[rows]``, or a row of values for each row if a list."""
    columns = {}
    for name, layout in table["properties"].items():
        column = table["data"][name]
        if column.dtype.names:  # A binary list: its lengths, then its values.
            if (column["f0"] != column["f0"][0]).any():
                raise Unreadable("binary faces of mixed sizes are not supported. Save it as text.")
            column = column["f1"]
        columns[name] = column if "," in layout else column.reshape(table["length"])
    return columns


def _scalars(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: c for name, c in columns.items() if c.ndim == 1 and c.dtype != object}
