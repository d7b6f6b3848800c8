"""Halves cells of any kind. The old nodes keep their numbers, so the meshes are nested."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

# A node of a child cell, named by two corners of the parent that it lies midway between.
Pair = tuple[int, int]
# A multiplier whose bits have no pattern.
_ODD = 0x2545F4914F6CDD1D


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


class Midpoints:
    """The nodes that halving some blocks ``(kind, [m, k])`` of cells adds to ``n`` old ones."""

    def __init__(self, n: int, blocks: Iterable[tuple[str, Tensor]]) -> None:
        self._n = n
        self._ends = [index[:, at] for name, index in blocks for at in _layout(name)[0]]
        old = torch.arange(n, device=self._ends[0].device)
        keys = [old, *(_key(ends, n) for ends in self._ends)]
        self._keys, inverse = torch.cat(keys).unique(return_inverse=True)
        self._numbers = inverse.split([len(key) for key in keys])[1:]

    def __len__(self) -> int:
        """The number of nodes, old and new."""
        return len(self._keys)

    def of(self, name: str, index: Tensor) -> Tensor:
        """The nodes ``[m, s]`` that the children of any cells need, or -1 where one is missing."""
        keys = torch.stack([_key(index[:, at], self._n) for at in _layout(name)[0]], dim=1)
        number = torch.searchsorted(self._keys, keys).clamp(max=len(self) - 1)
        return torch.where(self._keys[number] == keys, number, -1)

    def interpolate(self, values: Tensor, combine: Callable[..., Tensor] = torch.mean) -> Tensor:
        """Values ``[n, ...]`` at all nodes. A new one combines those of the corners around it."""
        fine = values.new_empty(len(self), *values.shape[1:])
        for number, ends in zip(reversed(self._numbers), reversed(self._ends), strict=True):
            fine[number] = combine(values[ends.flatten(1)], 1)
        fine[: self._n] = values
        return fine


def children(name: str, nodes: Tensor) -> list[tuple[str, Tensor]]:
    """Blocks of children from the result of ``Midpoints.of``. Row i of each lies in cell i."""
    return [(kind, nodes[:, columns]) for kind, columns in _layout(name)[1]]


def is_concave(pos: Tensor, quads: Tensor) -> Tensor:
    """Which quads ``[m, 4]`` have a reflex corner. Halved, their children would fold over."""
    edge = pos[quads.roll(-1, 1)].double() - pos[quads].double()
    u, v, w = edge.roll(1, 1), edge, edge.roll(-1, 1)
    # (u ∧ v) · (v ∧ w) is negative where one corner turns against the next.
    return ((u * v).sum(2) * (v * w).sum(2) < (u * w).sum(2) * (v * v).sum(2)).any(1)


def halve(*parts: Mesh) -> list[Mesh]:
    """Halves every edge of some parts of one mesh. The results share their nodes again."""
    midpoints = Midpoints(len(parts[0].pos), [b for part in parts for b in part.cells.items()])
    pos = midpoints.interpolate(parts[0].pos)

    def halved(name: str, index: Tensor) -> Mesh:
        return join(*(Mesh(pos, {k: c}) for k, c in children(name, midpoints.of(name, index))))

    return [join(*itertools.starmap(halved, part.cells.items())) for part in parts]


def join(*parts: Mesh) -> Mesh:
    """All the cells of meshes with nested nodes."""
    blocks: dict[str, list[Tensor]] = {}
    for part in parts:
        for name, index in part.cells.items():
            blocks.setdefault(name, []).append(index)
    pos = max((part.pos for part in parts), key=len)
    return Mesh(pos, {name: torch.cat(block) for name, block in blocks.items()})


@cache
def _layout(name: str) -> tuple[list[Tensor], list[tuple[str, list[int]]]]:
    """The diagonals ``[p, 2]`` through each node of a halved cell, and each child's nodes."""
    shape = SHAPES[name]
    slots: dict[tuple[Pair, ...], int] = {}
    plan = [
        (kind, [slots.setdefault(shape.diagonals(pair), len(slots)) for pair in pairs])
        for kind, pairs in shape.children(name)
    ]
    return [torch.tensor(diagonals) for diagonals in slots], plan


def _key(ends: Tensor, n: int) -> Tensor:
    """One number for the midpoint of diagonals ``[m, p, 2]``, the same from every cell.

    The key of an old node is its number, and all others are larger.
    """
    low, high = ends.aminmax(dim=-1)
    keys = (high - low) * n + low
    if ends.size(1) == 1:
        return keys[:, 0]
    # In a cell that repeats a node a diagonal is also an edge, so only all of them together
    # name the centre. Their hash lies above every other key.
    collapsed = (ends.flatten(1).sort().values.diff() == 0).any(1) & keys.diff().any(1)
    mixed = keys * _ODD
    mixed = ((mixed ^ (mixed >> 31)) * _ODD).sum(1)
    return torch.where(collapsed, mixed % 2**62 + 2**62, keys.amin(1))
