"""Edges for local layers, found once for each sample."""

from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pygno.ops.graph.geometry import Period, check_radius
from pygno.ops.graph.search import MAX_EDGES, radius_graph
from pygno.transforms.transform import describe


class RadiusGraph(BaseTransform):
    """Replace ``data.edge_index`` by the :func:`pygno.radius_graph` of ``data.pos``.

    The old edges' ``edge_attr`` and ``edge_weight`` go with them.

    Args:
        radius: The largest radius of the layers that will use the edges.
        period: One period for all axes, or one for each, with None on an open axis.
        max_edges: A graph with more edges is refused.
    """

    def __init__(self, radius: float, *, period: Period = None, max_edges: int = MAX_EDGES) -> None:
        self.radius, self.period, self.max_edges = check_radius(radius), period, max_edges

    def forward(self, data: Data) -> Data:
        data.edge_index = radius_graph(
            data.pos, self.radius, data.batch, period=self.period, max_edges=self.max_edges
        )
        data.edge_attr = data.edge_weight = None
        return data

    def __repr__(self) -> str:
        return describe(self)
