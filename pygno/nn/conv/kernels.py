"""The functions that a kernel integral learns: its kernel and its bias."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pygno.ops.backends.choice import backend_for
from pygno.ops.integral.derivatives import final_order
from pygno.ops.integral.mlp import Mlp, mlp_integral
from pygno.ops.integral.reference import Quadrature, kernel_integral

Features = list[Tensor]
"""What a kernel reads at the sources or at the queries: their coordinates, their values or both."""


class KernelMLP(nn.Module):
    """A kernel that is an MLP of the offset and of features at the source and at the query."""

    def __init__(
        self,
        kind: str,
        widths: Sequence[int],
        source_features: int,
        query_features: int,
        terms: int,
        reads_query_pos: bool,
    ) -> None:
        """``terms`` is the number of products that each channel of ``K f`` sums.

        With ``reads_query_pos`` the query's features begin with its coordinates, none periodic.
        """
        super().__init__()
        self.kind, self.terms, self.reads_query_pos = kind, terms, reads_query_pos
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(widths))
        self.source, self.query = (
            nn.Linear(features, widths[1], bias=False) if features else None
            for features in (source_features, query_features)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw a kernel for which ``K f`` is about as large as ``f``."""
        for linear in self.modules():
            if isinstance(linear, nn.Linear):
                linear.reset_parameters()
                nn.init.kaiming_normal_(linear.weight, nonlinearity="relu")
        with torch.no_grad():
            for parameter in self.layers[-1].parameters():
                parameter.div_(math.sqrt(self.terms))

    def forward(
        self, f: Tensor, quadrature: Quadrature, source: Features, query: Features
    ) -> Tensor:
        layers: list[Any] = [(layer.weight, layer.bias) for layer in self.layers]
        balls, query_term = quadrature.balls, None
        source_term = None if self.source is None else self.source(torch.cat(source, 1))
        if self.query is not None and self.reads_query_pos and final_order(balls.query_pos):
            # The core differentiates in the offset t alone, so read the query as x - r t.
            dim = balls.query_pos.shape[1]
            slope, rest = self.query.weight.tensor_split([dim], dim=1)
            layers[0] = layers[0][0] - balls.length * slope, layers[0][1]
            moved = balls.source_pos.to(slope.dtype) @ slope.T
            source_term = moved if source_term is None else source_term + moved
            query_term = query[1] @ rest.T if query[1:] else None
        elif self.query is not None:
            query_term = self.query(torch.cat(query, 1))
        return mlp_integral(Mlp(self.kind, layers, source_term, query_term), f, quadrature)


class KernelModule(nn.Module):
    """The user's own kernel, which sees the offset and the features side by side."""

    def __init__(self, module: nn.Module, shapes: Sequence[tuple[int, ...]]) -> None:
        """``shapes`` are those that the value for one edge may have."""
        super().__init__()
        self.module, self.shapes = module, shapes

    def forward(
        self, f: Tensor, quadrature: Quadrature, source: Features, query: Features
    ) -> Tensor:
        # The backward pass calls the module again, perhaps after functional_call has restored it.
        state = dict(self.module.named_parameters()) | dict(self.module.named_buffers())

        def kernel(offset: Tensor, i: Tensor, j: Tensor) -> Tensor:
            columns = [values[k] for side, k in ((source, i), (query, j)) for values in side]
            value = torch.func.functional_call(self.module, state, torch.cat([offset, *columns], 1))
            if value.shape[:1] != i.shape or tuple(value.shape[1:]) not in self.shapes:
                allowed = " or ".join(str([len(i), *shape]) for shape in self.shapes)
                raise ValueError(
                    f"kernel gave the shape {list(value.shape)} for {len(i)} edges. "
                    f"With this layer's channels it must give {allowed}."
                )
            return value.unsqueeze(1) if value.dim() == 1 else value

        width = 256 + max(map(math.prod, self.shapes))  # Its hidden layers can only be guessed.
        return kernel_integral(kernel, f, quadrature, backend_for(f), width, random=True)


class Coordinates(nn.Module):
    """Coordinates for a network to read: each periodic one as a cosine and a sine."""

    def __init__(self, period: Sequence[float]) -> None:
        super().__init__()
        self.period = period
        self.width = sum(2 if length else 1 for length in period)

    def forward(self, pos: Tensor) -> Tensor:
        columns = []
        for coordinate, length in zip(pos.unbind(-1), self.period, strict=True):
            angle = coordinate * (2 * math.pi / length) if length else None
            columns += [coordinate] if angle is None else [angle.cos(), angle.sin()]
        return torch.stack(columns, dim=-1)


class ConstantBias(nn.Module):
    """A bias that is the same everywhere."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.zeros(channels))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.value)

    def forward(self, pos: Tensor) -> Tensor:
        return self.value.expand(pos.shape[0], -1)


class BiasMLP(nn.Module):
    """A bias that is an MLP of the position."""

    def __init__(self, coordinates: Coordinates, widths: Sequence[int]) -> None:
        super().__init__()
        self.coordinates = coordinates
        pairs = itertools.pairwise([coordinates.width, *widths])
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairs)

    def forward(self, pos: Tensor) -> Tensor:
        first, *rest = self.layers
        value = first(self.coordinates(pos))
        for layer in rest:
            value = layer(nn.functional.gelu(value))
        return value
