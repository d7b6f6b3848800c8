"""What the layers that integrate over a ball share."""

import warnings

from torch import Tensor

from pygno.nn.layer import Layer, check_count, check_weights
from pygno.nn.mollifier import Mollifier, MollifierLike, as_mollifier
from pygno.ops.derivatives import requested_order
from pygno.ops.geometry import Period, Points, check_period, check_radius, make_balls, split_batch
from pygno.ops.given_graph import given_graph
from pygno.ops.integral import Quadrature
from pygno.ops.search import find_graph


class BallLayer(Layer):
    """A layer whose output at a query is an integral over the ball around it."""

    normalize = True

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

    def _quadrature(
        self, pos: Points, quad_weight: Tensor, batch: Points | None, edge_index: Tensor | None
    ) -> Quadrature:
        radius = None if self.radius is None else check_radius(self.radius)
        balls = make_balls(pos, radius, self.period)
        if balls.source_pos.shape[1] != self.dim:
            raise ValueError(
                f"pos has {balls.source_pos.shape[1]} columns, but the layer has dim={self.dim}."
            )
        quad_weight = check_weights(quad_weight, balls.source_pos)
        if edge_index is None or radius is None:
            graph = find_graph(balls, batch, self.max_edges)
        else:
            split_batch(batch, balls)  # Only to check it: the edges keep the samples apart.
            graph = given_graph(edge_index, balls)
        profile = as_mollifier(self.mollifier)
        if radius is not None:
            self._check_smoothness(profile, requested_order(balls.query_pos))
        key = None if profile is None else profile._key
        return Quadrature(graph, balls, quad_weight, key, self.normalize)

    def _check_smoothness(self, profile: Mollifier | None, order: int) -> None:
        if order > 0 and (profile is None or order > profile.smoothness):
            warnings.warn(
                f"{type(self).__name__} with mollifier={self.mollifier!r} has no continuous "
                f"derivative of order {order}: it jumps where a source crosses the edge of the "
                f"ball. Use mollifier={'octic' if order <= 2 else 'bump'!r}.",
                stacklevel=1,
            )
