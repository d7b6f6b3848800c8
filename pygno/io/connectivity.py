"""Flat cells from the ways in which files list them, and back."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from pygno.cells.elements import CELL_TYPES, ELEMENTS, block_name
from pygno.cells.storage import Cells
from pygno.io.contents import Contents, Unreadable

# What a tagged set of cells is called if the file does not name it, by dimension, as in Gmsh.
_ENTITIES = ("point", "curve", "surface", "volume")
# Kinds that are a more common kind under another name, and the columns that make them so.
_ALIASES = {
    ("pixel", 4): ("quad", [0, 1, 3, 2]),
    ("voxel", 8): ("hexahedron", [0, 1, 3, 2, 4, 5, 7, 6]),
    ("polyvertex", 1): ("vertex", [0]),
    ("polyline", 2): ("line", [0, 1]),
    ("polygon", 3): ("triangle", [0, 1, 2]),
    ("polygon", 4): ("quad", [0, 1, 2, 3]),
}
_DIMS = np.zeros(max(CELL_TYPES.values()) + 1, np.int64)
_DIMS[list(CELL_TYPES.values())] = [ELEMENTS[name].dim for name in CELL_TYPES]


def numbered_cells(nodes: Any, size: Any, kind: Any) -> Cells:
    """Flat cells whose kinds are given by VTK's numbers. They may share memory with the arrays."""
    parts = (np.require(part, np.int64, ["C", "W", "E"]) for part in (nodes, size, kind))
    return Cells(*map(torch.from_numpy, parts))


def listed_cells(rows: Sequence[Sequence[int]], kind: Any) -> Cells:
    """Flat cells from a list of nodes for each."""
    nodes = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    return numbered_cells(nodes, list(map(len, rows)), np.broadcast_to(kind, len(rows)))


def face_cells(nodes: np.ndarray, size: np.ndarray) -> Cells:
    """Cells from the faces of a surface format, which differ only in their number of nodes."""
    if (size < 3).any():
        raise Unreadable("a face has fewer than three nodes. Is the file cut short?")
    return without_aliases(numbered_cells(nodes, size, np.full(len(size), CELL_TYPES["polygon"])))


def flat_faces(cells: Cells) -> Cells:
    """The cells that a surface format can hold."""
    kinds = [CELL_TYPES[name] for name in ("triangle", "quad", "polygon")]
    return select(cells, np.isin(cells.kind, kinds))


def without_aliases(cells: Cells) -> Cells:
    """The same cells, with a polygon of three sides as a triangle, a pixel as a quad and so on."""
    present = np.bincount(cells.kind.numpy(), minlength=len(_DIMS))
    for (alias, size), (name, columns) in _ALIASES.items():
        if present[CELL_TYPES[alias]]:
            chosen = (cells.kind == CELL_TYPES[alias]) & (cells.size == size)
            cells = reordered(cells, chosen.numpy(), columns)
            cells = cells._replace(kind=cells.kind.masked_fill(chosen, CELL_TYPES[name]))
    return cells


def wedges_turned(cells: Cells) -> Cells:
    """SU2, and VTK before 9.7, list a linear wedge the other way round from meshio."""
    wedges = (cells.kind.numpy() == CELL_TYPES["wedge"]) & (cells.size.numpy() == 6)
    return reordered(cells, wedges, [0, 2, 1, 3, 5, 4])


def reordered(cells: Cells, chosen: np.ndarray, columns: Any) -> Cells:
    """The cells with the nodes of those in the mask ``chosen`` taken in another order."""
    straight = np.arange(len(columns))
    if np.array_equal(columns, straight) or not chosen.any():
        return cells
    nodes, first = cells.nodes.numpy().copy(), starts(cells.size.numpy())[chosen, None]
    nodes[first + straight] = nodes[first + columns]
    return cells._replace(nodes=torch.from_numpy(nodes))


def select(cells: Cells, rows: np.ndarray) -> Cells:
    """The cells in a mask, or those with the given numbers."""
    nodes, size, kind = (part.numpy() for part in cells)
    return numbered_cells(gather(nodes, starts(size)[rows], size[rows]), size[rows], kind[rows])


def counted(cells: Cells) -> np.ndarray:
    """Each cell as its size followed by its entries."""
    return np.insert(cells.nodes.numpy(), starts(cells.size.numpy()), cells.size.numpy())


def runs(cells: Cells) -> Iterator[tuple[str, slice, np.ndarray]]:
    """For each run of cells of one kind and size: its name, its rows and its stored nodes."""
    nodes, size, kind = (part.numpy() for part in cells)
    changes = np.flatnonzero(np.diff(size, prepend=-1) | np.diff(kind, prepend=-1))
    first = starts(size)
    for low, high in itertools.pairwise([*changes.tolist(), len(size)]):
        k = int(size[low])
        block = nodes[first[low] : first[low] + (high - low) * k].reshape(-1, k)
        yield block_name(int(kind[low]), k), slice(low, high), block


def dims(cells: Cells) -> np.ndarray:
    """The dimension of each cell."""
    return _DIMS[cells.kind.numpy()]


def tagged_cells(cells: Cells, tags: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    """The numbers of the cells of each dimension and tag. A tag of zero means none."""
    if not tags.any():
        return {}
    key = 4 * tags.astype(np.int64) + dims(cells)
    order = key.argsort(kind="stable")
    keys, first = np.unique(key[order], return_index=True)
    parts = zip(keys.tolist(), np.split(order, first[1:]), strict=True)
    return {(k % 4, k // 4): rows for k, rows in parts if k // 4}


def group_cells(contents: Contents, named: Iterable[tuple[str, np.ndarray]]) -> None:
    """Makes a group of the nodes of each set of cells, and a patch of those that are faces."""
    nodes, size, _ = (part.numpy() for part in contents.cells)
    first, dim = starts(size), dims(contents.cells)
    is_face = dim == dim.max(initial=0) - 1
    for name, rows in named:
        contents.add_to_group(name, gather(nodes, first[rows], size[rows]))
        if is_face[rows].any():
            contents.add_to_patch(name, rows[is_face[rows]])


def tag_name(dim: int, tag: int) -> str:
    """The name of a group that has only a number."""
    return f"{_ENTITIES[dim]}_{tag}"


def rows_of(numbers: Any, wanted: Any, what: str = "node") -> np.ndarray:
    """The row of each of ``wanted`` in a table whose rows the file calls by ``numbers``."""
    numbers, wanted = np.asarray(numbers, np.int64), np.asarray(wanted, np.int64)
    if not wanted.size:
        return wanted
    if not numbers.size:
        raise Unreadable(f"it lacks its table of {what}s. Is the file cut short?")
    if (np.diff(numbers) == 1).all() and numbers[0] <= wanted.min() <= wanted.max() <= numbers[-1]:
        return wanted - numbers[0]
    order = numbers.argsort()
    ordered = numbers[order]
    if (repeated := ordered[1:][np.diff(ordered) == 0]).size:
        raise Unreadable(f"it repeats {what} number {repeated[0]}.")
    rows = order[ordered.searchsorted(wanted).clip(max=len(order) - 1)]
    if (missing := wanted[numbers[rows] != wanted]).size:
        raise Unreadable(f"it refers to {what} {missing[0]}, which it does not define.")
    return rows


def starts(size: np.ndarray) -> np.ndarray:
    """Where each of the consecutive runs with these sizes begins."""
    return size.cumsum() - size


def gather(values: np.ndarray, first: np.ndarray, size: np.ndarray) -> np.ndarray:
    """``values[first[i] : first[i] + size[i]]`` for each ``i``, one after another."""
    return values[np.repeat(first - starts(size), size) + np.arange(size.sum())]
