"""Convolution with a kernel that is given by its first Fourier coefficients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pygno.checks import check_count, check_positive, per_axis
from pygno.nn.bases.boxes import FourierBasis
from pygno.nn.spectral.basis_conv import BasisConv


class SpectralConv(BasisConv):
    r"""The spectral convolution of a Fourier neural operator (Li et al., 2021), on any points.

    .. math::
        g(y) = \sum_k W_k \, \hat f_k \, e^{2 \pi i \, k \cdot y / L}, \qquad
        \hat f_k = \frac{1}{\prod L} \sum_i \Delta_i \, f(x_i) \, e^{-2 \pi i \, k \cdot x_i / L}

    This is Algorithm 2 of Berner et al. (arXiv 2506.10973). :math:`W_{-k}` is the conjugate of
    :math:`W_k`, so :math:`g` is real. The kernel repeats after :math:`L`, the size of the domain
    plus the padding. Both are lengths, so the operator is the same on every mesh. Given the
    ``shape`` of a grid, it works along one axis at a time, as :class:`FourierBasis` says.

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

    basis: FourierBasis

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
        self.dim = check_count(dim, "dim")
        self.size = tuple(check_positive(side, "size") for side in per_axis(size, dim, "size"))
        gaps = per_axis(padding, dim, "padding")
        self.padding = tuple(gap and check_positive(gap, "padding, unless 0,") for gap in gaps)
        lengths = [side + gap for side, gap in zip(self.size, self.padding, strict=True)]
        super().__init__(in_channels, out_channels, FourierBasis(dim, modes, bounds=(0, lengths)))
        self.modes = self.basis.modes

    def _draw(self) -> None:
        nn.init.normal_(self.weight, std=(2 * self.in_channels) ** -0.5)

    def _weight_shape(self) -> tuple[int, ...]:
        *counts, last = self.basis.counts
        return *counts, last // 2 + 1, self.in_channels, self.out_channels, 2

    def _mix(self, v: Tensor, weight: Tensor) -> Tensor:
        """Between the real basis and the complex waves, a product for each axis."""
        waves = [_complex_waves(modes, v) for modes in self.modes]
        # Each k with a positive last entry stands for -k too.
        waves[-1] = waves[-1][self.modes[-1] - 1 :]
        back = [matrix.mH for matrix in waves]
        back[-1] = back[-1] * (1 + torch.arange(self.modes[-1], device=v.device).sign())
        # With the wavenumbers first, every product is a few large ones.
        spectrum = _along_axes(waves, v.movedim(-2, 0).to(waves[0].dtype))
        spectrum = spectrum.view(len(spectrum), -1, self.in_channels)
        mixed = _along_axes(back, spectrum @ torch.view_as_complex(weight.flatten(0, -4)))
        return mixed.real.view(len(mixed), *v.shape[:-2], self.out_channels).movedim(0, -2)

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, dim={self.dim}, modes={self.modes}, "
            f"size={self.size}, padding={self.padding}"
        )


def _complex_waves(modes: int, like: Tensor) -> Tensor:
    """The unitary matrix from the coefficients of cosines and sines to those of each wavenumber."""
    k = torch.arange(1 - modes, modes, device=like.device).unsqueeze(1)
    kept = (k.abs() == torch.arange(modes, device=like.device)).to(like.dtype)
    waves = kept[:, 1:] / math.sqrt(2)
    return torch.cat([kept[:, :1], waves, -1j * k.sign() * waves], 1)


def _along_axes(matrices: list[Tensor], x: Tensor) -> Tensor:
    """Multiply ``[k, ...]`` by the matrices' Kronecker product, and flatten all but its rows."""
    x = x.reshape(1, -1)
    for matrix in matrices:
        x = (matrix @ x.unflatten(1, (matrix.shape[1], -1))).flatten(0, 1)
    return x
