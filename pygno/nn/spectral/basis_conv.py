"""Linear layers that act on each function of a basis by itself."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pygno.checks import Bounds
from pygno.nn.base import reset_children
from pygno.nn.bases.basis import Basis, coefficient_shape
from pygno.nn.bases.sphere import SphericalBasis
from pygno.nn.bases.wavelets import WaveletBasis
from pygno.nn.spectral.latent import LatentLayer, Sites


class BasisConv(LatentLayer):
    r"""A learned matrix :math:`K_j` for each function of a basis.

    .. math:: g(y) = \sum_j b_j(y) \, K_j \sum_i \Delta_i \, b_j(x_i) \, f(x_i)

    This is equation 34 of Berner et al. (arXiv 2506.10973).

    Args:
        in_channels: The channels of :math:`f`.
        out_channels: The channels of :math:`g`.
        basis: The :math:`b_j`, which are not vectors.

    Shapes:
        ``x`` is ``[..., n, in_channels]``, and the output ``[..., m, out_channels]``, for ``m``
        queries. ``weight`` is ``[basis.size, in_channels, out_channels]``.
    """

    def __init__(self, in_channels: int, out_channels: int, basis: Basis) -> None:
        super().__init__(in_channels, out_channels)
        if getattr(basis, "channels", None):
            raise ValueError(
                "basis holds vectors, which leave no channels to mix. Use EncoderDecoder."
            )
        coefficient_shape(basis, in_channels)
        self.basis = basis
        self.weight = nn.Parameter(torch.empty(self._weight_shape()))
        self._draw()

    def reset_parameters(self) -> None:
        """Draw weights for which a kept function comes out about as large as it went in."""
        reset_children(self)
        self._draw()

    def _draw(self) -> None:
        nn.init.normal_(self.weight, std=self.in_channels**-0.5)

    def _weight_shape(self) -> tuple[int, ...]:
        return self.basis.size, self.in_channels, self.out_channels

    def _evaluate(self, f: Tensor, sites: Sites) -> Tensor:
        return self.basis._convolve(f, sites, lambda v: self._mix(v, self.weight.to(v.dtype)))

    def _mix(self, v: Tensor, weight: Tensor) -> Tensor:
        return torch.einsum("...ki,kio->...ko", v, weight)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class WaveletConv(BasisConv):
    """The layer of a wavelet neural operator (Tripura and Chakraborty, 2022), on any points.

    It is a :class:`BasisConv` over a :class:`WaveletBasis`, so its kernel differs from place to
    place. The levels are fixed in space, and not counted down from the spacing of a grid.

    Args:
        in_channels, out_channels: The channels of the input and of the output.
        dim, levels, moments, bounds: As in :class:`WaveletBasis`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        levels: int | Sequence[int] = 3,
        *,
        moments: int = 4,
        bounds: Bounds = (0, 1),
    ) -> None:
        basis = WaveletBasis(dim, levels, moments=moments, bounds=bounds)
        super().__init__(in_channels, out_channels, basis)


class SphericalConv(BasisConv):
    """The convolution of a spherical Fourier neural operator (Bonev et al., 2023), on any points.

    It is a :class:`BasisConv` over a :class:`SphericalBasis` in which the harmonics of one degree
    share their matrix, so it commutes with rotations. The points lie on the unit sphere.

    Args:
        in_channels, out_channels: The channels of the input and of the output.
        modes: Degrees below this are kept. ``weight`` is ``[modes, in_channels, out_channels]``.
    """

    basis: SphericalBasis

    def __init__(self, in_channels: int, out_channels: int, modes: int = 8) -> None:
        super().__init__(in_channels, out_channels, SphericalBasis(modes))

    def _weight_shape(self) -> tuple[int, ...]:
        return self.basis.modes, self.in_channels, self.out_channels

    def _mix(self, v: Tensor, weight: Tensor) -> Tensor:
        degrees = v.split([2 * degree + 1 for degree in range(len(weight))], -2)
        return torch.cat([part @ matrix for part, matrix in zip(degrees, weight, strict=True)], -2)
