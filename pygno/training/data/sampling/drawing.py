"""Random subsets of a case's points that keep its integrals, on average and nearly in each."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pygno.training.data.case import Case
from pygno.training.data.sample import Sample, by_target, joined
from pygno.training.data.sampling.jitter import Jitter
from pygno.training.data.schema import CASE, NODES, Schema
from pygno.transforms.sampling import chances

# The fraction of the nodes in a round that leave their places.
_JITTERED = 0.25
_PEAK_POINTS = 2
_WALL_FACTOR = 3


def drawn(sample: Sample, points: Sequence[int], draws: int) -> Sample:
    """From one row, ``draws`` rows with at most so many points of each location."""
    return sample.take(*_chosen(sample, points, draws, in_order=True))


def drawn_with_peaks(sample: Sample, points: Sequence[int], draws: int) -> Sample:
    """:func:`drawn`, with each row ending in the sample's peaks: its points without importance."""
    (peaks,) = (sample.importance[0] == 0).nonzero(as_tuple=True)
    return joined([drawn(sample, points, draws), _without_weight(sample, peaks, draws)])


def counts_of(sample: Sample) -> list[int]:
    """The points of each location in the first row, without the peaks."""
    return sample.location[0, sample.importance[0] > 0].long().bincount().tolist()


def rounds_of(case: Case, sample: Sample, schema: Schema, points: int, rounds: int) -> Sample:
    """Passes over a whole case along a space-filling curve, with nodes moved anew in each."""
    index, factor = _chosen(sample, [points] * len(schema.locations), rounds, in_order=False)
    taken = sample.take(index, factor)
    for number, location in enumerate(schema.locations):
        if location.support == "nodes":
            (own,) = (sample.location[0] == number).nonzero(as_tuple=True)
            moves = (taken.location == number) & (torch.rand(index.shape) < _JITTERED)
            values = [part[0, own] for part in (sample.pos, sample.x, sample.y)]
            moved = Jitter(case.mesh(location.patch))(index[moves] - own[0], *values)
            taken.pos[moves], taken.x[moves], taken.y[moves] = moved
    return joined([taken, _without_weight(sample, _peaks(sample, schema), rounds)])


def one_pass(sample: Sample, schema: Schema, points: int) -> tuple[Tensor, Tensor]:
    """For ``Sample.take``: at most so many points of each location, followed by the peaks."""
    index, factor = _chosen(sample, [points] * len(schema.locations), 1, in_order=False)
    peaks = _peaks(sample, schema)[None]
    return torch.cat([index, peaks], 1), torch.cat([factor, torch.zeros_like(peaks)], 1)


def systematic(size: Tensor, count: int) -> Tensor:
    """``count`` indices, which repeat in proportion to ``size``."""
    marks = (torch.arange(count, dtype=size.dtype) + 0.5) / count
    return torch.searchsorted(size.cumsum(0) / size.sum(), marks).clamp(max=len(size) - 1)


def favouring_walls(case: Case, sample: Sample, schema: Schema) -> Sample:
    """Raises the importance of the nodes and cells that touch a wall, where engineers look."""
    assert case.walls is not None
    on_wall = torch.zeros_like(case.points(NODES)[1]).index_fill(0, case.walls.nodes.flatten(), 1)
    touches = torch.cat([case.from_nodes(on_wall[:, None, None], at) for at in schema.locations])
    factor = torch.where(touches.flatten() > 0, _WALL_FACTOR, 1)
    return sample._replace(importance=sample.importance * factor)


def _peaks(sample: Sample, schema: Schema) -> Tensor:
    """The points where each field is largest, and where furthest from its mean.

    A draw would seldom hit a peak, and the loss must see it in every step.
    """
    indices = [torch.zeros(0, dtype=torch.long)]
    for field, (is_own, values) in zip(
        schema.targets, by_target(sample, schema, sample.y), strict=True
    ):
        if field.location != CASE and not schema.is_series:
            counts = sample.importance[0, is_own] > 0
            own, values = is_own.nonzero()[counts, 0], values[counts, 0]
            for f in (values, values - values.mean(0)):
                indices.append(own[f.norm(dim=1).topk(min(_PEAK_POINTS, len(own))).indices])
    return torch.cat(indices)


def _without_weight(sample: Sample, index: Tensor, rows: int) -> Sample:
    return sample.take(index.expand(rows, -1), torch.zeros(rows, len(index)))


def _chosen(
    sample: Sample, points: Sequence[int], draws: int, in_order: bool
) -> tuple[Tensor, Tensor]:
    """Points by importance, ``[draws, m]``, and the inverse of the chance that each had."""
    indices, factors = [], []
    for number, count in enumerate(points):
        is_own = (sample.location[0] == number) & (sample.importance[0] > 0)
        (own,) = is_own.nonzero(as_tuple=True)
        if not in_order:
            own = own[_space_filling_order(sample.pos[0, own])]
        index, factor = _by_chance(sample.importance[0, own], count, draws)
        indices.append(own[index])
        factors.append(factor)
    return torch.cat(indices, 1), torch.cat(factors, 1)


def _by_chance(size: Tensor, count: int, draws: int) -> tuple[Tensor, Tensor]:
    """Equally spaced marks along the summed chances. The draws' marks lie between one another."""
    if len(size) <= count:
        return torch.arange(len(size)).expand(draws, -1), size.new_ones(draws, len(size))
    chance = chances(size, count)
    start = (torch.arange(draws) + torch.rand(draws, dtype=torch.float64)) / draws
    marks = start[:, None] + torch.arange(count)
    index = torch.searchsorted(chance.cumsum(0), marks, right=True).clamp(max=len(size) - 1)
    return index, 1 / chance[index]


def _space_filling_order(pos: Tensor) -> Tensor:
    """Morton's, on the ranks of the coordinates, so that it resolves a graded mesh too."""
    pos, bits = pos[:, :6], 10
    rank = pos.argsort(dim=0, stable=True).argsort(dim=0) * 2**bits // len(pos)
    code = torch.zeros(len(pos), dtype=torch.long)
    for bit in reversed(range(bits)):
        for axis in rank.unbind(1):
            code = 2 * code + (axis >> bit & 1)
    return code.argsort(stable=True)
