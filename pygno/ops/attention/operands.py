"""The arguments of fused local attention."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from pygno.ops.graph.csr import Graph
from pygno.ops.graph.geometry import Balls
from pygno.ops.integral.reference import Quadrature


class Operands(NamedTuple):
    """Tensors are contiguous, and the geometry is float64.

    A head's width is its channels and its position terms. Scores are in base 2.
    """

    source_x: Tensor  # [functions, n, inputs]
    query_x: Tensor | None  # [functions, m, inputs], or None if it is source_x
    source_map: Tensor  # [heads, inputs + 1, 2 * channels], bias last: to a key and a value
    query_map: Tensor  # [heads, inputs + 1, width], likewise
    out_map: Tensor  # [heads, width, outputs]
    source_pos: Tensor
    query_pos: Tensor
    quad_weight: Tensor
    ptr: Tensor
    sources: Tensor
    period: Sequence[float] | None
    radius: float | None
    mollifier: str | None
    precision: str

    @property
    def quadrature(self) -> Quadrature:
        balls = Balls(self.source_pos, self.query_pos, self.period, self.radius)
        graph = Graph(self.ptr, self.sources)
        return Quadrature(graph, balls, self.quad_weight, self.mollifier, normalize=True)

    @property
    def queried_x(self) -> Tensor:
        return self.source_x if self.query_x is None else self.query_x

    @property
    def terms(self) -> int:
        return self.query_map.shape[2] - self.source_map.shape[2] // 2

    @property
    def sides(self) -> list[tuple[Tensor, Tensor]]:
        """The values and the maps that make the queries, and those that make the sources."""
        return [(self.queried_x, self.query_map), (self.source_x, self.source_map)]

    def group_size(self, functions: int, budget: int) -> int:
        """The most heads that divide the rest, and whose keys and values fit in so many bytes."""
        values = functions * len(self.source_pos) * self.source_map.shape[2]
        most = budget // max(1, values * self.source_x.element_size())
        heads = len(self.out_map)
        return max(k for k in range(1, heads + 1) if heads % k == 0 and k <= max(1, most))


FEATURES, DIFFERENTIABLE, TENSORS = 5, 8, 10  # How many of the operands come first.
SCHEMA = (
    "Tensor source_x, Tensor? query_x, Tensor source_map, Tensor query_map, Tensor out_map, "
    "Tensor source_pos, Tensor query_pos, Tensor quad_weight, Tensor ptr, Tensor sources, "
    "float[]? period, float? radius, str? mollifier, str precision"
)
