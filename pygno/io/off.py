"""OFF. trimesh would split the quads, and takes a file that is cut short for the whole."""

import re
from pathlib import Path

import numpy as np

from pygno.io.connectivity import face_cells, flat_faces, runs
from pygno.io.contents import Contents, Unreadable, text_of

FORMAT = "OFF"


def read(path: Path) -> Contents:
    text = re.sub(r"#.*", "", text_of(path))
    # The counts may follow the keyword at once, as in ModelNet's "OFF490 518 0".
    header = re.match(r"\s*(?:ST)?C?N?OFF\s*(\d+)\s+(\d+).*", text, flags=re.IGNORECASE)
    if not header:
        raise Unreadable("it does not begin with OFF and the numbers of vertices and faces.")
    n, m = int(header[1]), int(header[2])
    rows = [line.split() for line in text[header.end() :].splitlines() if line.strip()]
    if len(rows) != n + m:
        raise Unreadable(f"its header declares {n + m} rows, but {len(rows)} follow.")
    # Colours may follow a vertex or a face.
    points = np.array([row[:3] for row in rows[:n]], np.float64).reshape(n, 3)
    if any(int(size) > len(rest) for size, *rest in rows[n:]):
        raise Unreadable("a face is incomplete. Is the file cut short?")
    nodes = [int(node) for size, *rest in rows[n:] for node in rest[: int(size)]]
    return Contents(points, face_cells(np.array(nodes), np.array([int(r[0]) for r in rows[n:]])))


def write(path: Path, contents: Contents) -> None:
    faces = flat_faces(contents.cells)
    with path.open("w") as file:
        file.write(f"OFF\n{len(contents.points)} {len(faces.size)} 0\n")
        np.savetxt(file, contents.xyz(), "%.17g")
        for _, _, index in runs(faces):
            np.savetxt(file, index, f"{index.shape[1]}" + " %d" * index.shape[1])
