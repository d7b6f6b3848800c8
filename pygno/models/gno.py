"""The graph neural operator."""

from collections.abc import Sequence
from functools import partial

from torch import nn

from pygno.checks import check_count
from pygno.models.base import Model
from pygno.models.parts.blocks import ball_block
from pygno.ops.graph.geometry import Period, check_radius


class GNO(Model):
    """The graph neural operator (Li et al., 2020): kernel integrals on the points themselves.

    Values and encoded coordinates are lifted to ``channels`` and pass through ``depth`` blocks of
    a mollified :class:`GNOConv` and a pointwise MLP, each with a skip connection. It sees no
    farther than a radius for each block, and its cost grows as the square of the number of points.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: The channels of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        channels: The hidden width.
        depth: The blocks before the decoder.
        radius: The radius of every integral: 0.1 by default, and 0.2 from three dimensions on.
        hidden: The widths of each kernel's hidden layers.
        decoder: Ends with one more block, which integrates around the queries. Without it the
            model answers only at the points of ``data``, but sees their own values to the end.
        period, encoding: As in :class:`TransformerNO`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        channels: int = 32,
        depth: int = 4,
        radius: float | None = None,
        hidden: Sequence[int] = (16,),
        decoder: bool = True,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, dim, channels, period, encoding)
        self.radius = (0.1 if dim < 3 else 0.2) if radius is None else check_radius(radius)
        block = partial(ball_block, channels, dim, self.radius, hidden, period)
        self.blocks = nn.ModuleList(block() for _ in range(check_count(depth, "depth")))
        self._finish_at_nodes(channels, block, decoder)
