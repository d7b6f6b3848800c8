r"""The kernel integral in plain torch: the specification, and the path for any kernel.

.. math:: \text{out}_j = \sum_i c_{ij} K_{ij} f_i, \qquad c_{ij} = \Delta_i \, \varphi_{ij}
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops.backend import accumulation_dtype
from pygno.ops.blocks import Block, edge_blocks, sum_blocks
from pygno.ops.geometry import Balls, squared_norm
from pygno.ops.graph import Graph
from pygno.ops.mollifiers import mollifier_for_core, mollify
from pygno.ops.reduce import row_sum

Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From the edges' scaled offsets, sources and queries to ``[E, 1 or c]`` or ``[E, out, c]``."""


class Quadrature(NamedTuple):
    """A rule for the integrals over the balls. The graph may have edges that lie outside them."""

    graph: Graph
    balls: Balls
    quad_weight: Tensor  # float64
    mollifier: str | None  # its key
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
            coefficient = coefficient * mollify(self.mollifier, squared_norm(offset))
        return offset, coefficient

    def for_core(self) -> tuple[Any, ...]:
        mollifier = mollifier_for_core(self.mollifier, self.quad_weight.device)
        return tuple(self.graph), self.balls.for_core(), self.quad_weight, *mollifier


def kernel_integral(
    kernel: Kernel, f: Tensor, quadrature: Quadrature, backend: str, width: int, random: bool
) -> Tensor:
    """Integrate ``kernel`` against ``f``, from ``[n, functions, c]`` to ``[m, functions, out]``.

    Edges are taken a block at a time, and the backward pass computes each block again.
    ``width`` is about how many numbers the kernel computes for one edge. If it may be
    ``random``, the backward pass replays its draws.
    """
    blocks, dtype = edge_blocks(quadrature.graph, f, width), accumulation_dtype(f)

    def total_weight(block: Block) -> Tensor:
        coefficient = quadrature.sample(*block.edges())[1].detach()
        return row_sum(coefficient[:, None, None], None, block.ptr(), None, backend)[:, 0, 0]

    # A constant factor for each row cancels in the normalised integral. This one brings the
    # coefficients to order one before they leave float64, and keeps all derivatives finite.
    scale = None
    if quadrature.normalize:
        total = functools.reduce(torch.add, map(total_weight, blocks))
        scale = torch.where(abs(total) < torch.finfo(torch.float64).tiny, 0, 1 / total)

    def moments(block: Block) -> Tensor:
        """The block's share of the integral, and in one more channel that of the weight."""
        source, query = block.edges()
        offset, coefficient = quadrature.sample(source, query)
        values = _apply(kernel(offset.to(f.dtype), source, query).to(dtype), f[source].to(dtype))
        if scale is not None:
            coefficient = coefficient * scale[query]
            values = torch.nn.functional.pad(values, (0, 1), value=1.0)
        values = coefficient.to(dtype)[:, None, None] * values
        return row_sum(values, None, block.ptr(), None, backend)

    out = sum_blocks(moments, blocks, random)
    if scale is not None:
        out = out[..., :-1] / out[..., -1:].masked_fill(scale[:, None, None] == 0, 1)
    return out.to(f.dtype)


def _apply(kernel: Tensor, f: Tensor) -> Tensor:
    return f @ kernel.mT if kernel.dim() == 3 else kernel.unsqueeze(1) * f
