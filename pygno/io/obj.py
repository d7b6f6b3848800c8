"""Wavefront OBJ. trimesh would split the quads, and the vertices along texture seams."""

import itertools
from pathlib import Path

import numpy as np
import torch

from pygno.io.contents import Contents, Unreadable, face_cells, text_of
from pygno.quadrature.inputs import Cells, as_cells

FORMAT = "OBJ"


def read(path: Path) -> Contents:
    points: list[tuple[float, float, float]] = []
    segments: list[tuple[int, int]] = []
    faces = []
    # A backslash continues a line.
    for line in text_of(path).replace("\\\n", " ").splitlines():
        keyword, *values = line.partition("#")[0].split() or [""]
        keyword = keyword.lower()
        if keyword == "v":
            x, y, z = map(float, values[:3])
            points.append((x, y, z))
        elif keyword in ("f", "l"):
            # Vertices count from one, or back from the latest if negative.
            numbers = (int(value.partition("/")[0]) for value in values)
            nodes = [len(points) + number if number < 0 else number - 1 for number in numbers]
            if keyword == "f":
                faces.append(nodes)
            else:
                segments += itertools.pairwise(nodes)
        elif keyword in ("surf", "curv"):
            raise Unreadable("free-form surfaces and curves are not supported. Export a mesh.")
    parts = zip(face_cells(faces), as_cells([("line", segments)]), strict=True)
    return Contents(np.array(points), Cells(*map(torch.cat, parts)))
