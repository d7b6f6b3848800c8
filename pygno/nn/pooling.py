"""Weighted averages: over a ball, and over the cells of a lattice."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pygno.checks import check_positive, per_axis
from pygno.nn.ball import BallLayer
from pygno.nn.geometry import Geometry, geometry_of
from pygno.nn.mollifier import MollifierLike
from pygno.ops import ranks
from pygno.ops.dtypes import accumulation_dtype, floating_dtype
from pygno.ops.graph.geometry import Period, check_period, check_radius
from pygno.ops.graph.search import MAX_EDGES
from pygno.ops.integral.bases import Isotropic
from pygno.ops.integral.basis_matrices import basis_matrices
from pygno.ops.integral.reference import Quadrature
from pygno.quadrature.coarsening import coarsen, merge, spread


class KernelAverage(BallLayer):
    r"""Interpolation by a weighted kernel, which also smooths. It has no parameters.

    .. math:: g(y_j) = \sum_i c_{ij} f(x_i) \,\Big/ \sum_i c_{ij}, \qquad
        c_{ij} = \Delta_i \, \varphi\big(\tfrac{|x_i - y_j|}{r}\big)

    Args:
        channels: The channels of the input and of the output.
        dim, radius, mollifier, period, max_edges: As in :class:`GNOConv`.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
        An empty ball gives zero.
    """

    def __init__(
        self,
        channels: int,
        dim: int,
        radius: float,
        *,
        mollifier: MollifierLike = "octic",
        period: Period = None,
        max_edges: int = MAX_EDGES,
    ) -> None:
        radius = check_radius(radius)
        super().__init__(
            channels, channels, dim, radius, mollifier=mollifier, period=period, max_edges=max_edges
        )

    def _integrate(self, x: Tensor, query_x: Tensor | None, quadrature: Quadrature) -> Tensor:
        matrix = basis_matrices(Isotropic(self.dim, 0), quadrature, accumulation_dtype(x))
        return matrix.times(x)[:, 0].movedim(0, -2).to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.dim}, {self.radius}, {self._ball_repr()}"


class Cloud(NamedTuple):
    """A function on weighted points. These are the arguments of a layer: ``layer(*cloud)``."""

    x: Tensor
    pos: Tensor
    quad_weight: Tensor
    batch: Tensor


_POINT_DIMS = -2, 0, 0, 0  # of the parts of a Cloud


class Pool(nn.Module):
    """Merges the points in each cell of a fixed lattice into one, and spreads values back.

    A coarse point lies at the centre of mass of its cell's points, and has their total weight and
    their mean value. So the measure and the integral of each channel are kept.

    Args:
        size: The side of a cell in the units of ``pos``, for all axes or for each.
        period: For :meth:`unpool`: one for all axes, or one for each, with None on an open axis.
    """

    def __init__(self, size: float | Sequence[float], *, period: Period = None) -> None:
        super().__init__()
        for side in size if isinstance(size, tuple | list) else [size]:
            check_positive(side, "size")
        self.size, self.period = size, period

    def forward(
        self,
        x: Tensor,
        pos: Tensor,
        quad_weight: Tensor,
        batch: Tensor | None = None,
        *,
        geometry: Geometry | None = None,
    ) -> Cloud:
        """The coarse ``(x, pos, quad_weight, batch)``, for ``x`` of the shape ``[..., n, c]``."""
        if not isinstance(pos, Tensor):
            raise TypeError("pos must be one tensor: the lattice decides where a Pool answers.")
        if not isinstance(x, Tensor) or x.shape[-2:-1] != pos.shape[:1]:
            raise ValueError(
                f"x must be a tensor [..., {len(pos)}, channels], a row for each point."
            )
        return self._pool(x, geometry_of(pos, quad_weight, batch, geometry))

    def _pool(self, x: Tensor, points: Any) -> Cloud:
        ranks.refuse("Pool", "Use SmoothPool.")
        coarse = coarsen(points.pos, points.quad_weight, self.size, points.batch)
        return Cloud(coarse.mean(x), coarse.pos, coarse.quad_weight, coarse.batch)

    def unpool(self, x: Tensor, coarse: Cloud, pos: Tensor, batch: Tensor | None = None) -> Tensor:
        """From values ``x`` on the coarse points to ``pos``, by a :class:`KernelAverage`.

        Its radius is 1.1 diagonals of a cell, so no point that was pooled has an empty ball.
        """
        radius = 1.1 * math.hypot(*per_axis(self.size, pos.shape[-1], "size"))
        average = KernelAverage(x.shape[-1], pos.shape[-1], radius, period=self.period)
        if batch is None and coarse.batch.any():
            raise ValueError("coarse holds several samples, so pass the batch of pos.")
        samples = None if batch is None else (coarse.batch, batch)
        return average(x, (coarse.pos, pos), coarse.quad_weight, samples)

    def extra_repr(self) -> str:
        return f"{self.size}"


class SmoothPool(Pool):
    r"""A :class:`Pool` that shares each point among the corners of its cell, as multigrid does.

    .. math::
        \Delta'_j = \sum_i \psi_j(x_i) \, \Delta_i, \qquad
        g_j = \sum_i \psi_j(x_i) \, \Delta_i \, f(x_i) \,\big/\, \Delta'_j

    :math:`\psi_j` is the multilinear hat function of the lattice's node :math:`j`. The coarse
    points are the nodes that get any weight. Nothing jumps when a point changes its cell, so the
    convergence is of second order.

    Args:
        size: The side of a cell in the units of ``pos``, for all axes or for each.
        period: One for all axes, or one for each, with None on an open axis. Along a periodic axis
            the side becomes the nearest that divides the period.
    """

    def _pool(self, x: Tensor, points: Any) -> Cloud:
        dim, dtype = points.pos.shape[-1], accumulation_dtype(x)
        size, period = per_axis(self.size, dim, "size"), check_period(self.period, dim, None)
        *nodes, means = points.shared(
            ("pygno spread", *size, *(period or ()), dtype),
            lambda: spread(points.pos, points.quad_weight, size, points.batch, period, dtype),
        )
        cloud = Cloud(means.times(x)[:, 0].movedim(0, -2).to(floating_dtype(x)), *nodes)
        return Cloud(*map(ranks.local_partition, joined_clouds([cloud]), _POINT_DIMS))


def joined_clouds(parts: Sequence[Cloud]) -> Cloud:
    """What a :class:`SmoothPool` gives, from what it gave for parts of the points, on any rank."""
    cloud = parts[0]
    if len(parts) > 1:
        columns = zip(zip(*parts, strict=True), _POINT_DIMS, strict=True)
        cloud = _without_repeats(*(torch.cat(pieces, dim) for pieces, dim in columns))
    if not ranks.is_split():
        return cloud
    ranks.check_one_sample(cloud.batch)
    return _without_repeats(*map(ranks.joined, cloud, _POINT_DIMS))


def _without_repeats(x: Tensor, pos: Tensor, weight: Tensor, batch: Tensor) -> Cloud:
    node = torch.stack([along.unique(return_inverse=True)[1] for along in pos.unbind(1)], 1)
    nodes = merge(pos, weight, batch, node)
    return Cloud(nodes.mean(x), nodes.common(pos), nodes.quad_weight, nodes.batch)
