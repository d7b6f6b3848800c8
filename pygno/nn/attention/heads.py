"""The projections that the attention layers share."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from pygno.checks import check_divisor
from pygno.nn.base import Layer
from pygno.ops.dtypes import accumulation_dtype


class MultiHead(Layer):
    """A layer that mixes queries, keys and values, a head at a time."""

    def __init__(self, channels: int, heads: int, *args: Any, **keywords: Any) -> None:
        super().__init__(channels, channels, *args, **keywords)
        self.heads = check_divisor(heads, channels, "heads")
        self.query, self.key, self.value, self.out = (
            nn.Linear(channels, channels) for _ in range(4)
        )

    def extra_repr(self) -> str:
        return f"heads={self.heads}"


def widened(linear: nn.Linear) -> Callable[[Tensor], Tensor]:
    """The map with the parameters that it has now, in float32 or wider."""
    dtype = accumulation_dtype(linear.weight)
    weight, bias = linear.weight.to(dtype), None if linear.bias is None else linear.bias.to(dtype)
    return lambda x: nn.functional.linear(x, weight, bias)


def by_head(x: Tensor, heads: int) -> Tensor:
    """From ``[..., points, channels]`` to ``[..., heads, points, channels / heads]``."""
    return x.unflatten(-1, (heads, -1)).transpose(-2, -3)


def by_point(x: Tensor) -> Tensor:
    """The inverse of :func:`by_head`."""
    return x.transpose(-2, -3).flatten(-2)
