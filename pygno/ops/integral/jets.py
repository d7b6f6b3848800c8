"""Jets: a value with its first or second derivatives, as streams along dimension 1.

The streams are the value, one for each axis a, and one for each pair a <= b, as in csrc/kernels.h.
"""

import functools
import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

MAX_DIM, MAX_ORDER = 3, 2  # Of the core.


def streams(dim: int, order: int) -> list[tuple[int, ...]]:
    """The axes along which each stream is differentiated."""
    return [
        axes
        for count in range(order + 1)
        for axes in itertools.combinations_with_replacement(range(dim), count)
    ]


def jets_of(function: Callable[[Tensor], Tensor], at: Tensor, order: int) -> Tensor:
    """The jet of a function from ``[dim]`` to ``[m, ...]``."""
    derivatives = [function(at)]
    for _ in range(order):
        function = torch.func.jacfwd(function)
        derivatives.append(function(at).to(derivatives[0].dtype))
    return torch.stack(
        [
            functools.reduce(lambda x, axis: x[..., axis], s, derivatives[len(s)])
            for s in streams(len(at), order)
        ],
        dim=1,
    )


def taylor(jets: Tensor, step: Tensor, order: int) -> Tensor:
    """The polynomial that has the jets ``[m, streams, c]`` at zero, at ``step``, ``[m, dim]``."""
    one, columns = step.new_ones(len(step)), step.unbind(1)
    monomials = [
        math.prod((columns[a] for a in axes), start=one / (1 + len(axes) - len(set(axes))))
        for axes in streams(step.shape[1], order)
    ]
    with torch.autocast(jets.device.type, enabled=False):
        return (torch.stack(monomials, 1).to(jets.dtype).unsqueeze(1) @ jets).squeeze(1)
