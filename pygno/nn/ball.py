"""What the layers that integrate over a ball share."""

import operator
import warnings

from torch import Tensor

from pygno.nn.layer import Layer, check_count, check_weights, without_voids
from pygno.nn.mollifier import Mollifier, MollifierLike, as_mollifier
from pygno.nn.neighborhoods import Neighborhoods, Thinning
from pygno.ops import ranks
from pygno.ops.derivatives import requested_order
from pygno.ops.geometry import Period, Points, check_period, check_radius, make_balls
from pygno.ops.integral import Quadrature
from pygno.ops.stream import Rows


class BallLayer(Layer):
    """A layer whose output at a query is an integral over the ball around it."""

    normalize = True
    _reads_queries = False
    _thinning: Thinning | None = None

    def _set_ball(
        self,
        dim: int,
        radius: float | None,
        mollifier: MollifierLike,
        period: Period,
        max_edges: int,
    ) -> None:
        self.dim, self.max_edges = check_count(dim, "dim"), max_edges
        self.radius = None if radius is None else check_radius(radius)
        periods = check_period(period, self.dim, self.radius)
        self.period = periods and tuple(length or None for length in periods)
        profile = as_mollifier(mollifier)
        self.mollifier = mollifier if isinstance(mollifier, str) else profile
        if mollifier is not None and radius is None:
            raise ValueError("a mollifier needs a radius. Give one, or pass mollifier=None.")

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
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
        """
        near = self._neighborhoods(pos, quad_weight, batch, edge_index)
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
        raise NotImplementedError

    def _neighborhoods(
        self,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None,
        known: Tensor | Neighborhoods | None = None,
    ) -> Neighborhoods:
        """A model passes what one layer found to the others, in the place of ``edge_index``."""
        if isinstance(known, Neighborhoods):
            if all(map(operator.is_, known.arguments, (pos, quad_weight, batch))):
                return known
            known = None
        radius = None if self.radius is None else check_radius(self.radius)
        balls = make_balls(pos, radius, self.period)
        if balls.source_pos.shape[1] != self.dim:
            raise ValueError(
                f"pos has {balls.source_pos.shape[1]} columns, but the layer has dim={self.dim}."
            )
        quad_weight = check_weights(quad_weight, balls.source_pos)
        return Neighborhoods(balls, quad_weight, batch, known, self._thinning, self.max_edges)

    def _takes_edges(self) -> bool:
        """Whether its sources are the given points, so that their edges mean anything to it."""
        return self._thinning is None and not ranks.is_split()

    def _read(self, x: Points, near: Neighborhoods) -> tuple[Tensor, Tensor | None]:
        if self._reads_queries:
            source, query = self._values(x, near.balls, near.given_weight)
            return near.values(source), query
        source = without_voids(self._source_values(x, near.balls), near.given_weight)
        return near.values(source), None

    def _quadrature(self, near: Neighborhoods, rows: Rows) -> Quadrature:
        profile = as_mollifier(self.mollifier)
        if self.radius is not None:
            self._check_smoothness(profile, requested_order(rows.balls.query_pos))
        key = None if profile is None else profile._key
        return Quadrature(rows.graph, rows.balls, near.quad_weight, key, self.normalize)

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
