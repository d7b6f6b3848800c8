"""The graph of some balls, whole or a block of queries at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.tracing import is_eager
from pygno.ops.graph.cell_list import CellList
from pygno.ops.graph.csr import Graph
from pygno.ops.graph.geometry import Balls, Points, split_batch
from pygno.ops.graph.search import cell_list, check_limit, check_size, check_values, find_graph

# A block also costs a pass over all the sources, so it must have several edges for each.
BLOCK_EDGES, EDGES_PER_SOURCE = 2**23, 4
_QUERIES_PER_LIMIT = 1_000_000


class Rows(NamedTuple):
    """Some of the queries, with their balls and their graph."""

    queries: Tensor | None  # None if they are all
    balls: Balls
    graph: Graph


def find_rows(balls: Balls, batch: Points | None, max_edges: int) -> Iterable[Rows]:
    """Without gradients a large graph comes in blocks, each found when it is asked for."""
    pos = balls.source_pos
    may_stream = not torch.is_grad_enabled() and is_eager(pos) and backend_for(pos) != "extensions"
    if not may_stream or balls.radius is None or len(pos) * len(balls.query_pos) <= BLOCK_EDGES:
        return [Rows(None, balls, find_graph(balls, batch, max_edges))]
    samples = split_batch(batch, balls)
    check_values(balls, *samples)
    cells = cell_list(balls, *samples)
    limit = check_limit(check_limit(max_edges) * max(1, len(samples[1]) / _QUERIES_PER_LIMIT))
    count = cells.count(limit)
    edges = check_size(int(count.sum()), limit, balls)
    if edges > (size := max(BLOCK_EDGES, EDGES_PER_SOURCE * len(pos))):
        return _Stream(cells, count, size)
    return [Rows(None, balls, _graph(cells, count))]


class _Stream:
    """Blocks of about ``size`` edges. They follow the cells, so their sources lie together."""

    def __init__(self, cells: CellList, count: Tensor, size: int) -> None:
        self.cells, self.count = cells, count
        ends = count[cells.queries.index].cumsum(0)
        marks = torch.arange(size, int(ends[-1]), size, device=ends.device)
        self.cuts = sorted({0, *torch.searchsorted(ends, marks).tolist(), len(count)})

    def __iter__(self) -> Iterator[Rows]:
        for first, last in zip(self.cuts, self.cuts[1:], strict=False):
            queries, cells = self.cells.part(first, last)
            yield Rows(queries, cells.balls, _graph(cells, self.count[queries]))


def _graph(cells: CellList, count: Tensor) -> Graph:
    ptr, edges = cells.graph(count)
    return Graph(ptr, edges[0])
