"""The reference's cell list: pairs that may be within the radius, in plain torch on any device.

The sources are sorted by their sample, and then by their cell along one axis after another. Only
occupied cells are numbered, so empty space costs nothing and no number overflows.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from pygno.ops.geometry import Balls

_AXES = 3
_QUERIES, _PAIRS = 2**15, 2**20  # at a time


def nearby_pairs(
    balls: Balls, source_batch: Tensor, query_batch: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of sources and queries of one sample, among which are all pairs within the radius."""
    source = torch.arange(len(source_batch), device=source_batch.device)
    axes = [(source_batch, query_batch, query_batch)]
    extent = balls.source_pos.amax(0) - balls.source_pos.amin(0)
    for axis in extent.argsort(descending=True)[:_AXES].tolist():
        x, y, reach = balls.source_pos[source, axis], balls.query_pos[:, axis], balls.length * 1.001
        if period := balls.period and balls.period[axis]:
            reach += 1e-15 * (float(x.abs().max() + y.abs().max()) + period)
            images = x.remainder(period) + period * x.new_tensor([[0], [-1], [1]])
            image, row = ((images > -reach) & (images < period + reach)).nonzero().unbind(1)
            x, y, source = images[image, row], y.remainder(period), source[row]
            axes = [(cell[row], low, high) for cell, low, high in axes]
        # Rounding keeps the order of numbers, so no source in reach falls outside these cells.
        axes.append(
            ((x / reach).floor(), ((y - reach) / reach).floor(), ((y + reach) / reach).floor())
        )

    levels, parent = [], torch.zeros_like(source)
    for cell, low, high in axes:
        occupied, rank = cell.unique(return_inverse=True)
        keys, parent = (parent * len(occupied) + rank).unique(return_inverse=True)
        ends = torch.searchsorted(occupied, low), torch.searchsorted(occupied, high, right=True)
        levels.append((keys, len(occupied), *ends))
    source = source[parent.argsort(stable=True)]
    first_source = torch.cat([parent.new_zeros(1), torch.bincount(parent).cumsum(0)])

    for query in torch.arange(len(query_batch), device=source.device).split(_QUERIES):
        first, end = torch.zeros_like(query), torch.ones_like(query)
        for keys, count, low, high in levels:
            owner, parent = _listed(first, end)
            query = query[owner]
            first, end = (torch.searchsorted(keys, parent * count + k[query]) for k in (low, high))
        first, end = first_source[first], first_source[end]
        sizes = ((end - first).cumsum(0) // _PAIRS).unique_consecutive(return_counts=True)[1]
        for rows in torch.arange(len(query), device=source.device).split(sizes.tolist() or 1):
            owner, place = _listed(first[rows], end[rows])
            yield source[place], query[rows][owner]


def _listed(first: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """For all members of the ranges from ``first`` to ``end``: the range, and the member."""
    count = end - first
    owner = torch.repeat_interleave(count)
    return owner, (end - count.cumsum(0))[owner] + torch.arange(len(owner), device=owner.device)
