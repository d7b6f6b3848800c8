"""The parts of a transformer."""

from typing import Any

from torch import Tensor, nn

from pygno.nn.layer import Layer
from pygno.ops.geometry import Points
from pygno.ops.samples import can_read
from pygno.ops.search import MAX_EDGES, radius_graph


class Geometry:
    """The arguments of a layer call after ``x``. Local layers of one radius share one search."""

    def __init__(self, pos: Points, quad_weight: Tensor, batch: Points | None) -> None:
        self.pos, self.quad_weight, self.batch = pos, quad_weight, batch
        self._graphs: dict[Any, Tensor] = {}

    def apply(self, layer: nn.Module, x: Points) -> Tensor:
        return layer(x, self.pos, self.quad_weight, self.batch, self._graph(layer))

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


def mlp(inputs: int, channels: int) -> nn.Sequential:
    hidden = 2 * channels
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, channels))


def reset_children(module: nn.Module) -> None:
    """A child that can reset itself does, and the others are searched."""
    for child in module.children():
        getattr(child, "reset_parameters", lambda child=child: reset_children(child))()
