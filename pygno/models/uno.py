"""The U-shaped neural operator."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from pygno.checks import check_count
from pygno.models.base import Model
from pygno.models.parts.box import Box
from pygno.models.parts.folding import folded
from pygno.nn.geometry import Geometry, grid_for
from pygno.ops.graph.geometry import Period


class UNO(Model):
    """A U-Net of Fourier blocks (after Rahman et al., 2023), on grids, meshes and clouds.

    The top level lies on the sample's own points. Each further one has half the modes and twice
    the channels, on a fixed grid with four points for each mode. A :class:`SpectralConv` leads
    down to it, and on the way back another adds its result to what the level above held before.

    Args:
        in_channels, out_channels, dim: As in :class:`FNO`.
        channels, modes: Those of the top level.
        levels: The number of grids below it.
        depth: The blocks on the last of them. Each other level has one down and one up.
        size, decoder, period, encoding: As in :class:`FNO`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        channels: int = 16,
        modes: int | Sequence[int] | None = None,
        levels: int = 2,
        depth: int = 2,
        size: float | Sequence[float] = 1.0,
        decoder: bool = True,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, dim, channels, period, encoding)
        box = self._box = Box(size, self.coordinates.period)
        self.modes = box.modes(modes)
        scales = [2**level for level in range(check_count(levels, "levels") + 1)]
        sizes = [(channels * s, [math.ceil(k / s) for k in self.modes]) for s in scales]
        self._shapes = [[4 * k for k in modes] for _, modes in sizes[1:]]
        self.down, self.up = (nn.ModuleList(box.block(*s) for s in sizes[:-1]) for _ in range(2))
        steps = [(fine, *coarse) for (fine, _), coarse in itertools.pairwise(sizes)]
        self.pools = nn.ModuleList(box.conv(fine, coarse, k) for fine, coarse, k in steps)
        self.unpools = nn.ModuleList(box.conv(coarse, fine, k) for fine, coarse, k in steps)
        self.bottom = nn.ModuleList(
            box.block(*sizes[-1]) for _ in range(check_count(depth, "depth"))
        )
        last = partial(box.block, channels, self.modes)
        self._finish_at_nodes(channels, last, decoder)

    def operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        self._box.check(sources)
        return self._level(0, *folded(x, sources)).flatten(0, -2), sources

    def _level(self, level: int, x: Tensor, points: Geometry) -> Tensor:
        if level == len(self._shapes):
            return points.through(self.bottom, x)
        x, grid = self.down[level](x, points), self._grid(self._shapes[level], points, x.device)
        coarse = points.toward(grid).apply(self.pools[level], x)
        coarse = self._level(level + 1, coarse, grid)
        x = x + grid.toward(points).apply(self.unpools[level], coarse)
        return self.up[level](x, points)

    def _grid(self, shape: list[int], points: Geometry, device: torch.device) -> Geometry:
        """It fills one period of the waves, so it serves wherever the domain lies."""
        axes = [
            torch.arange(n, dtype=torch.float64, device=device) * (length / n)
            for n, length in zip(shape, self._box.lengths, strict=True)
        ]
        return grid_for(points, axes, math.prod(self._box.lengths) / math.prod(shape))
