r"""The kernel integral in plain torch: the specification, and the path for any kernel.

.. math:: \text{out}_j = \sum_i c_{ij} K_{ij} f_i, \qquad c_{ij} = \Delta_i \, \varphi_{ij}
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.csr import Graph
from pygno.ops.graph.edge_blocks import EdgeBlock, edge_blocks, sum_blocks
from pygno.ops.graph.geometry import Balls, squared_norm
from pygno.ops.graph.reduce import row_sum
from pygno.ops.integral.mollifiers import mollifier_for_core, mollify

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

    def shares(self, blocks: list[EdgeBlock], backend: str) -> Callable[[Tensor, Tensor], Tensor]:
        """From some edges' coefficients and queries to the coefficients as they are summed.

        They are normalised in float64, because near the edge of a ball their derivatives are huge
        and cancel.
        """
        if not self.normalize:
            return lambda coefficient, query: coefficient

        def total(block: EdgeBlock, scale: Tensor | None = None) -> Tensor:
            source, query = block.edges()
            coefficient = self.sample(source, query)[1]
            terms = coefficient.detach() if scale is None else coefficient * scale[query]
            return row_sum(terms[:, None, None], None, block.ptr(), None, backend)[:, 0, 0]

        # A constant factor for each row cancels. This one keeps tiny rows differentiable.
        size = functools.reduce(torch.add, map(total, blocks))
        is_empty = size.abs() < torch.finfo(torch.float64).tiny
        scale = torch.where(is_empty, 0, 1 / size)
        one = sum_blocks(functools.partial(total, scale=scale), blocks, False) + is_empty
        return lambda coefficient, query: coefficient * scale[query] / one[query]

    def for_core(self) -> tuple[Any, ...]:
        mollifier = mollifier_for_core(self.mollifier, self.quad_weight.device)
        return tuple(self.graph), self.balls.for_core(), self.quad_weight, *mollifier


def kernel_integral(
    kernel: Kernel, f: Tensor, quadrature: Quadrature, backend: str, width: int, random: bool
) -> Tensor:
    """Integrate ``kernel`` against ``f``, from ``[n, functions, c]`` to ``[m, functions, out]``."""
    dtype = accumulation_dtype(f)

    def values(offset: Tensor, source: Tensor, query: Tensor) -> Tensor:
        return _apply(kernel(offset.to(f.dtype), source, query).to(dtype), f[source].to(dtype))

    return edge_integral(values, f, quadrature, backend, width, random)


def edge_integral(
    values: Kernel, f: Tensor, quadrature: Quadrature, backend: str, width: int, random: bool
) -> Tensor:
    """Integrate ``values``, which gives ``[E, functions, out]`` from the values ``f``.

    Edges are taken a block at a time, and the backward pass computes each block again.
    ``width`` is about how many numbers the kernel computes for one edge. If it may be
    ``random``, the backward pass replays its draws.
    """
    blocks, dtype = edge_blocks(quadrature.graph, f, width), accumulation_dtype(f)
    shares = quadrature.shares(blocks, backend)

    def integral(block: EdgeBlock) -> Tensor:
        source, query = block.edges()
        offset, coefficient = quadrature.sample(source, query)
        share = shares(coefficient, query).to(dtype)[:, None, None]
        return row_sum(
            share * values(offset, source, query).to(dtype), None, block.ptr(), None, backend
        )

    return sum_blocks(integral, blocks, random).to(f.dtype)


def _apply(kernel: Tensor, f: Tensor) -> Tensor:
    return f @ kernel.mT if kernel.dim() == 3 else kernel.unsqueeze(1) * f
