"""A U-shaped operator on coarsened clouds."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import cast

from torch import Tensor, nn

from pygno.checks import check_count, check_positive
from pygno.models.base import Chunk, Model, back_to
from pygno.models.parts.blocks import Block, ball_block
from pygno.models.parts.box import Box
from pygno.nn import SmoothPool
from pygno.nn.geometry import Geometry
from pygno.nn.pooling import Cloud, joined_clouds
from pygno.ops import ranks
from pygno.ops.graph.geometry import Period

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
        out_channels: The channels of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        channels: The hidden width.
        cell_size: The cell size of the first cloud: by default 1/64, 1/16 and 1/8 in one, two and
            three dimensions. Each further one has twice that of the last.
        levels: The number of clouds.
        depth: The spectral blocks.
        modes: As in :class:`SpectralConv`. By default half of the coarsest cells along each axis.
        size: The extent of the domain, for all axes or for each. Open axes are padded by 40 %,
            and data that is wider than that is refused.
        hidden: The widths of each kernel's hidden layers.
        skip: Lets the output at a point read that point's own values, which keeps detail that the
            clouds lose. The model then answers only at the points of ``data``.
        period, encoding: As in :class:`TransformerNO`.
    """

    _has_own_points = True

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
        box = self._box = Box(size, self.coordinates.period, 0.4, cells[-1])

        def block(cell: float) -> Block:
            return ball_block(channels, dim, REACH * cell, hidden, period)

        self.pools = nn.ModuleList(SmoothPool(cell, period=period) for cell in cells)
        self.down = nn.ModuleList(map(block, cells))
        self.modes = [math.ceil(s / cells[-1] / 2) for s in box.size] if modes is None else modes
        self.bottom = nn.ModuleList(
            box.block(channels, self.modes) for _ in range(check_count(depth, "depth"))
        )
        self.unpool = nn.ModuleList(map(block, cells[:0:-1]))
        self.up = nn.ModuleList(map(block, cells[-2::-1]))
        self.finish(channels, partial(block, cells[0]), skip)

    def _prepare(self, sources: Geometry) -> None:
        """Stores in ``sources`` all the clouds and graphs that a call on them needs."""
        self._box.check(sources)
        fine, nothing = sources, sources.quad_weight.new_empty(0, dtype=self._dtype)
        for level, block in enumerate(self.down):
            x = nothing.view(len(fine.quad_weight), 0)
            coarse = _coarser(fine, self._pool(level, x, fine))[1]
            for points in (coarse, back_to(fine, coarse)):
                cast(Block, block).mixer.prepare(points)
            fine = coarse
        cast(Block, self.bottom[0]).mixer.prepare(fine)

    def _encode(self, nodes: Iterable[Chunk], sources: Geometry) -> tuple[Tensor, Geometry]:
        self._box.check(sources)
        with ranks.alone():
            clouds = [self._pool(0, piece.x, piece.points) for piece in nodes]
        return _coarser(sources, joined_clouds(clouds))

    def _pool(self, level: int, x: Tensor, points: Geometry) -> Cloud:
        return self.pools[level](x, points.pos, points.quad_weight, points.batch, geometry=points)

    def operate(self, x: Tensor, points: Geometry) -> tuple[Tensor, Geometry]:
        levels = []
        for level, block in enumerate(self.down):
            if level > 0:
                x, points = _coarser(points, self._pool(level, x, points))
            x = block(x, points)
            levels.append((x, points))
        x = points.through(self.bottom, x)
        for unpool, block, (kept, finer) in zip(self.unpool, self.up, levels[-2::-1], strict=True):
            x, points = block(unpool(kept, back_to(finer, points), source=x), finer), finer
        return x, points


def _coarser(fine: Geometry, cloud: Cloud) -> tuple[Tensor, Geometry]:
    return cloud.x, fine.shared("pygno coarser points", lambda: Geometry(*cloud[1:]))
