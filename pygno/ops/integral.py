r"""The kernel integral in plain torch: the specification, and the path for any kernel.

.. math:: \text{out}_j = \sum_i c_{ij} K_{ij} f_i, \qquad c_{ij} = \Delta_i \, \varphi_{ij}
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pygno.ops.backend import accumulation_dtype, is_transformed
from pygno.ops.geometry import Balls, squared_norm
from pygno.ops.graph import Graph
from pygno.ops.mollifiers import MOLLIFIERS
from pygno.ops.reduce import row_sum

Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From the edges' scaled offsets, sources and queries to ``[E, 1 or c]`` or ``[E, out, c]``."""

# The numbers that a block of edges should compute. A GPU needs more to hide its launches.
BLOCK_VALUES, GPU_BLOCK_VALUES = 2**22, 2**25


class Quadrature(NamedTuple):
    """A rule for the integrals over the balls. The graph may have edges that lie outside them."""

    graph: Graph
    balls: Balls
    quad_weight: Tensor  # float64
    mollifier: str | None
    normalize: bool

    def sample(self, source: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled offsets and the coefficients of some edges.

        An edge outside the ball gets the coefficient zero, and an offset inside it at which a
        kernel is unlikely to be singular.
        """
        offset = self.balls.offsets(source, query)
        inside = self.balls.contains(offset)
        offset = torch.where(
            inside.unsqueeze(-1), offset / self.balls.length, 0.6 / offset.shape[1]
        )
        coefficient = torch.where(inside, self.quad_weight[source], 0)
        if self.mollifier is not None:
            q = squared_norm(offset)
            coefficient = coefficient * torch.where(q >= 1, 0, MOLLIFIERS[self.mollifier](q))
        return offset, coefficient


def kernel_integral(
    kernel: Kernel, f: Tensor, quadrature: Quadrature, backend: str, width: int, random: bool
) -> Tensor:
    """Integrate ``kernel`` against ``f``, from ``[n, functions, c]`` to ``[m, functions, out]``.

    Edges are taken a block at a time, and the backward pass computes each block again.
    ``width`` is about how many numbers the kernel computes for one edge. If it may be
    ``random``, the backward pass replays its draws.
    """
    graph, dtype = quadrature.graph, accumulation_dtype(f)
    blocks, zero = _blocks(graph, f, width), torch.zeros((), dtype=dtype, device=f.device)

    def reduce(values: Tensor, first: int, last: int) -> Tensor:
        return row_sum(values, None, graph.ptr.clamp(first, last) - first, None, backend)

    def total_weight(first: int, last: int) -> Tensor:
        coefficient = quadrature.sample(*graph.edges(first, last))[1]
        return reduce(coefficient.detach()[:, None, None], first, last)[:, 0, 0]

    # A constant factor for each row cancels in the normalised integral. This one brings the
    # coefficients to order one before they leave float64, and keeps all derivatives finite.
    scale = None
    if quadrature.normalize:
        total = sum((total_weight(*block) for block in blocks), start=zero)
        scale = torch.where(abs(total) < torch.finfo(torch.float64).tiny, 0, 1 / total)

    def moments(f: Tensor, first: int, last: int) -> Tensor:
        """The block's share of the integral, and in one more channel that of the weight."""
        source, query = graph.edges(first, last)
        offset, coefficient = quadrature.sample(source, query)
        values = _apply(kernel(offset.to(f.dtype), source, query).to(dtype), f[source].to(dtype))
        if scale is not None:
            coefficient = coefficient * scale[query]
            values = torch.nn.functional.pad(values, (0, 1), value=1.0)
        return reduce(coefficient.to(dtype)[:, None, None] * values, first, last)

    share: Callable[..., Tensor] = moments
    if len(blocks) > 1 and torch.is_grad_enabled() and not is_transformed():
        share = partial(checkpoint, moments, use_reentrant=False, preserve_rng_state=random)
    out = sum((share(f, *block) for block in blocks), start=zero)
    if scale is not None:
        out = out[..., :-1] / out[..., -1:].masked_fill(scale[:, None, None] == 0, 1)
    return out.to(f.dtype)


def _apply(kernel: Tensor, f: Tensor) -> Tensor:
    return f @ kernel.mT if kernel.dim() == 3 else kernel.unsqueeze(1) * f


def _blocks(graph: Graph, f: Tensor, width: int) -> list[tuple[int, int]]:
    edges = int(graph.ptr[-1]) if graph.consecutive else graph.index.shape[0]
    if torch.compiler.is_compiling():
        return [(0, edges)]
    # Each block also costs a pass over the points, so it must not be much smaller than they are.
    features = f.shape[1] * f.shape[2]
    values = max(BLOCK_VALUES if f.is_cpu else GPU_BLOCK_VALUES, (len(f) + graph.rows) * features)
    size = max(1, values // (width + features))
    return [(first, min(first + size, edges)) for first in range(0, max(edges, 1), size)]
