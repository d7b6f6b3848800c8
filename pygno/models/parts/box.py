"""The periodic box in which a model's spectral layers work."""

import operator
from collections.abc import Sequence

from torch import Tensor

from pygno.checks import check_positive, per_axis
from pygno.models.parts.blocks import Block
from pygno.nn import SpectralConv
from pygno.nn.bases.boxes import counts_per_axis
from pygno.nn.geometry import Geometry
from pygno.ops.backends.tracing import is_eager
from pygno.ops.graph.geometry import split


class Box:
    """One period along a periodic axis. Along an open one, the domain's size and a gap.

    The gap is a fraction of that size, but no less than a given length.
    """

    def __init__(
        self,
        size: float | Sequence[float],
        periods: Sequence[float],
        fraction: float = 0.25,
        least: float = 0.0,
    ) -> None:
        sides = zip(periods, per_axis(size, len(periods), "size"), strict=True)
        self.size = [period or check_positive(side, "size") for period, side in sides]
        self.padding = [
            0 if period else max(fraction * side, least)
            for period, side in zip(periods, self.size, strict=True)
        ]
        self.lengths = list(map(operator.add, self.size, self.padding))

    def modes(self, given: int | Sequence[int] | None) -> tuple[int, ...]:
        dim = len(self.size)
        return counts_per_axis({1: 16, 2: 8}.get(dim, 4) if given is None else given, dim, "modes")

    def wavelength(self, modes: Sequence[int]) -> float:
        """About the shortest that these modes hold along every axis."""
        return max(map(operator.truediv, self.size, modes))

    def conv(self, inputs: int, outputs: int, modes: int | Sequence[int]) -> SpectralConv:
        dim = len(self.size)
        return SpectralConv(inputs, outputs, dim, modes, size=self.size, padding=self.padding)

    def block(self, channels: int, modes: int | Sequence[int]) -> Block:
        return Block(self.conv(channels, channels, modes), channels)

    def check(self, sources: Geometry) -> None:
        """Looks at the first sample, which is enough to show a mistake in the units."""
        if is_eager(sources.quad_weight):
            sources.shared(("pygno fits", *self.lengths), lambda: self._check(sources))

    def _check(self, sources: Geometry) -> None:
        used = sources.quad_weight > 0
        if isinstance(sources.batch, Tensor):
            used &= sources.batch == sources.batch[:1]
        pos = split(sources.pos, "pos")[0][used].detach()
        extent = (pos.amax(0) - pos.amin(0)).tolist() if len(pos) else []
        axes = zip(extent, self.lengths, self.padding, strict=False)
        if any(gap and side > length for side, length, gap in axes):
            raise ValueError(
                "data.pos spans more than size and its padding, so far ends of the domain act as "
                "neighbours. Give the model's lengths in its units, or apply NormalizeCoordinates."
            )
