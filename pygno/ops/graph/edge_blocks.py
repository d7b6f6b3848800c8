"""Sums over a graph's edges, a block at a time, which the backward pass computes again."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pygno.ops.backends.tracing import is_transformed
from pygno.ops.graph.csr import Graph

# The numbers that a block of edges should compute. A GPU needs more to hide its launches.
BLOCK_VALUES, GPU_BLOCK_VALUES = 2**22, 2**25


class EdgeBlock(NamedTuple):
    """The edges ``first <= e < last``."""

    graph: Graph
    first: int
    last: int

    def edges(self) -> tuple[Tensor, Tensor]:
        return self.graph.edges(self.first, self.last)

    def ptr(self) -> Tensor:
        """Where each row of the graph begins among these edges."""
        return self.graph.ptr.clamp(self.first, self.last) - self.first


def edge_blocks(graph: Graph, f: Tensor, width: int) -> list[EdgeBlock]:
    """Blocks for edges that each gather a row of ``f`` and compute ``width`` more numbers."""
    edges = int(graph.ptr[-1]) if graph.consecutive else graph.index.shape[0]
    if torch.compiler.is_compiling():
        return [EdgeBlock(graph, 0, edges)]
    # Each block also costs a pass over the points, so it must not be much smaller than they are.
    features = f.shape[1] * f.shape[2]
    values = max(BLOCK_VALUES if f.is_cpu else GPU_BLOCK_VALUES, (len(f) + graph.rows) * features)
    size = max(1, values // (width + features))
    return [
        EdgeBlock(graph, first, min(first + size, edges)) for first in range(0, edges or 1, size)
    ]


def sum_blocks(
    term: Callable[[EdgeBlock], Tensor], blocks: list[EdgeBlock], random: bool
) -> Tensor:
    """If ``term`` may be ``random``, the backward pass replays its draws."""
    if len(blocks) > 1 and torch.is_grad_enabled() and not is_transformed():
        term = partial(checkpoint, term, use_reentrant=False, preserve_rng_state=random)
    total = term(blocks[0])
    for block in blocks[1:]:
        total = total + term(block)
    return total
