"""The sources that a ball layer integrates over: those given, thinned, and those of other ranks."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.ops import ranks
from pygno.ops.graph.geometry import Balls, Points, split_batch
from pygno.ops.graph.given import given_graph
from pygno.ops.graph.halo import Halo
from pygno.ops.graph.stream import Rows, find_rows
from pygno.quadrature.coarsening import Coarsening, checked_batch, lattice_cell, merge


class Thinning(NamedTuple):
    """See :func:`pygno.nn.thin_sources`."""

    fraction: float
    method: str


class _Sources(NamedTuple):
    pos: Tensor
    quad_weight: Tensor
    batch: Tensor
    cell: Tensor  # of the lattice, if they are thinned


class Neighborhoods:
    """All that a ball layer derives from its points. Layers with the same balls can share it.

    Attributes:
        balls, given_weight: As the layer was called.
        quad_weight: The weights of the sources that are integrated over.
        rows: The queries in one block or several, each with its graph to those sources.
    """

    rows: Iterable[Rows]

    def __init__(
        self,
        balls: Balls,
        quad_weight: Tensor,
        batch: Points | None,
        edge_index: Tensor | None,
        thinning: Thinning | None,
        max_edges: int,
    ) -> None:
        self.balls, self.given_weight, self.quad_weight = balls, quad_weight, quad_weight
        self._steps: list[Callable[[Tensor], Tensor]] = []
        if not keeps_sources(thinning):
            source_batch, query_batch = split_batch(batch, balls)
            ranks.check_one_sample(query_batch)
            pos, self.quad_weight, source_batch, _ = self._replace_sources(source_batch, thinning)
            balls, batch = balls._replace(source_pos=pos.contiguous()), (source_batch, query_batch)
        elif edge_index is not None and balls.radius is not None:
            split_batch(batch, balls)  # Only to check it: the edges keep the samples apart.
            self.rows = [Rows(None, balls, given_graph(edge_index, balls))]
            return
        self.rows = find_rows(balls, batch, max_edges)

    def values(self, x: Tensor) -> Tensor:
        """From the values at the given sources to those that are integrated."""
        for step in self._steps:
            x = step(x)
        return x

    def _replace_sources(self, batch: Tensor, thinning: Thinning | None) -> _Sources:
        pos, weight, radius = self.balls.source_pos, self.given_weight, self.balls.radius
        ranks.check_one_sample(batch)
        if thinning is None or radius is None:
            no_cells = batch.new_empty(len(batch), 0)
            return self._extend(_Sources(pos, weight, batch, no_cells), radius or math.inf)
        side, batch = thinning.fraction * radius, checked_batch(pos, weight, batch)
        sources = self._thin(_Sources(pos, weight, batch, lattice_cell(pos, side)), thinning)
        if not ranks.is_split():
            return sources
        # Thinning first keeps the halo small. It must hold all parts of each cell within reach.
        return self._thin(self._extend(sources, radius + side * pos.shape[1] ** 0.5), thinning)

    def _extend(self, sources: _Sources, reach: float) -> _Sources:
        halo = Halo(self.balls._replace(source_pos=sources.pos), reach)
        self._steps.append(partial(halo.extend, dim=-2))
        pos, weight = halo.extend(sources.pos, 0), halo.extend(sources.quad_weight, 0)
        cell = halo.extend(sources.cell, 0) if sources.cell.shape[1] else sources.cell
        return _Sources(pos, weight, sources.batch.new_zeros(len(pos)), cell)

    def _thin(self, sources: _Sources, thinning: Thinning) -> _Sources:
        cells = merge(*sources)
        if thinning.method == "coarsen":
            self._steps.append(cells.mean)
            return _Sources(cells.pos, cells.quad_weight, cells.batch, cells.common(sources.cell))
        drawn = _draw(cells)
        self._steps.append(partial(torch.index_select, dim=-2, index=drawn))
        pos, weight, batch, cell = (x[drawn] for x in sources)
        return _Sources(pos, weight / cells.share.detach()[drawn], batch, cell)


def keeps_sources(thinning: Thinning | None) -> bool:
    """Whether the sources are the given points, so that their edges mean anything to a layer."""
    return thinning is None and not ranks.is_split()


def _draw(cells: Coarsening) -> Tensor:
    """Draws one point of each cell, with a probability in proportion to its weight."""
    speed = cells.share.detach() / torch.empty_like(cells.share).exponential_()
    best = speed.new_zeros(len(cells.pos)).scatter_reduce_(0, cells.cluster, speed, "amax")
    (winners,) = (speed == best[cells.cluster]).nonzero(as_tuple=True)
    return winners.new_empty(len(best)).scatter_(0, cells.cluster[winners], winners)
