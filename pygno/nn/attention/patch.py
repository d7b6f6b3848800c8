"""Attention among fixed regions of space."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pygno.checks import Bounds, check_bounds, check_count, check_dim, per_axis
from pygno.nn.attention.heads import MultiHead, by_head, by_point
from pygno.nn.attention.slice import FAINT
from pygno.nn.base import GlobalLayer
from pygno.ops.attention.softmax import flash_dtype, softmax_attention
from pygno.ops.backends.tracing import is_eager
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Balls, Period, Points, check_period
from pygno.ops.samples import Samples

Windows = list[tuple[Tensor, Tensor]]
"""For each of the 2^dim patches around the points: its number ``[n]`` and its window ``[n, 1]``."""


class PatchAttention(MultiHead, GlobalLayer):
    r"""Attention among patches, as in a vision transformer, with the patches fixed in space.

    .. math::
        z_p = \frac{\sum_i \Delta_i \, \psi_p(x_i) \, f(x_i)}{\sum_i \Delta_i \, \psi_p(x_i)} + e_p,
        \qquad g(y) = \sum_p \psi_p(y) \, \operatorname{attention}(z)_p

    The windows :math:`\psi_p` sum to one. Each falls as :math:`\cos^2` from the centre of its patch
    to the next centres, so the output has no jumps between patches. :math:`e_p` is a learned
    embedding. The attention weights each patch by the measure under its window, so patches outside
    the domain have no say. The layer does not read ``x`` at the queries.

    Args:
        channels: The channels of the input and of the output.
        heads: A divisor of ``channels``.
        dim: The number of coordinates.
        patches: How many, along every axis or along each.
        bounds: The corners ``(low, high)`` of the box that the patches divide, each a number or
            one for each axis. Sources more than half a patch outside it are refused. Queries
            outside it get the answer of the nearest patches.
        period: One period for all axes, or one for each, with None on an open axis. Along a
            periodic axis the patches divide one period, from ``low`` on.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        dim: int,
        *,
        patches: int | Sequence[int] = 8,
        bounds: Bounds = (0.0, 1.0),
        period: Period = None,
    ) -> None:
        super().__init__(channels, heads)
        self.dim = check_count(dim, "dim")
        self.patches = tuple(check_count(n, "patches") for n in per_axis(patches, dim, "patches"))
        periods = check_period(period, dim, None)
        self.period = periods and tuple(length or None for length in periods)
        self._is_periodic = [bool(length) for length in periods or [0.0] * dim]
        self.bounds = check_bounds(bounds, periods or [0.0] * dim)
        self.embedding = nn.Parameter(torch.empty(math.prod(self.patches), channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw all parameters again."""
        super().reset_parameters()
        nn.init.normal_(self.embedding, std=0.5)

    def _evaluate(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        check_dim(balls.source_pos, self.dim)
        source = self._source_values(x, balls)
        if is_eager(source):
            self._check_positions(balls, samples)
        at_sources = at_queries = self._windows(balls.source_pos)
        if balls.query_pos is not balls.source_pos:
            at_queries = self._windows(balls.query_pos)

        # A patch may hold any number of points, and index_add sums them in turn: hence float64.
        f, grid = samples.present(source), (samples.count, len(self.embedding))
        mass = samples.share.new_zeros(math.prod(grid), 1)
        total = mass.new_zeros(*f.shape[:-2], math.prod(grid), f.shape[-1])
        for patch, window in self._in_samples(at_sources, samples.source):
            weight = samples.share * window
            mass, total = mass.index_add(0, patch, weight), total.index_add(-2, patch, weight * f)
        mass, total = samples.total(mass), samples.total(total)
        means = (total / (mass + FAINT / grid[1])).to(source.dtype)

        tokens = self._attend(means.unflatten(-2, grid) + self.embedding, mass.unflatten(0, grid))
        wide = tokens.flatten(-3, -2).to(accumulation_dtype(tokens))
        parts = (
            window.to(wide.dtype) * wide.index_select(-2, patch)
            for patch, window in self._in_samples(at_queries, samples.query)
        )
        return sum(parts, start=next(parts)).to(tokens.dtype)

    def _attend(self, tokens: Tensor, mass: Tensor) -> Tensor:
        """Among the patches of each sample, ``[..., samples, patches, channels]``."""
        query, key, value = (
            by_head(linear(tokens), self.heads).transpose(-3, -4)
            for linear in (self.query, self.key, self.value)
        )
        dtype, half = accumulation_dtype(query), flash_dtype(query)
        with torch.autocast(tokens.device.type, enabled=False):
            value = value.to(dtype).masked_fill(mass == 0, 0)
            mixed = softmax_attention(query.to(dtype), key.to(dtype), value, mass, half)
        return self.out(by_point(mixed.transpose(-3, -4)).to(query.dtype))

    def _in_samples(self, windows: Windows, sample: Tensor) -> Windows:
        """Number the patches through the whole batch."""
        return [(sample * len(self.embedding) + patch, window) for patch, window in windows]

    def _windows(self, pos: Tensor) -> Windows:
        windows = [(torch.zeros_like(pos[:, 0], dtype=torch.long), torch.ones_like(pos[:, :1]))]
        axes = zip(pos.unbind(-1), *self.bounds, self.patches, self._is_periodic, strict=True)
        for x, low, high, count, is_periodic in axes:
            steps = (x - low) * (count / (high - low)) - 0.5  # from the first centre
            before = steps.detach().floor()
            pair = torch.stack([before, before + 1]).nan_to_num()
            left, right = (pair % count if is_periodic else pair.clamp(0, count - 1)).long()
            rise = (math.pi / 2 * (steps - before)).sin().square().unsqueeze(-1)
            windows = [
                (patch * count + index, window * part)
                for patch, window in windows
                for index, part in ((left, 1 - rise), (right, rise))
            ]
        return windows

    def _check_positions(self, balls: Balls, samples: Samples) -> None:
        if not (balls.source_pos.isfinite().all() and balls.query_pos.isfinite().all()):
            raise ValueError("pos has a NaN or infinite coordinate. Remove or repair such points.")
        pos = balls.source_pos.detach()
        low, high = pos.new_tensor(self.bounds)
        margin = (high - low) / pos.new_tensor(self.patches) / 2
        is_open = ~pos.new_tensor(self._is_periodic, dtype=torch.bool)
        outside = ((pos < low - margin) | (pos > high + margin)) & is_open & (samples.share > 0)
        if outside.any():
            raise ValueError(
                f"pos has the source {pos[outside.any(1)][0].tolist()}, which is outside the "
                f"patches' bounds={self.bounds}. Widen them, or apply "
                "pygno.transforms.NormalizeCoordinates first."
            )

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, patches={self.patches}, bounds={self.bounds}, "
            f"period={self.period}"
        )
