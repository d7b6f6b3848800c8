"""The sources of other ranks that this rank's queries can reach."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pygno.ops import ranks
from pygno.ops.graph.geometry import Balls


class Halo:
    """Each rank gets the sources within ``reach`` of the box around its queries.

    That is enough for any partition, and little more than enough for a partition into boxes.
    """

    def __init__(self, balls: Balls, reach: float) -> None:
        pos, rank = balls.source_pos.detach(), ranks.place()[0]
        boxes, own = ranks.joined(box_around(balls.query_pos).unsqueeze(0)), box_around(pos)
        wanted = [
            within(pos, box, reach, balls.period)
            if other != rank and _gap(own[0], box[0], own[1] + box[1], balls.period) <= reach
            else pos.new_empty(0, dtype=torch.long)
            for other, box in enumerate(boxes)
        ]
        self._rows, self._sent = torch.cat(wanted), [*map(len, wanted)]
        self._received = ranks.counts_from(self._sent, pos.device)

    def extend(self, x: Tensor, dim: int) -> Tensor:
        """This rank's rows, and then the halo's. Their gradients go back to their owners."""
        halo = ranks.exchange(x.index_select(dim, self._rows), self._sent, self._received, dim)
        return torch.cat([x, halo], dim)


def box_around(pos: Tensor) -> Tensor:
    """The centre and the half sides, ``[2, d]``. Without points they are NaN, and near nothing."""
    if not len(pos):
        return pos.new_full((2, pos.shape[1]), math.nan)
    low, high = pos.detach().aminmax(dim=0)
    rounding = 1e-12 * (low.abs() + high.abs())
    return torch.stack([(low + high) / 2, (high - low) / 2 + rounding])


def within(pos: Tensor, box: Tensor, reach: float, period: Sequence[float] | None) -> Tensor:
    return (_gap(pos, box[0], box[1], period) <= reach).nonzero().squeeze(1)


def _gap(pos: Tensor, center: Tensor, half: Tensor, period: Sequence[float] | None) -> Tensor:
    """The distance to the nearest image of a box, rounded down."""
    offset = pos - center
    for axis, length in enumerate(period or ()):
        if length:
            offset[..., axis] -= length * (offset[..., axis] / length).round()
    return (offset.abs_() - half).clamp_(min=0).norm(dim=-1) * (1 - 1e-9)
