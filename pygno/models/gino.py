"""The geometry-informed neural operator."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.checks import Bounds, check_bounds, check_count, check_inside, per_axis
from pygno.models.base import Chunk, Model
from pygno.models.parts.blocks import Block, ball_block
from pygno.nn import GNOConv, SpectralConv
from pygno.nn.geometry import Geometry, grid_for
from pygno.ops import ranks
from pygno.ops.graph.geometry import Period, check_radius


class GINO(Model):
    """The geometry-informed neural operator (Li et al., 2023), with quadrature weights.

    A mollified :class:`GNOConv` takes the lifted values to a grid that is fixed in space. Blocks
    of a :class:`SpectralConv` and a pointwise MLP work there, and another ``GNOConv`` answers at
    the queries. The encoder is not normalised, so the grid sees where the domain ends. The
    samples of a batch may all differ in their geometry.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: The channels of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        channels: The hidden width.
        depth: The blocks on the grid.
        resolution: The grid's cells, along every axis or along each: by default 64, 24 and 12 in
            one, two and three dimensions. Its points are their centres.
        modes: As in :class:`SpectralConv`. By default a quarter of the cells.
        radius: The radius of the encoder and the decoder. By default 1.7 times the longest side of
            a cell.
        hidden: The widths of their kernels' hidden layers.
        bounds: The corners ``(low, high)`` of the grid, each a number or one for each axis. Open
            axes are padded by a third. Points more than a cell outside are refused.
        skip: Lets the output at a point read that point's own values, which keeps detail that the
            grid loses. The model then answers only at the points of ``data``.
        period, encoding: As in :class:`TransformerNO`.
    """

    radius: float
    _has_own_points = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        channels: int = 32,
        depth: int = 4,
        resolution: int | Sequence[int] | None = None,
        modes: int | Sequence[int] | None = None,
        radius: float | None = None,
        hidden: Sequence[int] = (16,),
        bounds: Bounds = (0.0, 1.0),
        skip: bool = False,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, dim, channels, period, encoding)
        given = {1: 64, 2: 24}.get(dim, 12) if resolution is None else resolution
        cells = self.resolution = [
            check_count(n, "resolution") for n in per_axis(given, dim, "resolution")
        ]
        periods = self.coordinates.period
        self.bounds = check_bounds(bounds, periods)
        size = [high - low for low, high in zip(*self.bounds, strict=True)]
        self._steps = [side / n for side, n in zip(size, cells, strict=True)]
        self.radius = 1.7 * max(self._steps) if radius is None else check_radius(radius)
        if self.radius <= math.hypot(*self._steps) / 2:
            raise ValueError(
                f"radius {self.radius:g} leaves gaps between the balls around the grid's points. "
                f"Make it more than {math.hypot(*self._steps) / 2:g}, or raise resolution."
            )

        self.encoder = GNOConv(
            channels,
            channels,
            dim,
            self.radius,
            hidden=hidden,
            mollifier="quartic",
            normalize=False,
            period=period,
        )
        # Whole cells of padding, so that the FFT applies.
        padding = [
            0 if p else math.ceil(n / 3) * h
            for p, n, h in zip(periods, cells, self._steps, strict=True)
        ]
        self.modes = [math.ceil(n / 4) for n in cells] if modes is None else modes
        conv = partial(SpectralConv, channels, channels, dim, size=size, padding=padding)
        self.blocks = nn.ModuleList(
            Block(conv(self.modes), channels) for _ in range(check_count(depth, "depth"))
        )
        self.finish(channels, partial(ball_block, channels, dim, self.radius, hidden, period), skip)

    def forward(
        self, data: Data, query_pos: Tensor | None = None, query_batch: Tensor | None = None
    ) -> Tensor:
        """As for every model. It refuses points that lie outside the grid."""
        out = super().forward(data, query_pos, query_batch)
        box = self.bounds, self._steps, self.coordinates.period
        check_inside(data.pos, data.quad_weight, *box, "data.pos")
        if query_pos is not None:
            check_inside(query_pos, None, *box, "query_pos")
        return out

    def _encode(self, nodes: Iterable[Chunk], sources: Geometry) -> tuple[Tensor, Geometry]:
        with ranks.alone():
            grid = grid_for(sources, self._axes(sources.quad_weight.device), math.prod(self._steps))
            shares = (p.points.toward(grid).apply(self.encoder, p.x) for p in nodes)
            encoded = reduce(torch.add, shares)
        # The mollifier's integral is about this, in up to three dimensions.
        return ranks.total(encoded) / self.radius**self.dim, grid

    def operate(self, x: Tensor, grid: Geometry) -> tuple[Tensor, Geometry]:
        return grid.through(self.blocks, x), grid

    def _axes(self, device: torch.device) -> list[Tensor]:
        return [
            low + step * (0.5 + torch.arange(n, dtype=torch.float64, device=device))
            for low, step, n in zip(self.bounds[0], self._steps, self.resolution, strict=True)
        ]
