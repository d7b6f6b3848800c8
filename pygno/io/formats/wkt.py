"""A TIN in well-known text. meshio's pattern takes exponential time on any that it rejects."""

import re
from pathlib import Path

import numpy as np

from pygno.io.contents import Contents, Unreadable, text_of
from pygno.io.formats.meshio import write as write
from pygno.io.formats.stl import merged_triangles

FORMAT = "WKT"


def read(path: Path) -> Contents:
    text = text_of(path)
    if not re.match(r"(?i)\s*TIN\s*Z?\s*\(", text) or text.count("(") != text.count(")"):
        raise Unreadable("it is not one whole TIN. Is the file cut short?")
    rings = [[p.split()[:3] for p in r.split(",")] for r in re.findall(r"\(([^()]*)\)", text)]
    corners = np.array(rings, np.float64)
    if corners.shape[1] != 4 or (corners[:, 0] != corners[:, 3]).any():
        raise Unreadable("each of its triangles must be four points, the last as the first.")
    return merged_triangles(corners[:, :3].reshape(-1, corners.shape[2]))
