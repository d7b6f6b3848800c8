"""Halves some cells of a mesh, and cuts their neighbours to match."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.mesh.sides import boundary_cells
from pygno.mesh.subdivision import Midpoints, children

_CONES = {"line": "triangle", "triangle": "tetra", "quad": "pyramid"}


class CellBlock(NamedTuple):
    """Linear cells ``[m, k]`` of one kind, and the cell that each was cut from, ``[m]``."""

    kind: str
    nodes: Tensor
    parent: Tensor

    def select(self, mask: Tensor) -> "CellBlock":
        return CellBlock(self.kind, self.nodes[mask], self.parent[mask])


class Splitting:
    """The nodes and cells of a mesh in which some cells are halved and no node hangs.

    A cell is halved if all the nodes for that are there, and left whole if none is. Any other
    becomes cones from its centre to the pieces of its sides, which are cut by the same rule. So
    a side is cut alike from both of its cells.

    Args:
        n: The number of nodes.
        blocks: All the cells.
        chosen: Those that must be halved.
    """

    def __init__(self, n: int, blocks: Iterable[CellBlock], chosen: Iterable[CellBlock]) -> None:
        self._n = n
        self._midpoints = Midpoints(n, [(block.kind, block.nodes) for block in chosen])
        self._centres: dict[tuple[int, ...], int] = {}
        self.blocks = joined(piece for block in blocks for piece in self.split(block))

    def split(self, block: CellBlock) -> Iterator[CellBlock]:
        """The pieces of cells of the mesh, or of their sides."""
        if block.kind == "vertex":
            yield block
            return
        nodes = self._midpoints.of(block.kind, block.nodes)
        halved, touched = (nodes >= 0).all(1), (nodes >= self._n).any(1)
        for kind, index in children(block.kind, nodes[halved]):
            yield CellBlock(kind, index, block.parent[halved])
        yield block.select(~halved & ~touched)
        if (~halved & touched).any():
            yield from self._cones(block.select(~halved & touched))

    def interpolate(self, values: Tensor, combine: Callable[..., Tensor] = torch.mean) -> Tensor:
        """Values ``[n, ...]`` at all nodes. A new one combines those of the corners around it."""
        centres = values.new_empty(len(self._centres), *values.shape[1:])
        for k in set(map(len, self._centres)):
            corners = [key for key in self._centres if len(key) == k]
            rows = [self._centres[key] for key in corners]
            centres[rows] = combine(values[torch.tensor(corners)], 1)
        return torch.cat([self._midpoints.interpolate(values, combine), centres])

    def _cones(self, block: CellBlock) -> Iterator[CellBlock]:
        keys = map(tuple, block.nodes.sort().values.tolist())
        numbers = [self._centres.setdefault(key, len(self._centres)) for key in keys]
        centre = len(self._midpoints) + block.nodes.new_tensor(numbers)
        rows = torch.arange(len(centre), device=centre.device)
        reference = torch.arange(block.nodes.size(1))[None]
        for shape, sides in boundary_cells({block.kind: reference}).items():
            corners = block.nodes[:, sides].flatten(0, 1)
            owner = rows.repeat_interleave(len(sides))
            for kind, base, row in self.split(CellBlock(shape, corners, owner)):
                # A side faces out of its cell, and the base of a solid faces its apex.
                base = base if kind == "line" else base.flip(1)
                yield CellBlock(
                    _CONES[kind], torch.column_stack([base, centre[row]]), block.parent[row]
                )


def joined(blocks: Iterable[CellBlock]) -> list[CellBlock]:
    """One block for each kind that has cells."""
    kinds: dict[str, list[CellBlock]] = {}
    for block in blocks:
        if len(block.nodes):
            kinds.setdefault(block.kind, []).append(block)
    return [
        CellBlock(kind, torch.cat([b.nodes for b in same]), torch.cat([b.parent for b in same]))
        for kind, same in kinds.items()
    ]
