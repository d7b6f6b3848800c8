"""Tensor functions: the radius search, and reductions over the rows of a CSR graph."""

from pygno.ops.backends.choice import use_backend
from pygno.ops.graph.csr import to_csr
from pygno.ops.graph.geometry import edge_offsets
from pygno.ops.graph.search import radius_graph
from pygno.ops.graph.segment import (
    aggregate,
    segment_expand,
    segment_mean,
    segment_softmax,
    segment_sum,
)

__all__ = [
    "aggregate",
    "edge_offsets",
    "radius_graph",
    "segment_expand",
    "segment_mean",
    "segment_softmax",
    "segment_sum",
    "to_csr",
    "use_backend",
]
