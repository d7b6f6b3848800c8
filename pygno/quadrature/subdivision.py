"""Halves cells of any kind. The old nodes keep their numbers, so the meshes are nested."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# A node of a child cell, named by two corners of the parent that it lies midway between.
Pair = tuple[int, int]


@dataclass(frozen=True)
class Shape:
    """A kind of cell and how it is halved.

    Every cell holds a copy of itself at half the size in each corner.

    Attributes:
        corners: Reference coordinates, in meshio's order.
        core: The children that fill the space between those copies, oriented as the parent is.
        nodes_per_cell: The ratio of nodes to cells in a fine mesh of this kind.
    """

    corners: Sequence[tuple[int, ...]]
    core: Sequence[tuple[str, str]]
    nodes_per_cell: float

    @property
    def dim(self) -> int:
        return len(self.corners[0])

    def children(self, name: str) -> list[tuple[str, list[Pair]]]:
        k = range(len(self.corners))
        copies = [(name, [(i, j) for j in k]) for i in k]
        return copies + [
            (kind, [(int(i), int(j)) for i, j in map(tuple, nodes.split())])
            for kind, nodes in self.core
        ]

    def diagonals(self, pair: Pair) -> tuple[Pair, ...]:
        """All pairs with this midpoint: one on an edge, two on a quad, four in a hexahedron."""

        def midpoint(i: int, j: int) -> list[int]:
            return [a + b for a, b in zip(self.corners[i], self.corners[j], strict=True)]

        pairs = itertools.combinations_with_replacement(range(len(self.corners)), 2)
        return tuple(other for other in pairs if midpoint(*other) == midpoint(*pair))


_TRIANGLE = [(0, 0), (1, 0), (0, 1)]
_SQUARE = [(0, 0), (2, 0), (2, 2), (0, 2)]

SHAPES = {
    "line": Shape([(0,), (1,)], [], 1),
    "triangle": Shape(_TRIANGLE, [("triangle", "12 02 01")], 1 / 2),
    "quad": Shape(_SQUARE, [], 1),
    # In this order of nodes the descendants fall into three shapes (Bey 1995), so none gets flat.
    "tetra": Shape(
        [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)],
        [("tetra", t) for t in ("01 02 03 13", "12 02 01 13", "02 03 13 23", "13 12 02 23")],
        1 / 6,
    ),
    "hexahedron": Shape([(*xy, z) for z in (0, 1) for xy in _SQUARE], [], 1),
    "wedge": Shape(
        [(*xy, z) for z in (0, 1) for xy in _TRIANGLE],
        [("wedge", "12 02 01 15 05 04"), ("wedge", "15 05 04 45 35 34")],
        1 / 2,
    ),
    "pyramid": Shape(
        [*((*xy, 0) for xy in _SQUARE), (1, 1, 2)],
        [("pyramid", "04 34 24 14 02")]
        + [("tetra", f"{i}{j} 02 {i}4 {j}4") for i, j in ("01", "12", "23", "30")],
        1 / 3,
    ),
}


@dataclass(frozen=True)
class Mesh:
    """Coordinates ``[n, d]`` in float64, and cells ``[m, k]`` of one dimension by kind."""

    pos: Tensor
    cells: Mapping[str, Tensor]

    @property
    def dim(self) -> int:
        return SHAPES[next(iter(self.cells))].dim

    @property
    def num_cells(self) -> int:
        return sum(len(index) for index in self.cells.values())

    @property
    def extent(self) -> float:
        return float((self.pos.amax(0) - self.pos.amin(0)).max())

    def centroids(self) -> Tensor:
        return torch.cat([self.pos[index].mean(1) for index in self.cells.values()])

    def least(self, values: Tensor) -> Tensor:
        """The least of the values ``[n]`` at each cell's nodes, ``[m]``."""
        return torch.cat([values[index].amin(1) for index in self.cells.values()])

    def select(self, mask: Tensor) -> "Mesh":
        """The cells under a mask ``[m]``, on the same nodes."""
        masks = mask.split([len(index) for index in self.cells.values()])
        blocks = zip(self.cells.items(), masks, strict=True)
        return Mesh(self.pos, {name: index[m] for (name, index), m in blocks if m.any()})


def halve(*parts: Mesh) -> list[Mesh]:
    """Halves every edge of some parts of one mesh. The results share their nodes again."""
    pos = parts[0].pos
    n = len(pos)
    keys, places, plans = [torch.arange(n)], [pos], []
    for part in parts:
        plan: list[tuple[str, list[int]]] = []
        for name, index in part.cells.items():
            shape, slots = SHAPES[name], {}
            for kind, pairs in shape.children(name):
                for diagonals in map(shape.diagonals, pairs):
                    if diagonals not in slots:
                        slots[diagonals] = len(keys)
                        ends = index[:, torch.tensor(diagonals)]
                        keys.append(_key(ends, n))
                        places.append(pos[ends.flatten(1)].mean(1))
                plan.append((kind, [slots[shape.diagonals(pair)] for pair in pairs]))
        plans.append(plan)

    distinct, inverse = torch.cat(keys).unique(return_inverse=True)
    numbers = inverse.split([len(key) for key in keys])
    fine = pos.new_empty(len(distinct), pos.size(1))
    for number, place in zip(reversed(numbers), reversed(places), strict=True):
        fine[number] = place
    return [
        join(*(Mesh(fine, {k: torch.stack([numbers[s] for s in at], 1)}) for k, at in plan))
        for plan in plans
    ]


def join(*parts: Mesh) -> Mesh:
    """All the cells of meshes with nested nodes."""
    blocks: dict[str, list[Tensor]] = {}
    for part in parts:
        for name, index in part.cells.items():
            blocks.setdefault(name, []).append(index)
    pos = max((part.pos for part in parts), key=len)
    return Mesh(pos, {name: torch.cat(block) for name, block in blocks.items()})


def _key(ends: Tensor, n: int) -> Tensor:
    """One number for the midpoint of diagonals ``[m, p, 2]``, the same from every cell.

    The key of an old node is its number, and all others are larger.
    """
    low, high = ends.aminmax(dim=-1)
    return ((high - low) * n + low).amin(-1)
