"""The parts that models are made of."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pygno.nn import GNOConv
from pygno.nn.field import perceptron
from pygno.nn.geometry import Geometry
from pygno.ops.chunking import pointwise
from pygno.ops.graph.geometry import Period, Points


class Block(nn.Module):
    """A mixer and then a pointwise MLP. Each reads a normalised copy of ``x`` and adds to it.

    Args:
        mixer: A layer that keeps the channels, or a ``ModuleList`` of some that work in parallel.
        channels: The channels of the input and of the output.
    """

    def __init__(self, mixer: Any, channels: int) -> None:
        super().__init__()
        self.norm, self.mixer = nn.LayerNorm(channels), mixer
        self.mlp = nn.Sequential(nn.LayerNorm(channels), *mlp(channels, channels))

    def forward(self, x: Tensor, geometry: Geometry, source: Tensor | None = None) -> Tensor:
        """If ``source`` is given, it holds the sources' values, and ``x`` the queries'."""
        if source is None:
            values: Points = self.norm(x)
        else:  # Without parameters, which a mixer that reads no queries would leave unused.
            values = self.norm(source), nn.functional.layer_norm(x, x.shape[-1:])
        for mixer in self.mixer if isinstance(self.mixer, nn.ModuleList) else [self.mixer]:
            x = x + geometry.apply(mixer, values)
        return pointwise(lambda x: x + self.mlp(x), x)


def ball_block(
    channels: int, dim: int, radius: float, hidden: Sequence[int], period: Period
) -> Block:
    """A block whose mixer is a kernel integral, twice differentiable in its queries."""
    mixer = GNOConv(
        channels, channels, dim, radius, hidden=hidden, mollifier="octic", period=period
    )
    return Block(mixer, channels)


def mlp(inputs: int, channels: int) -> nn.Sequential:
    return perceptron([inputs, 2 * channels, channels])
