"""Mollifiers, as functions of q = (distance / radius)² on [0, 1).

In q they are smooth where a query meets a source, which the distance itself is not.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor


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


# In the order of Mollifier in csrc/geometry.h.
MOLLIFIERS: dict[str, Callable[[Tensor], Tensor]] = {
    "bump": _bump,
    "octic": lambda q: (1 - q) ** 3 * (1 + 3 * q),
    "quartic": lambda q: (1 - q) ** 2,
    "cosine": _cosine,
}
