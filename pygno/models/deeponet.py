"""The deep operator network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.checks import Bounds, check_bounds, check_inside
from pygno.models.one_layer import OneLayer
from pygno.nn import (
    EncoderDecoder,
    LearnedBasis,
    LinearDecoder,
    SensorEncoder,
)
from pygno.nn.bases.boxes import counts_per_axis
from pygno.ops.graph.geometry import Period, check_period
from pygno.quadrature import tensor_grid


class DeepONet(OneLayer):
    """A branch network reads sensors, and weights the functions of a trunk (Lu et al., 2021).

    The sensors interpolate, so they need not be nodes. Without a radius they read point values,
    and the model is exempt from the law of splitting a point. For other encoders or decoders, use
    :class:`EncoderDecoder`.

    Args:
        in_channels: The width of ``data.x``.
        out_channels: The channels of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        sensors: Their positions as an array ``[k, dim]``. Or the cells of a grid at whose centres
            they stand, for all axes or for each: by default 64, 16 and 8 in one, two and three
            dimensions.
        bounds: The corners ``(low, high)`` of that grid, each a number or one for each axis.
            The trunk does not follow them, so scale a domain that is far from the unit box.
        modes: The trunk's functions.
        hidden: The widths of the hidden layers, in the branch and in the trunk.
        radius, period: As in :class:`SensorEncoder`.
        encoding: What the trunk reads beside the coordinates, as in :class:`LearnedBasis`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        sensors: Tensor | int | Sequence[int] | None = None,
        bounds: Bounds = (0.0, 1.0),
        modes: int = 64,
        hidden: Sequence[int] = (128, 128),
        radius: float | None = None,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        trunk = LearnedBasis(dim, modes, hidden=hidden, period=period, encoding=encoding)
        points = torch.as_tensor({1: 64, 2: 16}.get(dim, 8) if sensors is None else sensors)
        self._box = None
        if points.dim() < 2:
            cells = counts_per_axis(points.tolist(), dim, "sensors")
            periods = check_period(period, dim, None) or [0.0] * dim
            corners = check_bounds(bounds, periods)
            ends = [*zip(*corners, strict=True)]
            steps = [(high - low) / n for (low, high), n in zip(ends, cells, strict=True)]
            self._box = corners, steps, periods
            points = tensor_grid(cells, ends, "midpoint", dtype=torch.float64).pos
        elif points.shape[1:] != (dim,):
            raise ValueError(f"sensors must be [k, {dim}], not {list(points.shape)}.")
        branch = SensorEncoder(in_channels, points, radius=radius, period=period)
        super().__init__(EncoderDecoder(branch, LinearDecoder(out_channels, trunk), hidden), dim)

    def forward(
        self, data: Data, query_pos: Tensor | None = None, query_batch: Tensor | None = None
    ) -> Tensor:
        """As for every model. It refuses points that lie outside a grid of sensors."""
        out = super().forward(data, query_pos, query_batch)
        if self._box is not None:
            check_inside(data.pos, data.quad_weight, *self._box, "data.pos")
        return out
