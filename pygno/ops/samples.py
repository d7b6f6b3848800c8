"""Integrals over whole samples, for a batch whose samples differ in size."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.ops import ranks
from pygno.ops.backends.tracing import is_eager
from pygno.ops.chunking import Blocks, for_each
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Balls, Points, split_batch

# Above this many points a sample pays for a call of its own, and is never padded.
_LARGE = 2048


class Side(NamedTuple):
    """Where the sources, or the queries, lie in a few dense ``[samples, points]`` stacks."""

    shapes: list[tuple[int, int]]
    slot: Tensor | None  # of each point in the concatenated stacks; None if it is its own number
    order: Tensor | None = None  # the samples as they are stacked; None for a single stack

    def stack(self, x: Tensor) -> list[Tensor]:
        """From ``[..., n, c]`` to stacks ``[..., samples, points, c]``, padded with zeros."""
        sizes = [samples * points for samples, points in self.shapes]
        if self.slot is not None:
            x = x.new_zeros(*x.shape[:-2], sum(sizes), x.shape[-1]).index_copy(-2, self.slot, x)
        parts = x.split(sizes, -2) if len(sizes) > 1 else [x]
        return [part.unflatten(-2, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def unstack(self, stacks: Sequence[Tensor]) -> Tensor:
        parts = [stack.flatten(-3, -2) for stack in stacks]
        x = torch.cat(parts, -2) if len(parts) > 1 else parts[0]
        return x if self.slot is None else x.index_select(-2, self.slot)


class Samples:
    """The samples of a batch, each with a quadrature for the mean over its domain.

    A source of weight zero is absent: its values are not read, and its weight has no gradient.
    On a split mesh the shares are of the whole, and a formula must add the other ranks' sums.

    Attributes:
        count: The number of samples that have a source or a query; at least one.
        source, query: The sample of each point, renumbered from 0 to ``count``.
        quad_weight: As it was given.
        is_split: Whether other ranks hold more of the points.
        measure: Each sample's total weight.
        share: Each source's weight over its sample's total, or zero, in float64, ``[n, 1]``.
    """

    def __init__(self, balls: Balls, quad_weight: Tensor, batch: Points | None) -> None:
        self.source, self.query = split_batch(batch, balls)
        ranks.check_one_sample(self.source)
        self.count, self.quad_weight, self.is_split = 1, quad_weight, ranks.is_split()
        if batch is not None:
            self.count, self.source, self.query = _renumber(self.source, self.query)
        self._queries_are_sources = balls.query_pos is balls.source_pos and (
            batch is None or isinstance(batch, Tensor)
        )
        self._may_have_zero_weights = not is_eager(quad_weight) or least_weight(quad_weight) == 0
        self._sides: tuple[Side, Side] | None = None
        weight = quad_weight.masked_fill(quad_weight == 0, 0)
        total = self.measure = ranks.total(
            weight.new_zeros(self.count).index_add(0, self.source, weight)
        )
        self.share = (weight / total.masked_fill(total == 0, 1)[self.source]).unsqueeze(-1)

    def present(self, x: Tensor) -> Tensor:
        """The sources' values ``[..., n, c]`` as they are summed: zero where there is no weight."""
        x = x.to(accumulation_dtype(x))
        return x.masked_fill(self.share == 0, 0) if self._may_have_zero_weights else x

    def total(self, x: Tensor) -> Tensor:
        """Completes a sum over the sources, which on a split mesh has a part on each rank."""
        return ranks.total(x)

    def map(
        self, formula: Callable[..., Tensor], queries: Sequence[Tensor], sources: Sequence[Tensor]
    ) -> Tensor:
        """Apply ``formula(*queries, *sources, share)`` to each sample, in float32 or wider.

        Samples of about one size are stacked, so the formula gets ``[..., samples, points, c]``
        for each ``[..., points, c]`` and returns such a stack for the queries. Padding is a source
        of weight zero, so a quadrature need not know of it. No stack is without points.
        """
        source_side, query_side = self.sides()
        stacks = [query_side.stack(x.to(accumulation_dtype(x))) for x in queries]
        is_reusable = self._queries_are_sources and not self._may_have_zero_weights
        for x in sources:
            is_known = is_reusable and x is queries[0]
            stacks.append(stacks[0] if is_known else source_side.stack(self.present(x)))
        stacks.append(source_side.stack(self.share))
        with torch.autocast(self.share.device.type, enabled=False):
            out = [formula(*stack) for stack in zip(*stacks, strict=True)]
        return query_side.unstack(out).to(queries[0].dtype)

    def reduce(self, formula: Callable[..., Tensor], sources: Sequence[Tensor]) -> Tensor:
        """As :meth:`map`, for a ``formula(*sources)`` that gives a matrix for each sample."""
        side = self.sides()[0]
        stacks = [side.stack(self.present(x)) for x in sources]
        with torch.autocast(self.share.device.type, enabled=False):
            out = torch.cat([formula(*stack) for stack in zip(*stacks, strict=True)], -3)
        if side.order is None:
            return out
        return out.index_select(-3, side.order.argsort())

    def expand(self, formula: Callable[..., Tensor], matrices: Tensor, query: Tensor) -> Tensor:
        """From ``[..., count, k, c]`` to the queries, by ``formula(matrices, query)`` on stacks."""
        side = self.sides()[1]
        if side.order is not None:
            matrices = matrices.index_select(-3, side.order)
        parts = matrices.split([samples for samples, _ in side.shapes], -3)
        with torch.autocast(self.share.device.type, enabled=False):
            return side.unstack([formula(*p) for p in zip(parts, side.stack(query), strict=True)])

    def sides(self) -> tuple[Side, Side]:
        if self._sides is not None:
            return self._sides
        if self.count == 1:
            self._sides = _alone(self.source), _alone(self.query)
        else:
            self._sides = _stacked(self.source, self.query, self.count)
        return self._sides


def sum_over(function: Callable[..., Tensor], blocks: Blocks) -> Tensor:
    """Completes a sum over points: ``function`` gives that of each block, on this rank."""
    return ranks.total(torch.stack(for_each(function, blocks)).sum(0))


def all_gather(x: Tensor, dim: int) -> Tensor:
    """Concatenates ``x`` from all ranks of a split mesh."""
    return ranks.joined(x, dim)


def log_weight(share: Tensor, dtype: torch.dtype) -> Tensor:
    """What to add to scores so that their softmax over dimension -2 is weighted by ``share``.

    No weight gives a number that no score outweighs, because ``-inf`` would give NaN in a product.
    A sample with no weight at all gives zeros.
    """
    is_weightless, largest = share == 0, ranks.largest(share.detach().amax(-2, keepdim=True))
    log = (
        (share / largest.masked_fill(largest == 0, 1)).masked_fill(is_weightless, 1).log().to(dtype)
    )
    return log.masked_fill(is_weightless & (largest > 0), torch.finfo(dtype).min / 4)


def domain_mean(x: Tensor, quad_weight: Tensor) -> Tensor:
    """From ``[b, n, c]`` and ``[b, n]`` to ``[b, c]``. It is zero for a sample without weight."""
    weight = quad_weight.double()[..., None]
    total, measure = ranks.total((weight * x).sum(1)), ranks.total(weight.sum(1))
    return (total / measure.masked_fill(measure == 0, 1)).to(x.dtype)


def has_weight(share: Tensor) -> Tensor:
    """Whether each sample of a stack has any."""
    return ranks.total(share.detach().sum(-2, keepdim=True)) != 0


def least_weight(quad_weight: Tensor) -> float:
    """Also refuses weights that are negative or not finite."""
    if len(quad_weight) == 0:
        return math.inf
    least, most = torch.stack(torch.aminmax(quad_weight.detach())).tolist()
    if not 0 <= least <= most < math.inf:
        raise ValueError(
            f"quad_weight must be finite and not negative, but it runs from {least:g} to {most:g}. "
            "Compute it with pygno.transforms.ComputeWeights."
        )
    return least


@torch.compiler.disable
def _renumber(source: Tensor, query: Tensor) -> tuple[int, Tensor, Tensor]:
    runs = [batch.unique_consecutive() for batch in (source, query)]
    if any((run.diff(prepend=run.new_zeros(1)) < 0).any() for run in runs):
        raise ValueError(
            "batch is not sorted, or is negative. Order the points by sample, "
            "as PyG's DataLoader does, and number the samples from 0."
        )
    used = torch.cat(runs).unique()
    return max(1, len(used)), torch.searchsorted(used, source), torch.searchsorted(used, query)


def _alone(batch: Tensor) -> Side:
    points = batch.shape[0]
    return Side([(1, points)], None) if points else Side([(1, 1)], batch)


@torch.compiler.disable
def _stacked(source: Tensor, query: Tensor, count: int) -> tuple[Side, Side]:
    sources, queries = (batch.bincount(minlength=count).tolist() for batch in (source, query))
    stacks = defaultdict(list)
    for sample in range(count):
        stacks[_size_class(sources[sample]), _size_class(queries[sample])].append(sample)
    members = list(stacks.values())
    return _side(source, sources, members), _side(query, queries, members)


def _size_class(points: int) -> int:
    """Sizes of one class differ by a factor below √2, unless all are tiny."""
    return points if points > _LARGE else max(points * points, 64).bit_length()


def _side(batch: Tensor, sizes: list[int], stacks: list[list[int]]) -> Side:
    shapes, first_slot, slots = [], [0] * len(sizes), 0
    for samples in stacks:
        points = max(1, *(sizes[sample] for sample in samples))
        shapes.append((len(samples), points))
        for sample in samples:
            first_slot[sample], slots = slots, slots + points
    if len(stacks) == 1 and slots == len(batch):
        return Side(shapes, None)
    first, size = batch.new_tensor([first_slot, sizes])
    shift = first - (size.cumsum(0) - size)
    order = (
        batch.new_tensor([k for samples in stacks for k in samples]) if len(stacks) > 1 else None
    )
    return Side(shapes, torch.arange(len(batch), device=batch.device) + shift[batch], order)
