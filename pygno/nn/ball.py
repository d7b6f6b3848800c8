"""What the layers that integrate over a ball share."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pygno.checks import check_count, check_weights
from pygno.nn.base import Layer, masked_at_zero_weight
from pygno.nn.geometry import Geometry, caches, geometry_of
from pygno.nn.mollifier import Mollifier, MollifierLike, as_mollifier
from pygno.nn.neighborhoods import Neighborhoods, Thinning, keeps_sources
from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.tracing import is_eager
from pygno.ops.graph.geometry import Period, Points, check_period, check_radius, make_balls
from pygno.ops.graph.search import MAX_EDGES, radius_graph
from pygno.ops.graph.stream import Rows
from pygno.ops.integral.derivatives import requested_order
from pygno.ops.integral.reference import Quadrature, edge_integral

_GUESSED_WIDTH = 256  # of the hidden values that an integrand computes for an edge


class BallLayer(Layer):
    r"""The base class of layers whose output at a query is an integral over the ball around it.

    .. math::
        g(y_j) = \sum_{|x_i - y_j| \le r} c_{ij} \,
        h\big(\tfrac{x_i - y_j}{r}, f(x_i), f(y_j)\big), \qquad
        c_{ij} = \Delta_i \, \varphi\big(\tfrac{|x_i - y_j|}{r}\big)

    A subclass defines :math:`h` in :meth:`integrand`. It inherits the search, batches, separate
    queries, periods and bounded memory, and works with :class:`MultiRadius`,
    :class:`VaryingRadius` and :func:`thin_sources`.

    Args:
        in_channels, out_channels: The channels of :math:`f` and of :math:`g`.
        dim, radius, mollifier, normalize, period, max_edges: As in :class:`GNOConv`.

    Attributes:
        reads_queries: Set it to True in a subclass whose integrand reads :math:`f(y_j)`.
    """

    takes_pairs = True
    reads_queries = False
    _thinning: Thinning | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        radius: float | None,
        *,
        mollifier: MollifierLike = None,
        normalize: bool = True,
        period: Period = None,
        max_edges: int = MAX_EDGES,
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.normalize = normalize
        self.dim, self.max_edges = check_count(dim, "dim"), max_edges
        self.radius = None if radius is None else check_radius(radius)
        periods = check_period(period, self.dim, self.radius)
        self.period = tuple(length or None for length in periods) if periods else None
        profile = as_mollifier(mollifier)
        self.mollifier = mollifier if isinstance(mollifier, str) else profile
        if mollifier is not None and radius is None:
            raise ValueError("a mollifier needs a radius. Give one, or pass mollifier=None.")

    def integrand(self, offset: Tensor, x_source: Tensor, x_query: Tensor | None) -> Tensor:
        """:math:`h` on some of the edges. It must treat each edge by itself.

        Args:
            offset: From the query to the source, over the radius, ``[E, dim]``.
            x_source: The function at each edge's source, ``[..., E, in_channels]``.
            x_query: The same at its query if the class sets ``reads_queries``, and otherwise None.

        Returns:
            ``[..., E, out_channels]``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define integrand.")

    def prepare(self, geometry: Geometry) -> dict[str, Any]:
        """Searches once for all layers with these balls.

        A ``forward`` without the keyword ``geometry`` is given the ``edge_index``.
        """
        if keywords := super().prepare(geometry):
            if caches(geometry):
                self._neighborhoods(geometry)
        elif (radius := self.radius) and self._takes_edges() and is_eager(geometry.quad_weight):
            options: dict[str, Any] = {"period": self.period, "max_edges": self.max_edges}
            search = partial(radius_graph, geometry.pos, radius, geometry.batch, **options)
            return {"edge_index": geometry.shared(("pygno edges", radius, self.period), search)}
        return keywords

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
        *,
        geometry: Geometry | None = None,
    ) -> Tensor:
        """Integrate ``x`` over the ball around each query.

        Args:
            x: The function's values, or ``(source, query)`` if the layer reads them at separate
                queries.
            pos: The coordinates, or ``(source, query)`` to answer at other points.
            quad_weight: The sources' quadrature weights.
            batch: The sample of each point, sorted; a pair if ``pos`` is one.
            edge_index: Any edges, within the samples, that include all pairs within the radius.
                Without it the layer searches for them, and without gradients it holds only a
                block of them at a time. A layer without a radius ignores it.
            geometry: As from :meth:`prepare`.
        """
        near = self._neighborhoods(geometry_of(pos, quad_weight, batch, geometry), edge_index)
        source, query = self._read(x, near)
        out = None
        for rows in near.rows:
            if rows.queries is None:
                return self._integrate(source, query, self._quadrature(near, rows))
            values = None if query is None else query.index_select(-2, rows.queries)
            part = self._integrate(source, values, self._quadrature(near, rows))
            if out is None:
                out = part.new_empty(*part.shape[:-2], len(near.balls.query_pos), part.shape[-1])
            out.index_copy_(-2, rows.queries, part)
        assert out is not None
        return out

    def _integrate(self, x: Tensor, query_x: Tensor | None, quadrature: Quadrature) -> Tensor:
        """``query_x`` is None unless the layer reads it, and may be ``x`` itself."""
        # The backward pass calls the integrand again, perhaps after functional_call has ended.
        integrand: Callable[..., Tensor] = self.integrand
        if not torch.compiler.is_compiling():
            integrand = _Integrand(self).with_present_state()
        leading, backend = x.shape[:-2], backend_for(x)

        def values(offset: Tensor, source: Tensor, query: Tensor) -> Tensor:
            at_query = None if query_x is None else query_x.index_select(-2, query)
            h = integrand(offset.to(x.dtype), x.index_select(-2, source), at_query)
            shape = [*leading, len(source), self.out_channels]
            if not isinstance(h, Tensor) or list(h.shape) != shape:
                found = list(h.shape) if isinstance(h, Tensor) else type(h).__name__
                raise ValueError(f"integrand must give {shape}, a row for each edge, not {found}.")
            return h.movedim(-2, 0).reshape(len(source), math.prod(leading), self.out_channels)

        f = x.movedim(-2, 0).reshape(x.shape[-2], math.prod(leading), self.in_channels)
        out = edge_integral(values, f, quadrature, backend, _GUESSED_WIDTH, random=True)
        return out.movedim(0, 1).reshape(*leading, len(out), self.out_channels)

    def _neighborhoods(self, geometry: Geometry, edge_index: Tensor | None = None) -> Neighborhoods:
        def find() -> Neighborhoods:
            radius = None if self.radius is None else check_radius(self.radius)
            balls = make_balls(geometry.pos, radius, self.period)
            if (dim := balls.source_pos.shape[1]) != self.dim:
                raise ValueError(f"pos has {dim} columns, but the layer has dim={self.dim}.")
            weight, batch = check_weights(geometry.quad_weight, balls.source_pos), geometry.batch
            return Neighborhoods(balls, weight, batch, edge_index, self._thinning, self.max_edges)

        key = "pygno balls", self.dim, self.radius, self.period, self._thinning
        return geometry.shared(key, find) if edge_index is None else find()

    def _takes_edges(self) -> bool:
        return keeps_sources(self._thinning)

    def _read(self, x: Points, near: Neighborhoods) -> tuple[Tensor, Tensor | None]:
        if self.reads_queries:
            source, query = self._values(x, near.balls, near.given_weight)
            return near.values(source), query
        source = masked_at_zero_weight(self._source_values(x, near.balls), near.given_weight)
        return near.values(source), None

    def _quadrature(self, near: Neighborhoods, rows: Rows) -> Quadrature:
        profile = as_mollifier(self.mollifier)
        if self.radius is not None:
            self._check_smoothness(profile, requested_order(rows.balls.query_pos))
        key = None if profile is None else profile._key
        return Quadrature(rows.graph, rows.balls, near.quad_weight, key, self.normalize)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, dim={self.dim}, radius={self.radius}"
        return f"{sizes}, {self._ball_repr()}"

    def _ball_repr(self) -> str:
        thinned = f", thinned={tuple(self._thinning)}" if self._thinning else ""
        return f"mollifier={self.mollifier!r}{thinned}"

    def _check_smoothness(self, profile: Mollifier | None, order: int) -> None:
        if order > 0 and self._thinning:
            raise ValueError(
                f"{type(self).__name__} is thinned, so its output ripples with the cells, and its "
                "derivatives in the queries are far from those with all sources. Use "
                "thin_sources(model, None) for them."
            )
        smoothness = -1 if profile is None else profile.smoothness
        better = f"Use mollifier={'octic' if order <= 2 else 'bump'!r}."
        if order > smoothness + 1:
            raise ValueError(
                f"{type(self).__name__} with mollifier={self.mollifier!r} has no derivative of "
                f"order {order}: it would miss the sources that cross the ball's edge. {better}"
            )
        if order > max(smoothness, 0):
            warnings.warn(
                f"{type(self).__name__} with mollifier={self.mollifier!r} has no continuous "
                f"derivative of order {order}: it jumps where a source crosses the edge of the "
                f"ball. {better}",
                stacklevel=1,
            )


class _Integrand(torch.nn.Module):
    def __init__(self, layer: BallLayer) -> None:
        super().__init__()
        self.layer = layer

    def with_present_state(self) -> Callable[..., Tensor]:
        state = dict(self.named_parameters()) | dict(self.named_buffers())
        return lambda *arguments: torch.func.functional_call(self, state, arguments)

    def forward(self, offset: Tensor, x_source: Tensor, x_query: Tensor | None) -> Tensor:
        return self.layer.integrand(offset, x_source, x_query)
