"""The problems on which the self-check tries the kernels for balls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends.tensor_cores import multiprocessors
from pygno.ops.graph.csr import Graph, running_sum
from pygno.ops.graph.geometry import Balls
from pygno.ops.integral.reference import Quadrature

Rule = tuple[int, bool, str | None, bool]
"""What of a quadrature a kernel is built for: dimension, periodicity, mollifier, normalisation."""

# For each multiprocessor, so that every block of the GPU takes several tiles.
_ROW_LENGTHS = (0, 1, 63, 64, 0, 65, 300, 2, 0, 0, 97, 1, 128, 31, 17, 55, 9, 191)


def rule_of(quadrature: Quadrature) -> Rule:
    balls = quadrature.balls
    dim, is_periodic = int(balls.source_pos.shape[1]), balls.period is not None
    return dim, is_periodic, quadrature.mollifier, bool(quadrature.normalize)


class RandomProblem:
    """As many sources as queries, and random edges of which some lie outside their balls."""

    def __init__(self, device: torch.device, rule: Rule) -> None:
        dim, is_periodic, mollifier, normalize = rule
        self.device, self.generator = device, torch.Generator().manual_seed(0)
        lengths = torch.tensor(_ROW_LENGTHS * multiprocessors(device))
        self.points = len(lengths)
        index = torch.randint(self.points, [int(lengths.sum())], generator=self.generator)
        # Each row gets a near source. One with all at its rim would have ill-conditioned gradients.
        ptr, (rows,) = running_sum(lengths), lengths.nonzero(as_tuple=True)
        index[ptr[rows]] = rows
        graph = Graph(ptr.to(device), index.to(device))
        source = self.normal(self.points, dim) / (3 * dim) ** 0.5
        query = source + self.normal(self.points, dim).tanh() / (9 * dim) ** 0.5
        balls = Balls(source, query, [2.1] * dim if is_periodic else None, 1.0)
        weight = 0.1 + self.normal(self.points).abs()
        self.quadrature = Quadrature(graph, balls, weight, mollifier, normalize)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.float64, generator=self.generator).to(self.device)


def with_gradients(out: Tensor, inputs: Sequence[Any]) -> list[Tensor]:
    """The output, and the gradients of one fixed sum of its entries."""
    factors = torch.arange(out.numel(), device=out.device).view(out.shape) % 7 - 2
    leaves = [x for x in inputs if x is not None and x.requires_grad]
    return [out, *torch.autograd.grad((factors * out).sum(), leaves)]
