"""Daubechies' wavelets as functions of a real coordinate."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pygno.checks import Bounds, check_choice
from pygno.nn.bases.boxes import BoxBasis, counts_per_axis

_HALVINGS = 12  # of the unit interval, in the table of the mother wavelet


class WaveletBasis(BoxBasis):
    """Along each axis the constant and then Daubechies' wavelets, from coarse to fine.

    They are continuous, and repeat with the box. To keep the far ends of an open domain apart at
    the finer levels, make the box wider than the domain.

    Args:
        dim: The number of coordinates.
        levels: There are ``2 ** levels`` functions along an axis; for all axes or for each.
        moments: How many of a wavelet's moments vanish, from 2 to 10. More make it smoother and
            wider. From 3 on it has a derivative.
        bounds: The corners ``(low, high)`` of the box, each a number or one for each axis.
    """

    def __init__(
        self, dim: int, levels: int | Sequence[int], *, moments: int = 4, bounds: Bounds = (0, 1)
    ) -> None:
        super().__init__([2**level for level in counts_per_axis(levels, dim, "levels")], bounds)
        self.moments = int(check_choice(moments, range(2, 11), "moments"))

    def _on_unit_interval(self, t: Tensor, count: int) -> Tensor:
        table = torch.from_numpy(_mother(self.moments)).to(t)
        shifts = torch.arange(2 * self.moments - 1, device=t.device)
        levels = [torch.ones_like(t).unsqueeze(-1)]
        for copies in (2**level for level in range(count.bit_length() - 1)):
            steps = t.unsqueeze(-1) * (copies << _HALVINGS)
            below = steps.detach().floor()
            cell, place = below.long() >> _HALVINGS, below.long() % (1 << _HALVINGS)
            at = place + (shifts << _HALVINGS)
            values = math.sqrt(copies) * table[at].lerp(table[at + 1], steps - below)
            level = t.new_zeros(*t.shape, copies)
            levels.append(level.scatter_add(-1, (cell - shifts) % copies, values))
        return torch.cat(levels, -1)


def _filter(moments: int) -> np.ndarray:
    """The coefficients of the two-scale relation, which sum to 2: the factor of least phase."""
    y = np.roots([math.comb(moments - 1 + k, k) for k in reversed(range(moments))])
    zeros = [min(np.roots([1, 4 * root - 2, 1]), key=abs) for root in y]
    taps = np.poly([-1] * moments + zeros).real
    return 2 * taps / taps.sum()


@functools.cache
def _mother(moments: int) -> np.ndarray:
    """Exact values at dyadic points: an eigenvector at the integers, then the relation."""
    taps = _filter(moments)
    j = np.arange(len(taps))
    index = 2 * j[:, None] - j
    relation = np.where((index >= 0) & (index < len(taps)), taps[index % len(taps)], 0)
    system = np.vstack([relation - np.eye(len(taps)), np.ones(len(taps))])
    values = np.linalg.lstsq(system, np.eye(len(system))[-1], rcond=None)[0]
    for halving in range(_HALVINGS):
        last = halving == _HALVINGS - 1
        finer = np.zeros(2 * len(values) - 1)
        for k, tap in enumerate(taps[::-1] * (-1) ** j if last else taps):
            finer[k << halving :][: len(values)] += tap * values
        values = finer
    return values
