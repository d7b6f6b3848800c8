"""The parts that models are made of."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from pygno.nn import GNOConv, SpectralConv
from pygno.nn.layer import Layer
from pygno.ops.geometry import Period, Points, split
from pygno.ops.samples import can_read
from pygno.ops.search import MAX_EDGES, radius_graph


class Geometry:
    """The arguments of a layer call after ``x``. Local layers of one radius share one search."""

    def __init__(
        self, pos: Points, quad_weight: Tensor, batch: Points | None, **options: Any
    ) -> None:
        self.pos, self.quad_weight, self.batch, self.options = pos, quad_weight, batch, options
        self._graphs: dict[Any, Tensor] = {}

    def toward(self, pos: Points, batch: Points | None) -> "Geometry":
        """From these points to other ones. Without ``batch``, both hold the one sample 0."""
        samples: Any = None
        if isinstance(batch, Tensor):
            samples = batch.new_zeros(len(self.pos)) if self.batch is None else self.batch, batch
        ends = split(self.pos, "pos")[0], split(pos, "pos")[1]
        return Geometry(ends, self.quad_weight, samples)

    def apply(self, layer: nn.Module, x: Points) -> Tensor:
        graph = self._graph(layer)
        return layer(x, self.pos, self.quad_weight, self.batch, graph, **self.options)

    def through(self, blocks: Iterable[nn.Module], x: Tensor) -> Tensor:
        for block in blocks:
            x = block(x, self)
        return x

    def _graph(self, layer: nn.Module) -> Tensor | None:
        radius, period = getattr(layer, "radius", None), getattr(layer, "period", None)
        if not isinstance(layer, Layer) or radius is None or not can_read(self.quad_weight):
            return None
        if (radius, period) not in self._graphs:
            limit = getattr(layer, "max_edges", MAX_EDGES)
            self._graphs[radius, period] = radius_graph(
                self.pos, radius, self.batch, period=period, max_edges=limit
            )
        return self._graphs[radius, period]


class Block(nn.Module):
    """A mixer and then a pointwise MLP. Each reads a normalised copy of ``x`` and adds to it."""

    def __init__(self, mixer: nn.Module, channels: int) -> None:
        super().__init__()
        self.norm, self.mixer = nn.LayerNorm(channels), mixer
        self.mlp = nn.Sequential(nn.LayerNorm(channels), *mlp(channels, channels))

    def forward(self, x: Tensor, geometry: Geometry, source: Tensor | None = None) -> Tensor:
        """With ``source``, ``x`` is at the queries and attends to that."""
        if source is None:
            values: Points = self.norm(x)
        else:  # Without parameters, which a mixer that reads no queries would leave unused.
            values = self.norm(source), nn.functional.layer_norm(x, x.shape[-1:])
        x = x + geometry.apply(self.mixer, values)
        return x + self.mlp(x)


def ball_block(
    channels: int, dim: int, radius: float, hidden: Sequence[int], period: Period
) -> Block:
    """A block whose mixer is a kernel integral, twice differentiable in its queries."""
    mixer = GNOConv(
        channels, channels, dim, radius, hidden=hidden, mollifier="octic", period=period
    )
    return Block(mixer, channels)


def spectral_blocks(
    depth: int,
    channels: int,
    modes: int | Sequence[int],
    size: Sequence[float],
    padding: Sequence[float],
) -> nn.ModuleList:
    """The blocks of a Fourier neural operator."""
    return nn.ModuleList(
        Block(
            SpectralConv(channels, channels, len(size), modes, size=size, padding=padding), channels
        )
        for _ in range(depth)
    )


def mlp(inputs: int, channels: int) -> nn.Sequential:
    hidden = 2 * channels
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, channels))


def reset_children(module: nn.Module) -> None:
    """A child that can reset itself does, and the others are searched."""
    for child in module.children():
        getattr(child, "reset_parameters", lambda child=child: reset_children(child))()
