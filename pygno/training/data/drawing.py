"""Random subsets of a case's points that keep its integrals, on average and nearly in each."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pygno.training.data.case import Case
from pygno.training.data.jitter import Jitter
from pygno.training.data.sample import Sample, joined
from pygno.training.data.schema import CASE, NODES, Schema, by_field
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
    index = (sample.importance[0] == 0).nonzero().T.expand(draws, -1)
    return joined([drawn(sample, points, draws), sample.take(index, torch.zeros_like(index))])


def counts_of(sample: Sample) -> list[int]:
    """The points of each location in the first row, without the peaks."""
    return sample.location[0, sample.importance[0] > 0].long().bincount().tolist()


def rounds_of(case: Case, sample: Sample, schema: Schema, points: int, rounds: int) -> Sample:
    """Passes over a whole case along a space-filling curve, with nodes moved anew in each.

    With no rounds there is one pass, and nothing is moved.
    """
    counts = [points] * len(schema.locations)
    index, factor = _chosen(sample, counts, max(rounds, 1), in_order=False)
    taken = sample.take(index, factor)
    for number, location in enumerate(schema.locations):
        if rounds and location.support == "nodes":
            (own,) = (sample.location[0] == number).nonzero(as_tuple=True)
            moves = (taken.location == number) & (torch.rand(index.shape) < _JITTERED)
            values = [part[0, own] for part in (sample.pos, sample.x, sample.y)]
            moved = Jitter(case.mesh(location.patch))(index[moves] - own[0], *values)
            taken.pos[moves], taken.x[moves], taken.y[moves] = moved
    return taken


def favouring_walls(case: Case, sample: Sample, schema: Schema) -> Sample:
    """Raises the importance of the nodes and cells that touch a wall, where engineers look."""
    assert case.walls is not None
    on_wall = torch.zeros_like(case.points(NODES)[1]).index_fill(0, case.walls.nodes.flatten(), 1)
    touches = torch.cat([case.from_nodes(on_wall[:, None, None], at) for at in schema.locations])
    factor = torch.where(touches.flatten() > 0, _WALL_FACTOR, 1)
    return sample._replace(importance=sample.importance * factor)


def peaks_of(sample: Sample, schema: Schema, rows: int) -> Sample:
    """The points where each field is largest, and where furthest from its mean, without weight.

    A draw would seldom hit a peak, and the loss must see it in every step.
    """
    indices = [torch.zeros(0, dtype=torch.long)]
    for field, values in zip(schema.targets, by_field(sample.y[0], schema.targets), strict=True):
        if field.location != CASE and not schema.is_series:
            is_own = sample.location[0] == schema.locations.index(field.location)
            (own,) = (is_own & (sample.importance[0] > 0)).nonzero(as_tuple=True)
            for f in (values[own, 0], values[own, 0] - values[own, 0].mean(0)):
                indices.append(own[f.norm(dim=1).topk(min(_PEAK_POINTS, len(own))).indices])
    index = torch.cat(indices).expand(rows, -1)
    return sample.take(index, torch.zeros_like(index))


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
        index, factor = _systematic(sample.importance[0, own], count, draws)
        indices.append(own[index])
        factors.append(factor)
    return torch.cat(indices, 1), torch.cat(factors, 1)


def _systematic(size: Tensor, count: int, draws: int) -> tuple[Tensor, Tensor]:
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
