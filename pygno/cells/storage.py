"""Cells as three flat arrays, which PyG can batch, and as blocks of one kind and size.

One cell of a file is one cell here. Its nodes are stored in the order that VTK gives its type,
except that a linear wedge keeps meshio's orientation. A polyhedron is stored as its faces, one
after another, each closed by its first node: a tetrahedron is ``0 2 1 0  0 1 3 0  1 2 3 1
0 3 2 0``. So every entry is a node, and an offset moves them all alike.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pygno.cells.elements import ELEMENTS, block_name, family_name


class Cells(NamedTuple):
    """Cells of any kinds, flat, as ``MeshData`` stores them."""

    nodes: Tensor
    size: Tensor
    kind: Tensor


def blocks(cells: Cells) -> Iterator[tuple[str, Tensor, Tensor]]:
    """For each kind and size, its key in ``ELEMENTS``, cell numbers ``[m]`` and nodes ``[m, k]``.

    Raises:
        ValueError: If a type is unknown, or a cell has a size that its type does not allow.
    """
    index, size, kind = cells
    if not len(size):
        return
    if all(low == high for low, high in (size.aminmax(), kind.aminmax())):
        groups = [torch.arange(len(size), device=size.device)]
    else:
        key, order = (kind * (size.max() + 1) + size).sort(stable=True)
        groups = list(order.split(key.unique_consecutive(return_counts=True)[1].tolist()))
        start = size.cumsum(0) - size
    for rows in groups:
        k = int(size[rows[0]])
        name = block_name(int(kind[rows[0]]), k)
        block = index.view(-1, k) if len(groups) == 1 else index.unfold(0, k, 1)[start[rows]]
        columns = ELEMENTS[name].to_vtk
        yield name, rows, block if columns is None else block[:, columns.argsort()]


def split_cells(index: Tensor, size: Tensor, kind: Tensor) -> dict[str, Tensor]:
    """Flat cells as ``[m, k]`` blocks. Ragged kinds get one for each size, as ``"polygon5"``."""
    return {name: block for name, _, block in blocks(Cells(index, size, kind))}


def list_cells(cells: Cells) -> dict[str, Any]:
    """Flat cells as ``from_cells`` takes them, with each ragged kind as one list."""
    listed: dict[str, Any] = {}
    ragged: dict[str, dict[int, Any]] = {}
    for name, rows, block in blocks(cells):
        if name in ELEMENTS:
            listed[name] = block
            continue
        members: list[Any] = list(block)
        if ELEMENTS[name].shape == "polyhedron":
            members = list(map(_faces, block, face_ends(block.cpu().numpy())))
        ragged.setdefault(family_name(name), {}).update(zip(rows.tolist(), members, strict=True))
    return listed | {name: [cell[i] for i in sorted(cell)] for name, cell in ragged.items()}


def face_ends(polyhedra: np.ndarray) -> np.ndarray:
    """Which entries of stored polyhedra ``[m, k]`` close a face, ``[m, k]``."""
    ends = np.zeros(polyhedra.shape, dtype=bool)
    first = polyhedra[:, 0]
    for j in range(1, polyhedra.shape[1]):
        ends[:, j] = (polyhedra[:, j] == first) & ~ends[:, j - 1]
        first = np.where(ends[:, j - 1], polyhedra[:, j], first)
    if not ends[:, -1].all():
        raise ValueError("a polyhedron must be a list of faces, each a list of nodes.")
    return ends


def _faces(polyhedron: Tensor, ends: np.ndarray) -> list[Tensor]:
    sizes = np.diff(np.flatnonzero(ends), prepend=-1)
    return [loop[:-1] for loop in polyhedron.split(sizes.tolist())]
