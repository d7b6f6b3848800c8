"""Smooth random functions that can be sampled on any mesh."""

import math

import torch
from torch import Generator, Tensor

_MODES = 8


class RandomWaves:
    r""":math:`f_c(x) = \sum_m a_{mc} \cos(k_m \cdot x + \phi_m)`, of unit variance.

    Args:
        pos: Points ``[n, d]`` of the domain. Phases are measured from their mean.
        wavelength: The modes have random directions and 0.7 to 2 times this wavelength.
        channels: The number of functions.
        generator: The source of randomness.
    """

    def __init__(self, pos: Tensor, wavelength: float, channels: int, generator: Generator) -> None:
        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        direction = torch.nn.functional.normalize(normal(pos.size(1), _MODES), dim=0)
        self.centre = pos.mean(0)
        self.wave_vector = direction * torch.linspace(0.5, 1.4, _MODES) * 2 * math.pi / wavelength
        self.phase = 2 * math.pi * torch.rand(_MODES, generator=generator, dtype=torch.float64)
        self.amplitude = normal(_MODES, channels) * math.sqrt(2 / _MODES)

    def __call__(self, pos: Tensor) -> Tensor:
        """Values ``[n, channels]`` at the points ``[n, d]``."""
        return ((pos - self.centre) @ self.wave_vector + self.phase).cos() @ self.amplitude
