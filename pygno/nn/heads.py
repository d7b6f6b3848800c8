"""The projections that the attention layers share."""

from typing import NamedTuple

from torch import Tensor, nn

from pygno.nn.layer import Layer, check_count, without_voids
from pygno.ops.geometry import Balls, Points


class Heads(NamedTuple):
    """Each is ``[..., points, heads, channels / heads]``."""

    query: Tensor
    key: Tensor
    value: Tensor


class MultiHead(Layer):
    """A layer that mixes queries, keys and values, a head at a time."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__(channels, channels)
        self.heads = check_count(heads, "heads")
        if channels % heads:
            raise ValueError(f"channels must be a multiple of heads, but {channels=} and {heads=}.")
        self.query, self.key, self.value, self.out = (
            nn.Linear(channels, channels) for _ in range(4)
        )

    def _split_heads(self, x: Points, balls: Balls, quad_weight: Tensor) -> Heads:
        source = without_voids(self._source_values(x, balls), quad_weight)
        query = source if isinstance(x, Tensor) else None
        if query is None or balls.query_pos is not balls.source_pos:
            query = self._query_values(x, balls)
        projected = self.query(query), self.key(source), self.value(source)
        return Heads(*(part.unflatten(-1, (self.heads, -1)) for part in projected))

    def _join_heads(self, mixed: Tensor) -> Tensor:
        return self.out(mixed.flatten(-2))
