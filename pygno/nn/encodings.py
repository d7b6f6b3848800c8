"""Encodings of coordinates. Angles are taken in float64, whatever the dtype of the model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pygno.checks import check_count, check_dim, check_positive, per_axis
from pygno.nn.base import WideBuffers
from pygno.ops.dtypes import accumulation_dtype, floating_dtype
from pygno.ops.graph.geometry import Period, check_period


class Waves(nn.Module):
    r"""The cosines and then the sines of :math:`2 \pi \, k \cdot x`, for some wave vectors."""

    def __init__(self, dim: int, waves: int) -> None:
        super().__init__()
        self.dim, self.out_channels = dim, 2 * waves

    def forward(self, pos: Tensor) -> Tensor:
        """From ``[n, dim]`` to ``[n, out_channels]``, in the dtype of ``pos``."""
        check_dim(pos, self.dim)
        angle = 2 * math.pi * self._turns(pos.double())
        return torch.cat([angle.cos(), angle.sin()], dim=-1).to(floating_dtype(pos))

    def _turns(self, pos: Tensor) -> Tensor:
        raise NotImplementedError


class SinusoidalEncoding(Waves):
    """Waves along each axis, each half as long as the one before, as in NeRF.

    Args:
        dim: The number of coordinates.
        frequencies: The waves along each axis. ``out_channels`` is ``2 * dim * frequencies``.
        wavelength: The longest, for all axes or for each. The encoding repeats after it, so make
            it twice the extent of the domain, or its period.
    """

    def __init__(
        self, dim: int, frequencies: int = 4, *, wavelength: float | Sequence[float] = 2.0
    ) -> None:
        dim, self.frequencies = check_count(dim, "dim"), check_count(frequencies, "frequencies")
        super().__init__(dim, dim * self.frequencies)
        lengths = per_axis(wavelength, dim, "wavelength")
        self.wavelength = tuple(check_positive(length, "wavelength") for length in lengths)

    def _turns(self, pos: Tensor) -> Tensor:
        return _along_axes(pos, self.wavelength, 2 ** _range(self.frequencies, pos))

    def extra_repr(self) -> str:
        return f"{self.dim}, frequencies={self.frequencies}, wavelength={self.wavelength}"


class PeriodicEncoding(Waves):
    """The first harmonics of the period along each periodic axis.

    Args:
        dim: The number of coordinates.
        period: One period for all axes, or one for each. An axis with None is left out.
        frequencies: The harmonics. ``out_channels`` is twice this for each periodic axis.
    """

    def __init__(self, dim: int, period: Period, frequencies: int = 4) -> None:
        dim, self.frequencies = check_count(dim, "dim"), check_count(frequencies, "frequencies")
        periods = check_period(period, dim, None)
        if periods is None:
            raise ValueError("period is None on every axis. Give one, or use SinusoidalEncoding.")
        super().__init__(dim, sum(map(bool, periods)) * self.frequencies)
        self.period = tuple(length or None for length in periods)

    def _turns(self, pos: Tensor) -> Tensor:
        return _along_axes(pos, self.period, 1 + _range(self.frequencies, pos))

    def extra_repr(self) -> str:
        return f"{self.dim}, period={self.period}, frequencies={self.frequencies}"


class RandomFourierEncoding(Waves, WideBuffers):
    """Waves in random directions (Tancik et al., 2020). They are fixed, and in the state dict.

    Args:
        dim: The number of coordinates.
        frequencies: The number of waves. ``out_channels`` is twice this.
        scale: The standard deviation of each entry of a wave vector, in cycles per unit length.
    """

    wave_vectors: Tensor

    def __init__(self, dim: int, frequencies: int = 16, *, scale: float = 1.0) -> None:
        super().__init__(check_count(dim, "dim"), check_count(frequencies, "frequencies"))
        self.scale = check_positive(scale, "scale")
        self.register_buffer("wave_vectors", torch.empty(dim, frequencies))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the waves again."""
        nn.init.normal_(self.wave_vectors, std=self.scale)

    def _turns(self, pos: Tensor) -> Tensor:
        return pos @ self.wave_vectors.double()

    def extra_repr(self) -> str:
        return f"{self.dim}, frequencies={self.out_channels // 2}, scale={self.scale}"


class RotaryEncoding(nn.Module):
    """Turns pairs of channels by angles that grow with the coordinates (Su et al., 2021).

    The product of a query and a key that are both turned depends on their offset alone. The first
    ``2 * dim * frequencies`` channels are turned, by the angles of :class:`SinusoidalEncoding`.

    Args:
        dim: The number of coordinates.
        frequencies: The waves along each axis, each half as long as the one before.
        wavelength: The longest, for all axes or for each. On a periodic axis, give the period.
    """

    def __init__(
        self, dim: int, frequencies: int = 2, *, wavelength: float | Sequence[float] = 2.0
    ) -> None:
        super().__init__()
        self.waves = SinusoidalEncoding(dim, frequencies, wavelength=wavelength)

    def forward(self, x: Tensor, pos: Tensor) -> Tensor:
        """Turn ``x``, ``[..., n, c]``, which is given at ``pos``, ``[n, dim]``."""
        check_dim(pos, self.waves.dim)
        if not isinstance(x, Tensor) or not x.is_floating_point():
            raise TypeError(f"x must be a floating-point tensor, not {getattr(x, 'dtype', x)}.")
        if x.shape[-2:-1] != pos.shape[:-1]:
            raise ValueError(f"x must be [..., {len(pos)}, c], as pos is, not {list(x.shape)}.")
        check_rotary(self, x.shape[-1])
        return self._turn(x, pos)

    def _turn(self, x: Tensor, pos: Tensor) -> Tensor:
        """Unchecked, for a ``pos`` whose leading dimensions broadcast against those of ``x``."""
        cos, sin = self.waves(pos.double()).to(accumulation_dtype(x)).chunk(2, dim=-1)
        pairs = cos.shape[-1]
        a, b, rest = x.split([pairs, pairs, x.shape[-1] - 2 * pairs], dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], dim=-1).to(x.dtype)


def check_rotary(rotary: RotaryEncoding | None, channels: int) -> RotaryEncoding | None:
    if rotary is not None and not isinstance(rotary, RotaryEncoding):
        raise TypeError(f"rotary must be a RotaryEncoding or None, not {rotary!r}.")
    if rotary is not None and rotary.waves.out_channels > channels:
        raise ValueError(
            f"rotary turns {rotary.waves.out_channels} channels, but a head has {channels}. "
            "Use fewer frequencies or wider heads."
        )
    return rotary


def _range(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _along_axes(pos: Tensor, lengths: Sequence[float | None], multiples: Tensor) -> Tensor:
    axes = zip(pos.split(1, dim=-1), lengths, strict=True)
    return torch.cat([x / length * multiples for x, length in axes if length], dim=-1)
