"""The nodes and cells of a structured grid."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pygno.quadrature.inputs import as_tensor

# Each corner's offset along the axes, in the order in which a cell lists them.
_CELLS = {
    1: ("line", ["0", "1"]),
    2: ("quad", ["00", "10", "11", "01"]),
    3: ("hexahedron", ["000", "100", "110", "010", "001", "101", "111", "011"]),
}


def grid_nodes(pos: Any) -> tuple[Any, tuple[int, ...]]:
    """Axes or curvilinear coordinates as ``[n, d]`` or ``[samples, n, d]``, and the grid."""
    if isinstance(pos, list | tuple) and pos and all(np.ndim(axis) == 1 for axis in pos):
        pos = torch.stack(torch.meshgrid(*map(_axis, pos), indexing="ij"), dim=-1)
    pos = pos if isinstance(pos, Tensor) else np.asarray(pos)
    dim = pos.shape[-1] if pos.ndim else 0
    grid = tuple(pos.shape[-1 - dim : -1])
    if dim not in _CELLS or pos.ndim - dim not in (1, 2) or min(grid) < 2:
        raise ValueError(
            "pos must be a tuple of one to three axes, or coordinates such as [nx, ny, 2] or "
            "[samples, nx, ny, nz, 3], with at least 2 nodes along each axis. Its shape is "
            f"{list(pos.shape)}."
        )
    return pos.reshape(*pos.shape[: -1 - dim], math.prod(grid), dim), grid


def grid_cells(grid: tuple[int, ...]) -> dict[str, Tensor]:
    name, corners = _CELLS[len(grid)]
    node, side = torch.arange(math.prod(grid)).view(grid), {"0": slice(-1), "1": slice(1, None)}
    index = [node[tuple(side[offset] for offset in corner)].flatten() for corner in corners]
    return {name: torch.stack(index, dim=1)}


def _axis(values: Any) -> Tensor:
    axis = as_tensor(values, "an axis of pos").double()
    if not ((axis.diff() > 0).all() or (axis.diff() < 0).all()):
        raise ValueError("Each axis of pos must rise or fall strictly. Sort it, and the fields.")
    return axis
