"""Where the nodes of a cell of order ``p`` lie on the integer lattice, in VTK's and Gmsh's order.

Both list the corners, then the nodes inside each edge, each face and the cell itself.
"""

import itertools
from collections.abc import Callable

import numpy as np

_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
_TRIANGLE = [(0, 0), (1, 0), (0, 1)]
CORNERS = {
    "vertex": np.zeros((1, 0), dtype=int),
    "line": np.array([(0,), (1,)]),
    "triangle": np.array(_TRIANGLE),
    "quad": np.array(_SQUARE),
    "tetra": np.array([(*xy, 0) for xy in _TRIANGLE] + [(0, 0, 1)]),
    "pyramid": np.array([(*xy, 0) for xy in _SQUARE] + [(0, 0, 1)]),
    "wedge": np.array([(*xy, z) for z in (0, 1) for xy in _TRIANGLE]),
    "hexahedron": np.array([(*xy, z) for z in (0, 1) for xy in _SQUARE]),
}
# The shape of an edge or face with this many corners.
SIDES = {1: "vertex", 2: "line", 3: "triangle", 4: "quad"}

# The edges and faces of each shape, as corner numbers in the direction that their nodes run.
_VTK = {
    "triangle": "01 12 20",
    "quad": "01 12 32 03",
    "tetra": "01 12 20 03 13 23 013 231 032 021",
    "pyramid": "01 12 23 30 04 14 24 34 0123",
    "wedge": "01 12 20 34 45 53 03 14 25 012 345 0143 1254 2035",
    "hexahedron": "01 12 32 03 45 56 76 47 04 15 26 37 0374 1265 0154 3267 0123 4567",
}
_GMSH = {
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tetra": "01 12 20 30 32 31 021 013 032 312",
    "pyramid": "01 03 04 12 14 23 24 34 0321",
    "wedge": "01 02 03 12 14 25 34 35 45 021 345 0143 0352 1254",
    "hexahedron": "01 03 04 12 15 23 26 37 45 47 56 67 0321 0154 0473 1265 2376 4567",
}


def vtk_lattice(shape: str, order: int) -> np.ndarray:
    """The nodes of VTK's Lagrange cell, ``[k, dim]``. Only simplices nest their interiors."""

    def interior(part: str) -> np.ndarray:
        if shape in ("triangle", "tetra") and part != "line":
            return vtk_lattice(part, order - len(CORNERS[part])) + 1
        inside = grid_lattice(part, order - 2) + 1
        return inside[inside[:, :2].sum(1) < order] if part in ("triangle", "wedge") else inside

    return _lattice(shape, order, _VTK, interior)


def gmsh_lattice(shape: str, order: int) -> np.ndarray:
    """The nodes of Gmsh's cell, ``[k, dim]``. Each interior is a smaller cell of its shape."""

    def interior(part: str) -> np.ndarray:
        if part == "line":
            return grid_lattice(part, order - 2) + 1
        if part == "wedge":
            pairs = itertools.product(interior("triangle"), gmsh_lattice("line", order - 2) + 1)
            return np.array([np.concatenate(pair) for pair in pairs], dtype=int).reshape(-1, 3)
        return gmsh_lattice(part, order - {"triangle": 3, "tetra": 4}.get(part, 2)) + 1

    return _lattice(shape, order, _GMSH, interior)


def grid_lattice(shape: str, order: int) -> np.ndarray:
    """The whole box around a shape, with the first axis running fastest, as in a voxel."""
    dim = CORNERS[shape].shape[1]
    return np.indices([max(order + 1, 0)] * dim).reshape(dim, -1)[::-1].T


def on_side(corners: np.ndarray, order: int, points: np.ndarray) -> np.ndarray:
    """Lattice ``points`` of an edge or face, moved to the side that has these ``corners``."""
    axes = corners[[1, -1][: points.shape[1]]] - corners[0] if points.shape[1] else corners[:0]
    return order * corners[0] + points @ axes


def node_numbers(points: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """The row of ``lattice`` that equals each of ``points`` ``[..., dim]``, or -1."""
    number = {tuple(point): i for i, point in enumerate(lattice.tolist())}
    rows = points.reshape(-1, points.shape[-1]).tolist()
    return np.array([number.get(tuple(row), -1) for row in rows]).reshape(points.shape[:-1])


def _lattice(
    shape: str, order: int, sides: dict[str, str], interior: Callable[[str], np.ndarray]
) -> np.ndarray:
    corners = CORNERS[shape]
    if order <= 0 or shape == "vertex":
        return corners[: int(order >= 0)]
    parts = [order * corners]
    for side in sides.get(shape, "").split():
        parts.append(on_side(corners[list(map(int, side))], order, interior(SIDES[len(side)])))
    if shape != "pyramid":  # which has no node inside up to second order
        parts.append(interior(shape))
    return np.concatenate(parts)
