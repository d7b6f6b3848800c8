"""The search through torch-cluster and the reductions through torch-scatter."""

import torch
from torch import Tensor

from pygno.ops.graph.geometry import Balls


def radius_graph(balls: Balls, source_batch: Tensor, query_batch: Tensor) -> Tensor:
    """The edges, sorted by query and then by source."""
    import torch_cluster

    # torch-cluster's ball is open, and wrapping the coordinates rounds them.
    reach = balls.length * (1 + 1e-6) + 1e-15 * max(balls.period or [0])
    sources, queries = balls.source_pos.clone(), balls.query_pos.clone()
    original = torch.arange(len(sources), device=sources.device)
    for axis, period in enumerate(balls.period or []):
        if period:
            sources[:, axis] %= period
            queries[:, axis] %= period
            sources, original = sources.repeat(3, 1), original.repeat(3)
            sources.view(3, -1, sources.shape[1])[..., axis] += sources.new_tensor(
                [[0], [period], [-period]]
            )
            near = (sources[:, axis] > -reach) & (sources[:, axis] < period + reach)
            sources, original = sources[near], original[near]

    # One more axis keeps the samples apart, in whatever order the images come.
    sources = torch.column_stack([sources, source_batch[original].double() * 2 * reach])
    queries = torch.column_stack([queries, query_batch.double() * 2 * reach])

    # Its cap cannot be switched off, so queries that reach it are searched again with more room.
    found = []
    pending, cap = torch.arange(len(queries), device=queries.device), 128
    while len(pending) > 0:
        query, source = torch_cluster.radius(
            sources, queries[pending], reach, max_num_neighbors=cap
        )
        capped = torch.bincount(query, minlength=len(pending)) == cap
        found.append(torch.stack([original[source], pending[query]])[:, ~capped[query]])
        pending, cap = pending[capped], cap * 8
    source, query = torch.cat(found, dim=1)
    count, inside = len(source_batch), balls.contains(balls.offsets(source, query))
    key = (query * count + source)[inside].unique()
    return torch.stack([key % count, key // count])


def row_sum(src: Tensor, ptr: Tensor) -> Tensor:
    """The values alone: torch-scatter's second derivatives are silently wrong."""
    import torch_scatter

    return torch_scatter.segment_sum_csr(src.detach(), ptr)


def row_max(src: Tensor, ptr: Tensor) -> Tensor:
    """torch-scatter's maximum is never ``-inf``, so rows with nothing larger are set to it."""
    import torch_scatter

    largest, _ = torch_scatter.segment_max_csr(src, ptr)
    return largest.masked_fill(row_sum((src != -torch.inf).to(src.dtype), ptr) == 0, -torch.inf)
