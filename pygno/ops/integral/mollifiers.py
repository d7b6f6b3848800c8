"""Mollifiers, as functions of q = (distance / radius)² on [0, 1).

In q they are smooth where a query meets a source, which the distance itself is not. The ops know
a mollifier by a string, which custom ops and compiled graphs can carry: its name, or the digits of
a table of polynomials in t = √q, one for each piece of [0, 1].
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.ops.constants import lasting

PIECES, DEGREE, _CENTRE = 64, 7, 1e-30  # As in csrc/mollifier.h.


class Formula(NamedTuple):
    of_square: Callable[[Tensor], Tensor]
    smoothness: float


def _bump(q: Tensor) -> Tensor:
    # Cut off at about 1e-217, so that a row's total weight keeps a float64 reciprocal.
    gap = 1 - q
    return torch.where(gap > 0.002, torch.exp(1 - 1 / gap.clamp(min=0.002)), 0)


def _cosine(q: Tensor) -> Tensor:
    # cos(πt/2)² by the cosine's series in t², which has converged to float64 after 12 terms.
    root = torch.zeros_like(q)
    for k in range(11, -1, -1):
        root = root * q + (-((math.pi / 2) ** 2)) ** k / math.factorial(2 * k)
    return root**2


# In the order of Mollifier::Kind in csrc/mollifier.h.
MOLLIFIERS = {
    "bump": Formula(_bump, math.inf),
    "octic": Formula(lambda q: (1 - q) ** 3 * (1 + 3 * q), 2),
    "quartic": Formula(lambda q: (1 - q) ** 2, 1),
    "cosine": Formula(_cosine, 1),
}


def mollify(key: str, q: Tensor) -> Tensor:
    """The mollifier at ``q``, in float64; zero from 1 on."""
    if key in MOLLIFIERS:
        return torch.where(q >= 1, 0, MOLLIFIERS[key].of_square(q))
    table, is_centre = _table(key, q.device), q < _CENTRE
    steps = q.masked_fill(is_centre, 1).sqrt() * PIECES
    piece = steps.detach().floor().nan_to_num().clamp(max=PIECES - 1)
    value = torch.zeros_like(q)
    for coefficients in reversed(table.unbind(1)):
        value = value * (steps - piece) + coefficients[piece.long()]
    value = torch.where(is_centre, table[0, 0] + table[0, 2] * PIECES**2 * q, value)
    return torch.where((q >= 1) | (value < 0), 0, value)


def key_of(table: Tensor) -> str:
    """For ``[PIECES, DEGREE + 1]``: each piece's polynomial on [0, 1], the constant first."""
    return table.double().numpy().tobytes().hex()


def mollifier_for_core(key: str | None, device: torch.device) -> tuple[int, Tensor | None]:
    kinds = [None, *MOLLIFIERS]
    if key is None or key in kinds:
        return kinds.index(key), None
    return len(kinds), _table(key, device)


@torch.compiler.assume_constant_result
def _table(key: str, device: torch.device) -> Tensor:
    return _decode(key, device)


@functools.cache  # A copy to the device would synchronise, and could not be captured.
def _decode(key: str, device: torch.device) -> Tensor:
    table = torch.frombuffer(bytearray.fromhex(key), dtype=torch.float64).view(PIECES, -1)
    return lasting(lambda: table.to(device), device)
