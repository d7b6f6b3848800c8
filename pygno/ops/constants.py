"""Small tensors that stay on their device. Copying one there anew would wait for the device."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends.tracing import is_tracing


def constant(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """``like.new_tensor(values)`` for numbers or nested sequences of them. Do not write to it."""
    if is_tracing():
        return torch.tensor(values, dtype=dtype or like.dtype, device=like.device)
    return _stored(_hashable(values), dtype or like.dtype, like.device)


def columns(x: Tensor, numbers: Sequence[int]) -> Tensor:
    """``x[..., numbers]``."""
    return x.index_select(-1, constant(numbers, x, torch.long))


def _hashable(values: Any) -> Any:
    return tuple(map(_hashable, values)) if isinstance(values, list | tuple) else values


@functools.lru_cache(maxsize=4096)
def _stored(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    return lasting(lambda: torch.tensor(values, dtype=dtype, device=device), device)


def lasting(make: Callable[[], Tensor], device: torch.device) -> Tensor:
    """A tensor for a cache, which must belong neither to inference mode nor to a CUDA graph's pool.

    Both are a matter of the thread. ``make`` must copy from the host, and so end when that has.
    """
    if device.type == "cuda":
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()
    with torch.inference_mode(False):
        return make()
