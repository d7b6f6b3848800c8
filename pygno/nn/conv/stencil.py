"""Layers that read point values: a derivative, and an interpolant."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.calculus import Derivatives, Stencils, differentiate
from pygno.calculus.stencils import check_method
from pygno.checks import check_choice, check_count, check_dim, check_positive, check_weights
from pygno.nn.base import Layer
from pygno.nn.geometry import Geometry, caches
from pygno.ops.graph.geometry import Balls, Period, Points, make_balls, split_batch


class StencilLayer(Layer):
    """A pointwise function of the derivatives that :class:`pygno.calculus.Stencils` find."""

    takes_pairs = True

    order = 0

    def _set_stencils(
        self, method: str, degree: int | None, manifold_dim: int | None, period: Period
    ) -> None:
        self.method, self.degree = method, check_method(method, degree, period)
        self.manifold_dim, self.period = manifold_dim, period

    def prepare(self, geometry: Geometry) -> dict[str, Any]:
        """Passes the cells on, or the stencils if a model keeps them from call to call."""
        pos, weight, batch, mesh = geometry.pos, geometry.quad_weight, geometry.batch, geometry.mesh
        if geometry._memo is None or not caches(geometry):
            return self._accepted(mesh=mesh)
        settings = self.method, self.degree, self.manifold_dim, self.period
        origin = [*settings, pos, weight, batch, *cells_of(mesh, len(weight)).values()]
        stencils = partial(self._stencils, make_balls(pos, None, None), weight, batch, mesh)
        return self._accepted(mesh=geometry._memo(origin, stencils))

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
        *,
        mesh: Data | Stencils | None = None,
    ) -> Tensor:
        """Answer at each query from the sources next to it.

        Args:
            x: The function's values.
            pos: The coordinates, or ``(source, query)`` to answer at other points.
            quad_weight: The sources' quadrature weights. It only matters which are zero.
            batch: The sample of each point, sorted; a pair if ``pos`` is one.
            edge_index: Ignored.
            mesh: The ``Data`` of the sources, so that its cells are used; else they are a cloud.
                Or the ``Stencils`` of these sources and queries, which saves building them; their
                method and degree then hold.
        """
        balls = make_balls(pos, None, None)
        values, weight = self._source_values(x, balls), check_weights(quad_weight, balls.source_pos)
        if isinstance(mesh, Stencils):
            mesh._check_points(pos)
        else:
            mesh = self._stencils(balls, weight, batch, mesh)
        return self._evaluate(differentiate(values, mesh, self.order), balls.query_pos)

    def _stencils(
        self, balls: Balls, weight: Tensor, batch: Points | None, mesh: Data | None
    ) -> Stencils:
        source_batch, query_batch = split_batch(batch, balls)
        sources = Data(pos=balls.source_pos, quad_weight=weight, batch=source_batch)
        is_at_nodes = balls.query_pos is balls.source_pos and query_batch.equal(source_batch)
        return Stencils(
            sources.update(cells_of(mesh, len(weight))),
            *(() if is_at_nodes else (balls.query_pos, query_batch)),
            method=self.method,
            degree=self.degree,
            manifold_dim=self.manifold_dim,
            period=self.period,
        )

    def _evaluate(self, f: Derivatives, pos: Tensor) -> Tensor:
        raise NotImplementedError


def cells_of(mesh: Data | None, nodes: int) -> dict[str, Tensor]:
    """The attributes that hold the cells of a layer's ``mesh``."""
    if mesh is None:
        return {}
    if not isinstance(mesh, Data) or mesh.num_nodes != nodes:
        raise ValueError(f"mesh must be the Data of the {nodes} sources.")
    return {k: mesh[k] for k in ("cell_index", "cell_size", "cell_type", "face") if k in mesh}


class DiffConv(StencilLayer):
    r"""A learned combination of derivatives.

    .. math:: g(y) = \ell \sum_a W_a \, \partial_a f(y) + \ell^2 \sum_{a \le b} W_{ab} \,
        \partial_a \partial_b f(y) + b

    This is the limit of the DiffConv of Liu-Schiaffini et al. (arXiv 2402.16845), on any mesh. It
    reads point values and not an integral, so it is exempt from the law of splitting a point, and
    its receptive field shrinks under refinement.

    Args:
        in_channels: The channels of :math:`f`.
        out_channels: The channels of :math:`g`.
        dim: The number of coordinates.
        order: 1, or 2 to include the second derivatives.
        length: :math:`\ell`, the distance over which ``f`` changes, in the units of ``pos``.
        bias: Whether to learn the constant :math:`b`.
        method, degree, manifold_dim, period: As in :class:`pygno.calculus.Stencils`.

    Shapes:
        ``x`` is ``[..., n, in_channels]``, and the output ``[..., m, out_channels]``, for ``m``
        queries. ``weight`` is ``[out_channels, in_channels, derivatives]``, the first ones first.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        order: int = 1,
        length: float = 1.0,
        bias: bool = False,
        method: str = "least_squares",
        degree: int | None = None,
        manifold_dim: int | None = None,
        period: Period = None,
    ) -> None:
        super().__init__(in_channels, out_channels)
        self._set_stencils(method, degree, manifold_dim, period)
        self.dim, self.length = check_count(dim, "dim"), check_positive(length, "length")
        self.order = check_choice(order, (1, 2)[: self.degree], f"at degree {self.degree}, order")
        derivatives = math.comb(self.dim + self.order, self.dim) - 1
        self.weight = nn.Parameter(torch.empty(self.out_channels, self.in_channels, derivatives))
        has_bias = check_choice(bias, (False, True), "bias")
        self.bias = nn.Parameter(torch.empty(self.out_channels)) if has_bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights for which the output is about as large as one derivative."""
        nn.init.normal_(self.weight, std=self.weight[0].numel() ** -0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _evaluate(self, f: Derivatives, pos: Tensor) -> Tensor:
        check_dim(pos, self.dim)
        terms = self.length * f.gradient
        if self.order == 2:
            a, b = torch.triu_indices(self.dim, self.dim, device=pos.device)
            terms = torch.cat([terms, self.length**2 * f.hessian[..., a, b]], -1)
        return nn.functional.linear(terms.flatten(-2), self.weight.flatten(1), self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, dim={self.dim}, order={self.order}"


class Interpolate(StencilLayer):
    """The function at other points: barycentric, or by moving least squares.

    It has no parameters. It reads point values and not an integral, so it is exempt from the law
    of splitting a point, and its receptive field shrinks under refinement.

    Args:
        channels: The channels of the input and of the output.
        method, degree, manifold_dim, period: As in :class:`pygno.calculus.Stencils`.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
    """

    def __init__(
        self,
        channels: int,
        *,
        method: str = "least_squares",
        degree: int | None = None,
        manifold_dim: int | None = None,
        period: Period = None,
    ) -> None:
        super().__init__(channels, channels)
        self._set_stencils(method, degree, manifold_dim, period)

    def _evaluate(self, f: Derivatives, pos: Tensor) -> Tensor:
        return f.value

    def extra_repr(self) -> str:
        return f"{self.in_channels}, method={self.method!r}, degree={self.degree}"
