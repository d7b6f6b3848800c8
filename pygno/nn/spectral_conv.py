"""Convolution with a kernel that is given by its first Fourier coefficients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pygno.nn.layer import Layer, check_count, check_dim, check_positive, check_weights, per_axis
from pygno.ops.backend import accumulation_dtype
from pygno.ops.geometry import Balls, Points, make_balls
from pygno.ops.point_blocks import in_blocks, join, sum_over
from pygno.ops.samples import Samples


class SpectralConv(Layer):
    r"""The spectral convolution of a Fourier neural operator (Li et al., 2021), on any points.

    .. math::
        g(y) = \sum_k W_k \, \hat f_k \, e^{2 \pi i \, k \cdot y / L}, \qquad
        \hat f_k = \frac{1}{\prod L} \sum_i \Delta_i \, f(x_i) \, e^{-2 \pi i \, k \cdot x_i / L}

    This is Algorithm 2 of Berner et al. (arXiv 2506.10973). :math:`W_{-k}` is the conjugate of
    :math:`W_k`, so :math:`g` is real. The kernel repeats after :math:`L`, the size of the domain
    plus the padding. Both are lengths, so the operator is the same on every mesh.

    Args:
        in_channels: The channels of :math:`f`.
        out_channels: The channels of :math:`g`.
        dim: The number of coordinates.
        modes: Wavenumbers with :math:`|k| <` ``modes`` are kept; for all axes or for each. The
            points must resolve them.
        size: The extent of the domain, or its period; for all axes or for each.
        padding: The gap between the domain and its next image, in which :math:`f` is zero; for
            all axes or for each. Leave it at 0 on a periodic axis.

    Shapes:
        ``x`` is ``[..., n, in_channels]``, and the output ``[..., m, out_channels]``, for ``m``
        queries. ``weight`` is ``[*wavenumbers, in_channels, out_channels, 2]``: real and imaginary
        parts, for :math:`k` from ``1 - modes`` upwards, and from 0 on the last axis.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        modes: int | Sequence[int] = 8,
        *,
        size: float | Sequence[float] = 1.0,
        padding: float | Sequence[float] = 0.0,
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.dim = check_count(dim, "dim")
        self.modes = tuple(check_count(k, "modes") for k in per_axis(modes, dim, "modes"))
        self.size = tuple(check_positive(side, "size") for side in per_axis(size, dim, "size"))
        gaps = per_axis(padding, dim, "padding")
        self.padding = tuple(gap and check_positive(gap, "padding, unless 0,") for gap in gaps)
        self._lengths = [side + gap for side, gap in zip(self.size, self.padding, strict=True)]
        counts = [len(k) for k in self._wavenumbers(None)]
        self.weight = nn.Parameter(torch.empty(*counts, in_channels, out_channels, 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights for which a kept wave comes out about as large as it went in."""
        nn.init.normal_(self.weight, std=(2 * self.in_channels) ** -0.5)

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
        *,
        shape: Sequence[int] | None = None,
    ) -> Tensor:
        """Convolve each sample.

        Args:
            x: The function's values, or a pair ``(source, query)``.
            pos: The coordinates, or ``(source, query)`` to answer at other points.
            quad_weight: The sources' quadrature weights.
            batch: The sample of each point, sorted; a pair if ``pos`` is one.
            edge_index: Ignored.
            shape: Says that every sample is one regular grid of this shape, whose last axis runs
                fastest. The result is the same, and is found by FFT if the grid resolves the
                modes and :math:`L` is a whole number of its steps.
        """
        balls = make_balls(pos, None, None)
        check_dim(balls.source_pos, self.dim)
        quad_weight = check_weights(quad_weight, balls.source_pos)
        samples, f = Samples(balls, quad_weight, batch), self._source_values(x, balls)
        weight = quad_weight.unsqueeze(-1).to(accumulation_dtype(f))
        if shape is not None and (cells := self._fft_size(balls, samples, shape)):
            grids = (samples.present(f) * weight).unflatten(-2, (samples.count, *shape))
            out = self._by_fft(grids, cells).flatten(-2 - self.dim, -2)
        else:
            out = samples.map(self._by_sums, [balls.query_pos], [f, balls.source_pos, weight])
        return out.to(f.dtype)

    def _by_sums(
        self, query_pos: Tensor, f: Tensor, pos: Tensor, weight: Tensor, _: Tensor
    ) -> Tensor:
        k = torch.cartesian_prod(*self._wavenumbers(pos.device)).view(-1, self.dim)
        frequency = 2 * math.pi * (k / pos.new_tensor(self._lengths))

        def waves(pos: Tensor) -> Tensor:
            angle = pos @ frequency.T
            return torch.cat([angle.cos(), -angle.sin()], -1).to(f.dtype)

        moments = sum_over(lambda f, pos: waves(pos).mT @ f, in_blocks(weight * f, pos))
        # Each k with a positive last entry stands for -k too.
        spectrum = (1 + k[:, -1:].sign()) * self._mix(torch.complex(*moments.chunk(2, -2)))
        parts = torch.cat([spectrum.real, spectrum.imag], -2)
        wide = query_pos.new_empty(()).expand(*query_pos.shape[:-1], self.out_channels)
        return join(lambda _, pos: waves(pos) @ parts, in_blocks(wide, query_pos))

    def _by_fft(self, f: Tensor, cells: list[int]) -> Tensor:
        """``f`` is weighted, ``[..., *shape, c]``. The transforms pad it to ``cells``."""
        axes = list(range(-1 - self.dim, -1))
        kept = ..., *torch.meshgrid(*self._wavenumbers(f.device), indexing="ij"), slice(None)
        spectrum = torch.fft.rfftn(f, cells, axes)
        mixed = spectrum.new_zeros(*spectrum.shape[:-1], self.out_channels)
        mixed[kept] = self._mix(spectrum[kept].flatten(axes[0], -2)).unflatten(
            -2, self.weight.shape[:-3]
        )
        out = torch.fft.irfftn(mixed, cells, axes, norm="forward")
        return out[..., *map(slice, f.shape[axes[0] : -1]), :]

    def _mix(self, sums: Tensor) -> Tensor:
        r"""From the sums for each :math:`k`, ``[..., k, c]``, to :math:`W_k \hat f_k`."""
        weight = torch.view_as_complex(self.weight.to(sums.real.dtype).flatten(0, -4))
        return torch.einsum("...ki,kio->...ko", sums / math.prod(self._lengths), weight)

    def _wavenumbers(self, device: torch.device | None) -> list[Tensor]:
        lowest = [1 - modes for modes in self.modes[:-1]] + [0]
        return [torch.arange(*ends, device=device) for ends in zip(lowest, self.modes, strict=True)]

    def _fft_size(self, balls: Balls, samples: Samples, shape: Sequence[int]) -> list[int] | None:
        """The steps in :math:`L` along each axis, if an FFT gives the sums."""
        steps = _steps(balls, samples, [check_count(n, "shape") for n in shape])
        cells = [
            length / (step or math.inf) for length, step in zip(self._lengths, steps, strict=True)
        ]
        fits = (
            abs(count - round(count)) < 1e-6 * count and round(count) >= max(n, 2 * modes - 1)
            for count, n, modes in zip(cells, shape, self.modes, strict=True)
        )
        return [*map(round, cells)] if all(fits) and not balls.source_pos.requires_grad else None

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, dim={self.dim}, modes={self.modes}, "
            f"size={self.size}, padding={self.padding}"
        )


def _steps(balls: Balls, samples: Samples, shape: list[int]) -> list[float]:
    """The spacing along each axis of the grid that every sample must be."""
    pos, sizes = balls.source_pos.detach(), samples.source.bincount(minlength=1)
    if balls.query_pos is not balls.source_pos:
        raise ValueError("shape describes the queries too. Leave it out to answer at other points.")
    if len(shape) == pos.shape[1] and (sizes == math.prod(shape)).all():
        grids = pos.view(samples.count, -1, len(shape))
        offsets = grids - grids[:, :1]
        index = torch.cartesian_prod(*(torch.arange(n, device=pos.device) for n in shape))
        index = index.view(-1, len(shape))
        step = offsets[0, -1] / index[-1].clamp(min=1)
        if ((offsets - index * step).abs() <= 1e-3 * step.abs()).all():
            return step.tolist()
    raise ValueError(
        f"pos is not a regular grid of shape={tuple(shape)}, with its last axis fastest and one "
        "spacing for all samples. Leave shape out."
    )
