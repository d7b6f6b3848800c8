"""How well some numbers of a few hundred cases follow from others, by Gaussian processes."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

MOST_CASES = 200  # The cost is cubic in them.
_NOISES = (1e-6, 1e-4, 1e-2, 1e-1, 1.0)


def gaussian_kernel(rows: Tensor, length: float) -> Tensor:
    """Between the rows, with the length in deviations of each column that varies."""
    std = rows.std(0, correction=0)
    varies = std > 1e-6 * rows.abs().amax(0)
    standard = (rows / std)[:, varies] / math.sqrt(max(1, int(varies.sum())))
    return (-(torch.cdist(standard, standard) / length).square() / 2).exp()


def leave_one_out_errors(kernel: Tensor, values: Tensor) -> Iterator[Tensor]:
    """For each of a few levels of noise, by how much the other rows miss each row of ``values``.

    It is eq. 5.12 of Rasmussen and Williams.
    """
    spectrum, axes = torch.linalg.eigh(kernel)
    for noise in _NOISES:
        inverse = (axes / (spectrum.clamp(min=0) + noise)) @ axes.T
        yield inverse @ values / inverse.diagonal()[:, None]
