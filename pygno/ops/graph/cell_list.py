"""The native radius search. Torch sorts the points into cells, and the core scans them."""

import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pygno.ops.backends import native
from pygno.ops.graph.csr import running_sum
from pygno.ops.graph.geometry import Balls


class SortedPoints(NamedTuple):
    key: Tensor
    index: Tensor  # type: ignore[assignment]


class CellList:
    """Sources and queries, sorted by cells a little wider than the radius.

    Cells are keys in a sorted array and not slots in a grid, so empty space costs nothing. They
    span at most three axes. An open axis wraps around after as many cells as a key can number:
    cells that coincide in this way only add candidates, which the distance test rejects.
    """

    def __init__(self, balls: Balls, source_batch: Tensor, query_batch: Tensor) -> None:
        self.balls = balls
        dim = balls.source_pos.shape[1]
        axes = list(range(dim))
        if dim > 3:
            axes = balls.source_pos.var(dim=0, correction=0).topk(3).indices.tolist()
        last_sample = int(torch.maximum(source_batch[-1], query_batch[-1]))
        most_cells = 2 ** max(0, min(28, (62 - last_sample.bit_length()) // len(axes)))
        width = min(balls.length, 1e200) * (1 + 1e-6)  # The margin covers the rounding of a key.

        # For each axis: its number, the length after which it wraps, and its cells.
        self.axes = []
        for axis in axes:
            period = balls.period[axis] if balls.period else 0
            cells = int(min(period / width, most_cells)) if period else most_cells
            self.axes.append((axis, period or cells * width, cells if cells >= 3 else 1))

        self.sources = self._sort(balls.source_pos, source_batch)
        same = balls.query_pos is balls.source_pos and torch.equal(query_batch, source_batch)
        self.queries = self.sources if same else self._sort(balls.query_pos, query_batch)

    @property
    def for_core(self) -> tuple[SortedPoints, SortedPoints, list[int]]:
        shape = [1] * (3 - len(self.axes)) + [cells for _, _, cells in self.axes]
        return self.sources, self.queries, shape

    def part(self, first: int, last: int) -> tuple[Tensor, Self]:
        """The numbers of a run of the sorted queries, and a list that has only those."""
        part, (key, index) = copy.copy(self), (x[first:last] for x in self.queries)
        part.balls = self.balls._replace(query_pos=self.balls.query_pos[index])
        part.queries = SortedPoints(key, torch.arange(len(index), device=index.device))
        return index, part

    def _sort(self, pos: Tensor, batch: Tensor) -> SortedPoints:
        key = batch
        for axis, period, cells in self.axes:
            cell = (torch.remainder(pos[:, axis], period) / period * cells).long()
            key = torch.add(cell.clamp_(max=cells - 1), key, alpha=cells)
        return SortedPoints(*key.sort(stable=True))

    def count(self, limit: int) -> Tensor:
        """Each query's number of neighbours. Counting may stop once their sum is over `limit`."""
        count = self.balls.query_pos.new_zeros(len(self.balls.query_pos), dtype=torch.long)
        native.call(
            "count_neighbors", count.device, self.balls.for_core(), self.for_core, limit, count
        )
        return count

    def graph(self, count: Tensor, with_queries: bool = False) -> tuple[Tensor, Tensor]:
        """``ptr`` and the edge list, which has a row of queries only if that is asked for."""
        ptr = running_sum(count)
        edges = ptr.new_empty(1 + with_queries, int(ptr[-1]))
        self.fill(ptr, edges[0], edges[1] if with_queries else None)
        return ptr, edges

    def fill(self, ptr: Tensor, source: Tensor, query: Tensor | None) -> None:
        native.call(
            "list_neighbors", ptr.device, self.balls.for_core(), self.for_core, ptr, source, query
        )
