"""A learned function of the Laplace-Beltrami operator, on a geometry that may change."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from pygno.checks import check_count, check_positive
from pygno.nn.base import Layer
from pygno.nn.bases.laplace import LaplaceBasis
from pygno.nn.geometry import Geometry
from pygno.nn.spectral.latent import sites_of
from pygno.ops.graph.geometry import Points, split_batch

Bases = LaplaceBasis | Sequence[LaplaceBasis]


class LaplaceConv(Layer):
    r"""A convolution along a curve, surface or volume, which does not reach across gaps.

    .. math::
        g(y) = \sum_j b_j(y) \, K(t_j) \sum_i \Delta_i \, b_j(x_i) \, f(x_i), \qquad
        K(t) = \cos \tfrac{\pi t}{2} \sum_p W_p \cos (p + \tfrac12) \pi t

    :math:`b_j` is an eigenfunction, and :math:`t_j = \min(1, \ell \sqrt{\lambda_j} / 2 \pi)`.
    :math:`K` is smooth in the eigenvalue and vanishes from :math:`t = 1` on. So the output does not
    depend on the signs and rotations of the eigenfunctions, nor on how many there are, and one
    layer serves all geometries.

    Args:
        in_channels: The channels of :math:`f`.
        out_channels: The channels of :math:`g`.
        wavelength: :math:`\ell`, in the units of ``pos``. Waves this short or shorter are dropped.
        filters: The number of matrices :math:`W_p`.

    Shapes:
        ``x`` is ``[..., n, in_channels]``, and the output ``[..., m, out_channels]``, for ``m``
        queries. ``weight`` is ``[filters, in_channels, out_channels]``.
    """

    takes_pairs = True

    def __init__(
        self, in_channels: int, out_channels: int, wavelength: float, *, filters: int = 8
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.wavelength = check_positive(wavelength, "wavelength")
        shape = check_count(filters, "filters"), self.in_channels, self.out_channels
        self.weight = nn.Parameter(torch.empty(shape))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights for which a long wave comes out about as large as it went in."""
        nn.init.normal_(self.weight, std=(len(self.weight) * self.in_channels) ** -0.5)

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
        *,
        basis: Bases | None = None,
    ) -> Tensor:
        """Filter each sample.

        Args:
            x, pos, quad_weight, batch, edge_index: As for every layer.
            basis: The eigenfunctions of the domain, or a list with those of each sample. PyG
                collects an attribute ``data.basis`` into such a list.
        """
        sites = sites_of(Geometry(pos, quad_weight, batch))
        f, balls = self._source_values(x, sites.balls), sites.balls
        if isinstance(basis, LaplaceBasis):
            self._check(basis)
            return basis._convolve(f, sites, partial(self._mix, basis.eigenvalues)).to(f.dtype)
        if not isinstance(basis, tuple | list) or not basis:
            raise TypeError(
                "LaplaceConv needs basis=, a LaplaceBasis or a list of them. To study it, pass "
                "lambda d: layer(d.x, d.pos, d.quad_weight, basis=LaplaceBasis(d, modes))."
            )
        sources, queries = (b.bincount(minlength=len(basis)) for b in split_batch(batch, balls))
        if max(len(sources), len(queries)) > len(basis) or (batch is None and len(basis) > 1):
            raise ValueError(f"basis lists {len(basis)} samples. Give one for each that batch has.")
        samples = zip(
            f.split(sources.tolist(), -2),
            balls.source_pos.split(sources.tolist()),
            balls.query_pos.split(queries.tolist()),
            quad_weight.split(sources.tolist()),
            basis,
            strict=True,
        )
        return torch.cat([self.forward(f, (p, q), w, basis=b) for f, p, q, w, b in samples], -2)

    def _mix(self, eigenvalues: Tensor, v: Tensor) -> Tensor:
        t = (self.wavelength * eigenvalues.double().sqrt() / (2 * math.pi)).clamp(max=1)
        p = torch.arange(len(self.weight), device=t.device) + 0.5
        cosines = (math.pi * t.unsqueeze(1) * p).cos()
        filters = (cosines[:, :1] * cosines).to(v.dtype)
        matrices = torch.einsum("kp,pio->kio", filters, self.weight.to(v.dtype))
        return torch.einsum("...ki,kio->...ko", v, matrices)

    def _check(self, basis: LaplaceBasis) -> None:
        if basis.pos.device != self.weight.device:
            raise TypeError(f"basis is on {basis.pos.device}. Move it to {self.weight.device}.")
        if basis.wavelength > self.wavelength:
            raise ValueError(
                f"basis ends at the wavelength {basis.wavelength:.3g}, but the layer keeps all "
                f"down to {self.wavelength:.3g}. Give the basis more than {basis.size} modes, or "
                "the layer a longer wavelength."
            )

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, wavelength={self.wavelength}"
