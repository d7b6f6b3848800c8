"""The radius search on every back end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pygno.memory import free_memory
from pygno.ops.backends import native, self_check
from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.tensor_cores import multiprocessors
from pygno.ops.graph import extensions
from pygno.ops.graph.cell_list import CellList
from pygno.ops.graph.csr import READS_VALUES, Graph, fake_csr, ptr_of, rows_of, running_sum
from pygno.ops.graph.geometry import Balls, Period, Points, check_radius, make_balls, split_batch
from pygno.ops.graph.given import trust
from pygno.ops.graph.torch_cell_list import TorchCellList

MAX_EDGES = 500_000_000
_ALWAYS_FITS = 2**24
_BYTES_PER_EDGE = 64  # with its transpose, and what a layer keeps for it
_UNLIMITED = 2**62


def radius_graph(
    pos: Points,
    radius: float,
    batch: Points | None = None,
    *,
    period: Period = None,
    max_edges: int = MAX_EDGES,
) -> EdgeIndex:
    """Join each query to every source of its sample within ``radius``, itself included.

    The ball is closed and neighbours are never capped. The float64 squared distance between the
    stored coordinates decides, so all back ends give the same edges, in the same order.

    Args:
        pos: Coordinates ``[n, d]``, or a pair ``(source, query)``.
        radius: The radius of the balls, in the units of ``pos``.
        batch: The sample of each point, sorted, ``[n]``; a pair if ``pos`` is one.
        period: One period for all axes, or one for each, with None on an open axis.
        max_edges: A graph with more edges is refused before it is allocated.

    Returns:
        Sources in row 0 and queries in row 1, ``[2, E]``, sorted by query and then by source.
        Under ``torch.compile`` they are a plain tensor.
    """
    balls = make_balls(pos, check_radius(radius), period)
    if torch.compiler.is_compiling():
        ptr, source, _ = find_graph(balls, batch, max_edges)
        return torch.stack([source, rows_of(ptr, source.shape[0])])
    size = len(balls.source_pos), len(balls.query_pos)
    with torch.inference_mode(False), torch.no_grad():
        ptr, edges = _search(
            balls, *split_batch(batch, balls), check_limit(max_edges), with_queries=True
        )
        edge_index = EdgeIndex(edges, sparse_size=size, sort_order="col")
        trust(edge_index, balls, Graph(ptr, edges[0]))
    return edge_index


def count_neighbors(
    pos: Points, radius: float, batch: Points | None = None, *, period: Period = None
) -> Tensor:
    """The length of each row of :func:`radius_graph`. No edges are listed."""
    balls = make_balls(pos, check_radius(radius), period)
    samples = split_batch(batch, balls)
    check_values(balls, *samples)
    if not all(map(len, samples)):
        return torch.zeros_like(samples[1])
    return cell_list(balls, *samples).count(_UNLIMITED)


def cell_list(balls: Balls, source_batch: Tensor, query_batch: Tensor) -> CellList:
    is_native = backend_for(source_batch) == "native" and _has_core(source_batch.device)
    return (CellList if is_native else TorchCellList)(balls, source_batch, query_batch)


def find_graph(balls: Balls, batch: Points | None, max_edges: int) -> Graph:
    """The graph of the balls, in a form that ``torch.compile`` and ``torch.func`` can follow."""
    positions = balls.source_pos.detach(), balls.query_pos.detach()
    samples = split_batch(batch, balls)
    ptr, index = _find_graph(
        *positions, balls.period, balls.radius, *samples, check_limit(max_edges)
    )
    return Graph(ptr, index, consecutive=balls.radius is None)


@torch.library.custom_op("pygno::find_graph", mutates_args=(), tags=READS_VALUES)
def _find_graph(
    source_pos: Tensor,
    query_pos: Tensor,
    period: Sequence[float] | None,
    radius: float | None,
    source_batch: Tensor,
    query_batch: Tensor,
    max_edges: int,
) -> tuple[Tensor, Tensor]:
    if query_pos.is_set_to(source_pos):
        query_pos = source_pos
    balls = Balls(source_pos, query_pos, period, radius)
    if radius is not None:
        ptr, edges = _search(balls, source_batch, query_batch, max_edges, with_queries=False)
        return ptr, edges[0]
    check_values(balls, source_batch, query_batch)
    first, last = _sample_ranges(source_batch, query_batch)
    return running_sum(last - first), first


_find_graph.register_fake(lambda _, query_pos, *rest: fake_csr(query_pos, query_pos.shape[0]))


@_find_graph.register_vmap
def _find_covering_graph(info: Any, dims: tuple[Any, ...], *args: Any) -> Any:
    """One graph for all mapped geometries: their union, whose long edges contribute nothing."""
    if dims[4] is not None or dims[5] is not None:
        raise ValueError("vmap cannot map over batch. Concatenate the samples instead.")
    keys, sources = [], max(1, len(args[4]))
    for k in range(info.batch_size):
        pos = [
            p if d is None else p.select(d, k).contiguous()
            for p, d in zip(args[:2], dims[:2], strict=True)
        ]
        ptr, index = _find_graph(*pos, *args[2:])
        if args[3] is None:
            return (ptr, index), (None, None)
        keys.append(rows_of(ptr, len(index)) * sources + index)
    key = torch.cat(keys).unique()
    return (ptr_of(key // sources, len(args[5])), key % sources), (None, None)


def _search(
    balls: Balls, source_batch: Tensor, query_batch: Tensor, max_edges: int, with_queries: bool
) -> tuple[Tensor, Tensor]:
    """``ptr`` and the edge list, which may lack its row of queries unless that is asked for."""
    check_values(balls, source_batch, query_batch)
    sources, queries = len(source_batch), len(query_batch)
    if sources == 0 or queries == 0:
        return query_batch.new_zeros(queries + 1), query_batch.new_zeros(2, 0)

    backend, asked = backend_for(balls.source_pos), max_edges
    if min(sources * queries, max_edges) > _ALWAYS_FITS and balls.source_pos.is_cpu:
        max_edges = min(max_edges, max(_ALWAYS_FITS, free_memory() // _BYTES_PER_EDGE))
    # The core counts so much faster that it guards the other back ends too.
    if backend != "native" and sources * queries > max_edges and _has_core(source_batch.device):
        count = CellList(balls, source_batch, query_batch).count(max_edges)
        check_size(int(count.sum()), max_edges, balls, asked)
    if backend == "extensions":
        edges = extensions.radius_graph(balls, source_batch, query_batch)
        check_size(edges.shape[1], max_edges, balls, asked)
        return ptr_of(edges[1], queries), edges
    cells = cell_list(balls, source_batch, query_batch)
    count = cells.count(max_edges)
    check_size(int(count.sum()), max_edges, balls, asked)
    return cells.graph(count, with_queries)


def _has_core(device: torch.device) -> bool:
    if native.unavailable(device):
        return False
    return not native.runs_gpu_kernels(device) or self_check.passes(trial, device)


def trial(device: torch.device, backend: str = "native") -> tuple[list[Tensor], list[Tensor]]:
    """For the self-check: a back end's edges and the reference's, with and without a period."""
    points, generator = 200 * multiprocessors(device), torch.Generator().manual_seed(0)
    pos = torch.rand(points, 3, dtype=torch.float64, generator=generator).square().to(device)
    batch = torch.arange(points, device=device) * 3 // points

    def edges(kind: type[CellList] | None, period: list[float] | None) -> Tensor:
        balls = Balls(pos, pos, period, points ** (-1 / 3))
        if kind is None:
            return extensions.radius_graph(balls, batch, batch)
        cells = kind(balls, batch, batch)
        return cells.graph(cells.count(_UNLIMITED), with_queries=True)[1]

    periods, own = (None, [1.0, 0.0, 1.0]), CellList if backend == "native" else None
    return [edges(own, p) for p in periods], [edges(TorchCellList, p) for p in periods]


def _sample_ranges(source_batch: Tensor, query_batch: Tensor) -> tuple[Tensor, Tensor]:
    """For each query, where the sources of its sample begin and end."""
    first = torch.searchsorted(source_batch, query_batch)
    return first, torch.searchsorted(source_batch, query_batch, right=True)


def check_values(balls: Balls, source_batch: Tensor, query_batch: Tensor) -> None:
    for pos, batch in ((balls.source_pos, source_batch), (balls.query_pos, query_batch)):
        if len(pos) > 0 and not torch.stack(torch.aminmax(pos)).isfinite().all():
            row = int((~pos.isfinite()).nonzero()[0, 0])
            raise ValueError(
                f"pos has a NaN or infinite coordinate: point {row} is {pos[row].tolist()}. "
                "Remove or repair such points."
            )
        if (batch.diff(prepend=batch.new_zeros(1)) < 0).any():
            raise ValueError(
                "batch is not sorted, or is negative. Order the points by sample, "
                "as PyG's DataLoader does, and number the samples from 0."
            )


def check_limit(max_edges: Any) -> int:
    if not hasattr(max_edges, "__float__") or not max_edges >= 0:
        raise ValueError(f"max_edges must be a count or math.inf, not {max_edges!r}.")
    return int(min(max_edges, _UNLIMITED))


def check_size(edges: int, max_edges: int, balls: Balls, asked: int = 0) -> int:
    if edges > max_edges:
        pos = balls.source_pos
        span = " x ".join(f"{side:.3g}" for side in (pos.amax(0) - pos.amin(0)).tolist())
        way_out = "as no more fit in the memory" if asked > max_edges else "or raise max_edges"
        raise ValueError(
            f"radius {balls.radius:g} joins over {max_edges:,.0f} pairs of these {len(pos):,} "
            f"points, which span {span}. Use a smaller radius or fewer points, {way_out}."
        )
    return edges
