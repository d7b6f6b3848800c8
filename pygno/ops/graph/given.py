"""An edge list from the user, checked and converted once for all the layers that it reaches."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import EdgeIndex

from pygno.ops.backends.tracing import is_tracing
from pygno.ops.graph.csr import READS_VALUES, Graph, check_edge_index, check_range, fake_csr, ptr_of
from pygno.ops.graph.geometry import Balls, squared_norm

_PROBES = 8


@dataclass
class _Known:
    state: tuple[Any, ...]
    graph: Graph
    reach: dict[tuple[float, ...], float] = field(default_factory=dict)  # the radius checked so far


_known = WeakIdKeyDictionary()


def given_graph(edge_index: Tensor, balls: Balls) -> Graph:
    """The edges sorted by query and source, each once. They must cover the balls."""
    size = len(balls.source_pos), len(balls.query_pos)
    if is_tracing():
        return Graph(*_compress_op(check_edge_index(edge_index, *size), *size))

    # An inference tensor does not count its changes, so nothing about it can be kept.
    is_tracked = isinstance(edge_index, Tensor) and not edge_index.is_inference()
    known = _known.get(edge_index) if is_tracked else None
    if known is None or known.state != _state(edge_index, balls):
        with torch.inference_mode(False):
            graph = _compress(edge_index, *size)
        known = _remember(edge_index, balls, graph) if is_tracked else _Known((), graph)
    elif edge_index.is_cpu:  # NumPy may have written to it unseen.
        check_range(known.graph.index, size[0], "row 0 of edge_index (the sources)")

    if (
        known.reach.get(_kind(balls), 0) < balls.length
        and edge_index.device == balls.source_pos.device
    ):
        _check_complete(known.graph, balls)
        known.reach[_kind(balls)] = balls.length
    return known.graph


def trust(edge_index: Tensor, balls: Balls, graph: Graph) -> None:
    """Note that these edges are the search's own, and need no check."""
    _remember(edge_index, balls, graph).reach[_kind(balls)] = balls.length


def _remember(edge_index: Tensor, balls: Balls, graph: Graph) -> _Known:
    # An attached view of edge_index would keep its own key alive.
    known = _Known(_state(edge_index, balls), Graph(graph.ptr, graph.index.detach()))
    _known[edge_index] = known
    return known


def _kind(balls: Balls) -> tuple[float, ...]:
    """What, beside the radius, tells the balls of one call from those of another."""
    return balls.query_pos is balls.source_pos, *(balls.period or ())


def _state(edge_index: Tensor, balls: Balls) -> tuple[Any, ...]:
    plain = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    return edge_index._version, plain._version, len(balls.source_pos), len(balls.query_pos)


def _compress(edge_index: Tensor, num_sources: int, num_queries: int) -> Graph:
    source, query = check_edge_index(edge_index, num_sources, num_queries)
    key = torch.add(source, query, alpha=num_sources)
    if not (key[1:] > key[:-1]).all():
        key = key.unique()
        source, query = key % num_sources, key // num_sources
    return Graph(ptr_of(query.contiguous(), num_queries), source.contiguous())


@torch.library.custom_op("pygno::compress", mutates_args=(), tags=READS_VALUES)
def _compress_op(edge_index: Tensor, num_sources: int, num_queries: int) -> tuple[Tensor, Tensor]:
    graph = _compress(edge_index, num_sources, num_queries)
    return graph.ptr, graph.index.clone()


_compress_op.register_fake(lambda edge_index, _, num_queries: fake_csr(edge_index, num_queries))


@torch.no_grad()
def _check_complete(graph: Graph, balls: Balls) -> None:
    """Compare a few rows with a brute force.

    Only the sources from a row's first to its last are tried, because those are sure to belong to
    the query's sample.
    """
    query = torch.arange(0, graph.rows, max(1, graph.rows // _PROBES), device=graph.ptr.device)
    span = torch.stack([graph.ptr[query], graph.ptr[query + 1] - 1])
    ends = graph.index[span.clamp(0, len(graph.index) - 1)] if len(graph.index) else span
    lacks = query.new_zeros((), dtype=torch.bool)
    # One transfer for all rows, because each would wait for the device.
    for row, first, last, *known in torch.stack([query, *span, *ends], 1).tolist():
        known = known * (first <= last) + [row] * (balls.query_pos is balls.source_pos)
        low = min(known, default=0)
        sources = torch.arange(low, max(known, default=-1) + 1, device=query.device)
        offset = balls.offsets(sources, query.new_full((1,), row))
        # The margin allows for a search that measured in float32.
        inside = squared_norm(offset) < 0.98 * balls.length**2
        lacks |= inside.index_fill_(0, graph.index[first : last + 1] - low, False).any()
    if lacks:
        raise ValueError(
            f"edge_index lacks pairs that are within the layer's radius {balls.length:g}, so "
            "the integral is incomplete. Build it with pygno.radius_graph and the layer's "
            "radius and period, or leave it out."
        )
