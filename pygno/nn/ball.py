"""What the layers that integrate over a ball share."""

from torch import Tensor

from pygno.nn.layer import Layer, check_choice, check_count, check_weights
from pygno.ops.geometry import Period, Points, check_period, check_radius, make_balls, split_batch
from pygno.ops.given_graph import given_graph
from pygno.ops.integral import Quadrature
from pygno.ops.mollifiers import MOLLIFIERS
from pygno.ops.search import find_graph


class BallLayer(Layer):
    """A layer whose output at a query is an integral over the ball around it."""

    normalize = True

    def _set_ball(
        self, dim: int, radius: float | None, mollifier: str | None, period: Period, max_edges: int
    ) -> None:
        self.dim, self.max_edges = check_count(dim, "dim"), max_edges
        self.radius = None if radius is None else check_radius(radius)
        periods = check_period(period, self.dim, self.radius)
        self.period = periods and tuple(length or None for length in periods)
        self.mollifier = check_choice(mollifier, (None, *MOLLIFIERS), "mollifier")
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
        return Quadrature(graph, balls, quad_weight, self.mollifier, self.normalize)
