"""Work on a geometry that the next call can use again, as it can when samples share a mesh."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from pygno.ops.backends.tracing import is_eager

Result = TypeVar("Result")
_KEPT = 2  # one for the sources and one for the queries


class Memo:
    """The last results, each with a copy of what it was computed from. Copies start empty."""

    def __init__(self) -> None:
        self._entries: list[tuple[list[Any], Any]] = []

    def __call__(self, origin: Sequence[Any], compute: Callable[[], Result]) -> Result:
        """``compute()``, which must depend on nothing but ``origin``."""
        if any(x.requires_grad or not is_eager(x) for x in origin if isinstance(x, Tensor)):
            return compute()
        for stored, result in self._entries:
            if len(stored) == len(origin) and all(map(is_same, origin, stored)):
                return result
        with torch.inference_mode(False):  # Or the result could not serve in training.
            entry = [x.clone() if isinstance(x, Tensor) else x for x in origin], compute()
        self._entries = [entry, *self._entries][:_KEPT]
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


def is_same(value: Any, stored: Any) -> bool:
    """By value: a version counter misses what is written through NumPy or ``.data``."""
    if isinstance(value, Tensor) and isinstance(stored, Tensor):
        return value.device == stored.device and torch.equal(value, stored)
    return not isinstance(value, Tensor) and not isinstance(stored, Tensor) and value == stored
