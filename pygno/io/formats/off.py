"""OFF. trimesh would split the quads, and takes a file that is cut short for the whole."""

import re
from pathlib import Path

import numpy as np

from pygno.io.connectivity import face_cells, flat_faces, gather, runs, starts
from pygno.io.contents import Contents, Unreadable, text_of
from pygno.io.numbers import read_rows, whole, write_rows

FORMAT = "OFF"


def read(path: Path) -> Contents:
    text = re.sub(r"#.*", "", text_of(path))
    # The counts may follow the keyword at once, as in ModelNet's "OFF490 518 0".
    header = re.match(r"\s*(?:ST)?C?N?OFF\s*(\d+)\s+(\d+).*", text, flags=re.IGNORECASE)
    if not header:
        raise Unreadable("it does not begin with OFF and the numbers of vertices and faces.")
    n, m = int(header[1]), int(header[2])
    values, length = read_rows(text[header.end() :], np.float64)
    if len(length) != n + m:
        raise Unreadable(f"its header declares {n + m} rows, but {len(length)} follow.")
    # Colours may follow a vertex or a face.
    first = starts(length)
    size = whole(values[first[n:]])
    if (length[:n] < 3).any() or (length[n:] <= size).any():
        raise Unreadable("a vertex or face is incomplete. Is the file cut short?")
    nodes = whole(gather(values, first[n:] + 1, size))
    return Contents(values[first[:n, None] + np.arange(3)], face_cells(nodes, size))


def write(path: Path, contents: Contents) -> None:
    faces = flat_faces(contents.cells)
    with path.open("w") as file:
        file.write(f"OFF\n{len(contents.points)} {len(faces.size)} 0\n")
        write_rows(file, "%r %r %r", contents.xyz())
        for _, _, index in runs(faces):
            write_rows(file, f"{index.shape[1]}" + " %d" * index.shape[1], index)
