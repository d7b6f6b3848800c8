"""From a function on any points to finitely many numbers (section 3.6 of arXiv 2506.10973)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus import differentiate
from pygno.checks import check_dim, check_positive
from pygno.nn.base import Layer, WideBuffers
from pygno.nn.bases.basis import Basis, coefficient_shape
from pygno.nn.conv.stencil import Interpolate, cells_of
from pygno.nn.geometry import Geometry
from pygno.nn.pooling import KernelAverage
from pygno.nn.spectral.latent import Sites, sites_of
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Period, check_period, make_balls
from pygno.ops.memo import Memo


class Encoder(WideBuffers):
    """Gives each sample a matrix of coefficients, whose shape no mesh changes."""

    def __init__(self, channels: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.channels, self.coefficient_shape = channels, shape

    def forward(
        self,
        x: Tensor,
        pos: Tensor,
        quad_weight: Tensor,
        batch: Tensor | None = None,
        *,
        shape: Sequence[int] | None = None,
        mesh: Data | None = None,
    ) -> Tensor:
        """From ``[..., n, channels]`` to ``[..., samples, *coefficient_shape]``.

        The arguments are those of :class:`EncoderDecoder`. An empty sample gives zero.
        """
        sites = sites_of(Geometry(pos, quad_weight, batch), shape, mesh)
        Layer(self.channels, self.channels)._check_values(x, sites.balls.source_pos)
        out = self._encode(x, sites).to(x.dtype)
        if batch is None or not len(batch):
            return out
        every = out.new_zeros(*out.shape[:-3], int(batch[-1]) + 1, *self.coefficient_shape)
        return every.index_copy(-3, batch.unique_consecutive().long(), out)

    def _encode(self, f: Tensor, sites: Sites) -> Tensor:
        raise NotImplementedError


class InnerProductEncoder(Encoder):
    r"""Equation 15: :math:`v_j = \sum_i \Delta_i \, b_j(x_i) \cdot f(x_i)`.

    Args:
        channels: The channels of :math:`f`.
        basis: The :math:`b_j`. The ``coefficient_shape`` is ``(basis.size, channels)``,
            or ``(basis.size, 1)`` if they are vectors.
    """

    def __init__(self, channels: int, basis: Basis) -> None:
        super().__init__(channels, coefficient_shape(basis, channels))
        self.basis = basis

    def _encode(self, f: Tensor, sites: Sites) -> Tensor:
        return self.basis._analyze(f, sites)


class LeastSquaresEncoder(InnerProductEncoder):
    r"""The :math:`v` that minimises :math:`\sum_i \Delta_i \, |f(x_i) - \sum_j v_j b_j(x_i)|^2`.

    It recovers any combination of the basis exactly, also on a coarse mesh or on a part of the
    basis' domain, where inner products do not. It costs ``basis.size ** 2`` for each point.

    Args:
        channels, basis: As in :class:`InnerProductEncoder`.
        tolerance: Combinations that are this much smaller on the points than the largest get no
            share. So noise in :math:`f` grows by at most its inverse.
    """

    def __init__(self, channels: int, basis: Basis, *, tolerance: float = 1e-3) -> None:
        super().__init__(channels, basis)
        self.tolerance = check_positive(tolerance, "tolerance")

    def _encode(self, f: Tensor, sites: Sites) -> Tensor:
        # In float64, because the normal equations lose half the digits.
        inverse = torch.linalg.pinv(self.basis._gram(sites), rtol=self.tolerance**2, hermitian=True)
        return inverse @ self.basis._analyze(f.double(), sites)


class SensorEncoder(Encoder):
    r"""The values at fixed points, :math:`v_j = f(\xi_j)`, which need not be nodes.

    It interpolates linearly within the cells of ``mesh``, or within a Delaunay triangulation, and
    a sensor outside them reads the nearest point. With a period it fits a quadratic instead. Point
    values are no integral, so without a radius it is exempt from the law of splitting a point.

    Args:
        channels: The channels of :math:`f`.
        points: The :math:`\xi_j`, ``[k, dim]``. The ``coefficient_shape`` is ``(k, channels)``.
        radius: Makes each sensor a :class:`KernelAverage` over a ball, which obeys all the laws
            and does not alias detail between the sensors. An empty ball reads zero.
        period: One period for all axes, or one for each, with None on an open axis.
    """

    points: Tensor

    def __init__(
        self, channels: int, points: Any, *, radius: float | None = None, period: Period = None
    ) -> None:
        points = torch.as_tensor(points).detach()
        if points.dim() != 2 or not points.numel() or not points.isfinite().all():
            raise ValueError(f"points must be finite and [k, dim], not {list(points.shape)}.")
        super().__init__(channels, (len(points), channels))
        self.register_buffer("points", points.to(accumulation_dtype(points), copy=True))
        self._dim, self._stencils = points.shape[1], Memo()
        self.reader: KernelAverage | Interpolate
        if radius is not None:
            self.reader = KernelAverage(channels, self._dim, radius, period=period)
        elif check_period(period, self._dim, None):
            self.reader = Interpolate(channels, period=period)
        else:
            self.reader = Interpolate(channels, method="barycentric")

    def _encode(self, f: Tensor, sites: Sites) -> Tensor:
        source, samples = sites.balls.source_pos, sites.samples
        check_dim(source, self._dim)
        pos = source, self.points.repeat(samples.count, 1)
        owner = torch.arange(samples.count, device=f.device).repeat_interleave(len(self.points))
        weight, batch, reader = samples.quad_weight, (samples.source, owner), self.reader
        if isinstance(reader, KernelAverage):
            values = reader(f, pos, weight, batch)
        else:
            stencils = self._stencils(
                [*pos, weight, *batch, *cells_of(sites.mesh, len(source)).values()],
                lambda: reader._stencils(make_balls(pos, None, None), weight, batch, sites.mesh),
            )
            values = differentiate(f, stencils, 0).value
        return values.unflatten(-2, (samples.count, -1))

    def extra_repr(self) -> str:
        return f"{len(self.points)} points"
