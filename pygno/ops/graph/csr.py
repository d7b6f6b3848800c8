"""Graphs in compressed sparse rows, one row for each query."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

# The tags of an op that waits for the device, which keep it out of a compiler's CUDA graphs.
READS_VALUES = (torch.Tag.cudagraph_unsafe,)


class Graph(NamedTuple):
    """Row ``j`` holds the edges ``ptr[j] <= e < ptr[j + 1]``. Its indices are known to be valid.

    If each row's sources are ``consecutive``, as in a global integral, ``index`` holds only the
    first source of each row.
    """

    ptr: Tensor
    index: Tensor  # type: ignore[assignment]
    consecutive: bool = False

    @property
    def rows(self) -> int:
        return self.ptr.shape[0] - 1

    def edges(self, first: int, last: int) -> tuple[Tensor, Tensor]:
        """The sources and the queries of the edges ``first <= e < last``."""
        edge = torch.arange(first, last, device=self.ptr.device)
        query = torch.searchsorted(self.ptr, edge, right=True) - 1
        if self.consecutive:
            return self.index[query] + (edge - self.ptr[query]), query
        return self.index[edge], query


def rows_of(ptr: Tensor, edges: int) -> Tensor:
    """The row of each edge."""
    return torch.repeat_interleave(ptr.diff(), output_size=edges)


def ptr_of(sorted_rows: Tensor, rows: int) -> Tensor:
    """The inverse of :func:`rows_of`."""
    return torch.searchsorted(sorted_rows, torch.arange(rows + 1, device=sorted_rows.device))


def running_sum(count: Tensor) -> Tensor:
    """The ``ptr`` of rows with these lengths."""
    return torch.cat([count.new_zeros(1), count.cumsum(0)])


def is_index(value: Any) -> bool:
    integers = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
    return isinstance(value, Tensor) and value.dtype in integers


def check_range(index: Tensor, size: int, name: str) -> None:
    if index.numel() > 0:
        low, high = map(int, torch.aminmax(index))
        if low < 0 or high >= size:
            raise ValueError(
                f"{name} refers to point {low if low < 0 else high}, but there are {size}. "
                "It must be built for these points."
            )


def check_edge_index(edge_index: Tensor, num_sources: int, num_queries: int) -> Tensor:
    """The edges as a plain int64 tensor. Their range is checked unless a compiler is tracing."""
    if isinstance(edge_index, EdgeIndex):
        # Unlike as_tensor(), this keeps the subclass, which inductor mishandles, out of a trace.
        edge_index = edge_index._data
    if not is_index(edge_index):
        raise TypeError("edge_index must be an integer tensor.")
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise ValueError(f"edge_index must have the shape [2, E], not {list(edge_index.shape)}.")
    if torch.compiler.is_compiling():
        return edge_index
    edges = edge_index.long()
    check_range(edges[0], num_sources, "row 0 of edge_index (the sources)")
    check_range(edges[1], num_queries, "row 1 of edge_index (the queries)")
    return edges


def to_csr(edge_index: Tensor, num_sources: int, num_queries: int) -> tuple[Tensor, Tensor]:
    """Compress edges that are sorted by query, as :func:`radius_graph`'s are, into rows.

    The edges keep their order, so whatever is known for each of them stays aligned.

    Args:
        edge_index: Sources in row 0 and queries in row 1, ``[2, E]``.
        num_sources: The number of sources.
        num_queries: The number of queries.

    Returns:
        ``ptr`` and ``index``. The sources of query ``j`` are ``index[ptr[j] : ptr[j + 1]]``.
    """
    edges = check_edge_index(edge_index, num_sources, num_queries)
    return _sorted_ptr(edges, num_sources, num_queries), edges[0].long()


@torch.library.custom_op("pygno::sorted_ptr", mutates_args=(), tags=READS_VALUES)
def _sorted_ptr(edge_index: Tensor, num_sources: int, num_queries: int) -> Tensor:
    query = check_edge_index(edge_index, num_sources, num_queries)[1].contiguous()
    if (query.diff() < 0).any():
        raise ValueError(
            "edge_index is not sorted by its row 1. Sort it, and its attributes with it, "
            "by torch_geometric.utils.sort_edge_index(..., sort_by_row=False)."
        )
    return ptr_of(query, num_queries)


_sorted_ptr.register_fake(lambda edges, _, rows: edges.new_empty(rows + 1, dtype=torch.long))


def fake_csr(like: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """What a compiler may know of a graph: its rows, but not the number of its edges."""
    edges = torch.library.get_ctx().new_dynamic_size()
    return like.new_empty(rows + 1, dtype=torch.long), like.new_empty(edges, dtype=torch.long)
