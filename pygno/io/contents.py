"""What every reader returns.

A reader is a module with a ``FORMAT``, for messages, and ``read(path) -> Contents``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pygno.data import CELL_TYPES
from pygno.quadrature.elements import ELEMENTS
from pygno.quadrature.inputs import Cells, as_cells, unsupported


class Unreadable(ValueError):
    """A cause that a reader recognised, in words for the user."""


@dataclass
class Contents:
    """The arrays of a file, in its own order and precision."""

    points: np.ndarray
    cells: Cells
    point_fields: dict[str, np.ndarray] = field(default_factory=dict)
    cell_fields: dict[str, np.ndarray] = field(default_factory=dict)


def text_of(path: Path) -> str:
    """Only comments and names hold anything but ASCII, so their encoding does not matter."""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def numbered_cells(nodes: Any, size: Any, kind: Any) -> Cells:
    """Flat cells whose kinds are given by VTK's numbers."""
    cells = Cells(*(torch.from_numpy(np.array(part, np.int64)) for part in (nodes, size, kind)))
    for name, number in CELL_TYPES.items():
        if (cells.size[cells.kind == number] != ELEMENTS[name].nodes).any():
            raise Unreadable(f"a {name} cell does not have {ELEMENTS[name].nodes} nodes.")
    return cells


def face_cells(faces: Sequence[Sequence[int]] | np.ndarray) -> Cells:
    """Cells from the faces of a surface format, which differ only in their number of nodes."""
    if isinstance(faces, np.ndarray) and faces.ndim == 2:
        nodes, size = faces.ravel(), np.full(len(faces), faces.shape[1])
    else:
        nodes = np.array([node for face in faces for node in face])
        size = np.array([len(face) for face in faces])
    if (size > 4).any():
        raise Unreadable(unsupported("polygon"))
    if (size < 3).any():
        raise Unreadable("a face has fewer than three nodes. Is the file cut short?")
    kind = np.where(size == 3, CELL_TYPES["triangle"], CELL_TYPES["quad"])
    return numbered_cells(nodes, size, kind)


def meshio_contents(mesh: Any) -> Contents:
    """The arrays of a ``meshio.Mesh``. The formats that it serves always have cells."""
    for block in mesh.cells:
        if block.type not in ELEMENTS:
            raise Unreadable(unsupported(block.type))
    cells = as_cells((block.type, block.data) for block in mesh.cells)
    if len(cells.size) == 0 or mesh.points.ndim != 2:
        raise Unreadable("it lacks a table of nodes or of cells. Is the file cut short?")
    cell_fields = {name: np.concatenate(blocks) for name, blocks in mesh.cell_data.items()}
    return Contents(mesh.points, cells, dict(mesh.point_data), cell_fields)
