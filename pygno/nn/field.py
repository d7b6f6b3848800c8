"""Networks that read a position."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pygno.checks import check_count, check_dim
from pygno.nn.conv.kernels import Coordinates
from pygno.nn.encodings import SinusoidalEncoding
from pygno.ops.graph.geometry import Period, check_period


class PositionReader(nn.Module):
    """A module that reads the coordinates, and an encoding of them, with respect for a period."""

    def __init__(self, dim: int, period: Period, encoding: nn.Module | None) -> None:
        super().__init__()
        self.dim = check_count(dim, "dim")
        periods = check_period(period, dim, None) or [0.0] * dim
        self.coordinates = Coordinates(periods)
        if encoding is None:
            encoding = SinusoidalEncoding(dim, wavelength=[p or 2.0 for p in periods])
        self.encoding = encoding
        encoded = check_count(getattr(encoding, "out_channels", None), "encoding.out_channels")
        self._encoded = self.coordinates.width + encoded

    def _features(self, pos: Tensor, dtype: torch.dtype) -> Tensor:
        # An encoding with parameters needs the network's dtype. The others keep more digits.
        is_learned = next(self.encoding.parameters(), None) is not None
        encoded = self.encoding(pos.to(dtype if is_learned else torch.float64))
        return torch.cat([self.coordinates(pos.double()), encoded], dim=-1).to(dtype)


class NeuralField(PositionReader):
    """An MLP of the position."""

    def __init__(
        self, dim: int, widths: Sequence[int], period: Period, encoding: nn.Module | None
    ) -> None:
        super().__init__(dim, period, encoding)
        self.mlp = perceptron([self._encoded, *widths])

    def forward(self, pos: Tensor) -> Tensor:
        check_dim(pos, self.dim)
        return self.mlp(self._features(pos, next(self.mlp.parameters()).dtype))


def perceptron(widths: Sequence[int]) -> nn.Sequential:
    """Linear maps between these widths, with GELU in between."""
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*[part for pair in pairs for part in (nn.GELU(), nn.Linear(*pair))][1:])
