"""The order that each rule declares. One test measures them all."""

from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])

# The error of a smooth integrand falls as this power of the spacing. Infinity is spectral.
ORDERS: dict[str, float] = {}


def converges(**orders: float) -> Callable[[Function], Function]:
    """Declares the order of each rule that a function computes."""
    ORDERS.update(orders)
    return lambda function: function
