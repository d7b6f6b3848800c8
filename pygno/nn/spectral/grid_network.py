"""A network for one grid as an operator, by interpolating its input and its output."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pygno.checks import Bounds, check_bounds, check_choice, check_count, check_inside
from pygno.nn.spectral.decoders import Decoder
from pygno.nn.spectral.encoder_decoder import EncoderDecoder
from pygno.nn.spectral.encoders import SensorEncoder
from pygno.nn.spectral.latent import Sites
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Period, check_period
from pygno.ops.grids import multilinear


class GridNetwork(EncoderDecoder):
    """Makes an operator of any network that works on one grid (section 3.7 of arXiv 2506.10973).

    A :class:`SensorEncoder` reads the input at the grid's points, and the network's output is
    interpolated multilinearly. Detail finer than the grid is lost both ways. Without a radius the
    layer reads point values, and is exempt from the law of splitting a point.

    Args:
        in_channels, out_channels: The channels of the network.
        network: From ``[b, in_channels, *shape]`` to ``[b, out_channels, *shape]``, as torch's
            convolutions are. Column ``a`` of ``pos`` runs along axis ``a`` of ``shape``. It is not
            copied, so ``reset_parameters`` draws its weights again.
        shape: The points along each axis.
        bounds: The corners ``(low, high)`` of the grid, each a number or one for each axis.
            Sources more than a step outside are refused.
        centered: Whether the points are the centres of cells. Otherwise they include both ends of
            an open axis, and the low end of a periodic one.
        radius, period: As in :class:`SensorEncoder`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        network: nn.Module,
        shape: Sequence[int],
        *,
        bounds: Bounds = (0, 1),
        centered: bool = False,
        radius: float | None = None,
        period: Period = None,
    ) -> None:
        if not isinstance(shape, tuple | list) or min(shape, default=0) < 2:
            raise ValueError(f"shape must list at least 2 points for each axis, not {shape!r}.")
        if not isinstance(network, nn.Module):
            raise TypeError(f"network must be a torch.nn.Module, not {type(network).__name__}.")
        decoder = _GridDecoder(out_channels, shape, bounds, centered, period)
        encoder = SensorEncoder(in_channels, decoder.points(), radius=radius, period=period)
        encoder.register_buffer("points", encoder.points, persistent=False)  # They are a setting.
        super().__init__(encoder, decoder, network)
        self.shape, self._box = decoder.counts, decoder.box

    def _evaluate(self, f: Tensor, sites: Sites) -> Tensor:
        out = super()._evaluate(f, sites)
        check_inside(sites.balls.source_pos, sites.samples.quad_weight, *self._box, "pos")
        return out

    def _map(self, v: Tensor) -> Tensor:
        out = self.latent(v.mT.unflatten(-1, self.shape).contiguous())
        if getattr(out, "shape", None) != (expected := (len(v), self.out_channels, *self.shape)):
            found = list(out.shape) if isinstance(out, Tensor) else type(out).__name__
            raise ValueError(f"network must give {list(expected)}, on its own grid, not {found}.")
        return out.flatten(2).mT


class _GridDecoder(Decoder):
    """The linear decoder of a grid's hat functions, of which each query needs only a few."""

    def __init__(
        self, channels: int, shape: Sequence[int], bounds: Bounds, centered: bool, period: Period
    ) -> None:
        self.counts = tuple(check_count(n, "shape") for n in shape)
        super().__init__(channels, (math.prod(shape), channels))
        periods = check_period(period, len(shape), None) or [0.0] * len(shape)
        centered = check_choice(centered, (False, True), "centered")
        corners = check_bounds(bounds, periods)
        self._lines = []  # the first point and the step
        for low, high, n, length in zip(*corners, shape, periods, strict=True):
            step = (high - low) / (n if centered or length else n - 1)
            self._lines.append((low + centered * step / 2, step))
        self._wraps = list(map(bool, periods))
        self.box = corners, [step for _, step in self._lines], periods

    def points(self) -> Tensor:
        lines = zip(self._lines, self.counts, strict=True)
        axes = (first + step * torch.arange(n, dtype=torch.float64) for (first, step), n in lines)
        return torch.cartesian_prod(*axes).view(-1, len(self.counts))

    def _decode(self, coefficients: Tensor, sites: Sites) -> Tensor:
        first, step = sites.balls.query_pos.new_tensor(self._lines).T
        return sites.samples.expand(
            lambda values, at: multilinear(values.unflatten(-2, self.counts), at, self._wraps),
            coefficients.to(accumulation_dtype(coefficients)),
            (sites.balls.query_pos - first) / step,
        )
