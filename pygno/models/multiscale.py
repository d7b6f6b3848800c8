"""A U-shaped operator on coarsened clouds."""

import math
import operator
import warnings
from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from pygno.models.blocks import Block, Geometry, ball_block, spectral_blocks
from pygno.models.model import Model
from pygno.nn import SmoothPool
from pygno.nn.layer import check_count, check_positive, per_axis
from pygno.ops.geometry import Period, split
from pygno.ops.samples import can_read

# In cells. A ball then holds the next nodes along each axis and diagonal, and no others.
REACH = 1.9


class MultiScaleGNO(Model):
    """A U-Net whose levels are clouds with fixed cell sizes, and whose layers are integrals.

    :class:`SmoothPool` takes the lifted values to ever coarser clouds, each with a block of a
    mollified :class:`GNOConv` and a pointwise MLP. On the coarsest, blocks of a
    :class:`SpectralConv` join all parts of the domain. On the way back each level adds an integral
    over the next coarser one to what it held before. The clouds cover only the domain, so thin
    parts and surfaces are cheap, and the cost is linear in the number of points.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: Of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        channels: The hidden width.
        cell_size: Of the first cloud: by default 1/64, 1/16 and 1/8 in one, two and three
            dimensions. Each further one has twice that of the last.
        levels: The number of clouds.
        depth: The spectral blocks.
        modes: As in :class:`SpectralConv`. By default half of the coarsest cells along each axis.
        size: The extent of the domain, for all axes or for each. Open axes are padded by 40 %,
            and data that is wider than that draws a warning.
        hidden: The widths of each kernel's hidden layers.
        skip: Lets the output at a point read that point's own values, which keeps detail that the
            clouds lose. The model then answers only at the points of ``data``.
        period, encoding: As in :class:`TransformerNO`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        channels: int = 32,
        cell_size: float | None = None,
        levels: int = 2,
        depth: int = 2,
        modes: int | Sequence[int] | None = None,
        size: float | Sequence[float] = 1.0,
        hidden: Sequence[int] = (16,),
        skip: bool = False,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, dim, channels, period, encoding)
        given = 1 / {1: 64, 2: 16}.get(dim, 8) if cell_size is None else cell_size
        self.cell_size = check_positive(given, "cell_size")
        cells = [self.cell_size * 2**level for level in range(check_count(levels, "levels"))]
        self.radius = REACH * self.cell_size
        periods = self.coordinates.period
        size = [
            p or check_positive(side, "size")
            for p, side in zip(periods, per_axis(size, dim, "size"), strict=True)
        ]

        def block(cell: float) -> Block:
            return ball_block(channels, dim, REACH * cell, hidden, period)

        self.pools = nn.ModuleList(SmoothPool(cell, period=period) for cell in cells)
        self.down = nn.ModuleList(map(block, cells))
        padding = [
            0 if p else max(0.4 * side, cells[-1]) for p, side in zip(periods, size, strict=True)
        ]
        self.modes = [math.ceil(side / cells[-1] / 2) for side in size] if modes is None else modes
        self.bottom = spectral_blocks(
            check_count(depth, "depth"), channels, self.modes, size, padding
        )
        self._room = [
            math.inf if p else side + gap
            for p, side, gap in zip(periods, size, padding, strict=True)
        ]
        self.unpool = nn.ModuleList(map(block, cells[:0:-1]))
        self.up = nn.ModuleList(map(block, cells[-2::-1]))
        self._finish(channels, partial(block, cells[0]), skip)

    def _operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        self._check_extent(sources)
        points, levels = sources, []
        for pool, block in zip(self.pools, self.down, strict=True):
            x, *cloud = pool(x, points.pos, points.quad_weight, points.batch)
            points = Geometry(*cloud)
            x = block(x, points)
            levels.append((x, points))
        x = points.through(self.bottom, x)
        for unpool, block, (kept, finer) in zip(self.unpool, self.up, levels[-2::-1], strict=True):
            x = block(unpool(kept, points.toward(finer.pos, finer.batch), source=x), finer)
            points = finer
        return x, points

    def _check_extent(self, sources: Geometry) -> None:
        """Of the first sample, which is enough to show a mistake in the units."""
        if not can_read(sources.quad_weight):
            return
        used = sources.quad_weight > 0
        if isinstance(sources.batch, Tensor):
            used &= sources.batch == sources.batch[:1]
        pos = split(sources.pos, "pos")[0][used].detach()
        extent = (pos.amax(0) - pos.amin(0)).tolist() if len(pos) else []
        if any(map(operator.gt, extent, self._room)):
            warnings.warn(
                "data.pos spans more than size and its padding, so far ends of the domain act as "
                "neighbours. Give size and cell_size in its units, or apply NormalizeCoordinates.",
                stacklevel=1,
            )
