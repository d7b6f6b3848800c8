"""Pointwise work on a block of points at a time, so that its temporaries stay in the cache."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pygno.ops.backends.tracing import is_tracing

# The values in a block. A GPU needs more to hide its launches.
BLOCK_VALUES, GPU_BLOCK_VALUES = 2**19, 2**25
LEAST_POINTS = 1024
_MODEL_WIDTH = 16  # values that a point counts for when it passes through a whole network

Result = TypeVar("Result")
Blocks = Sequence[Sequence[Tensor]]


def chunks_of(
    tensors: Sequence[Any], dim: int = 0, width: int = _MODEL_WIDTH, least: int = 0
) -> Sequence[Sequence[Any]]:
    """Splits tensors, or None, into chunks of points. ``width`` counts the values at a point.

    A compiled or exported program takes any length, and so leaves them whole.
    """
    first = tensors[0]
    if is_tracing():
        return [tensors]
    values = BLOCK_VALUES if first.is_cpu else GPU_BLOCK_VALUES
    points = max(least, LEAST_POINTS, values // max(1, width))
    if first.shape[dim] <= 2 * points:
        return [tensors]
    return list(
        zip(
            *(itertools.repeat(None) if x is None else x.split(points, dim) for x in tensors),
            strict=False,
        )
    )


def in_blocks(x: Tensor, *others: Tensor) -> Blocks:
    """Cut tensors ``[..., points, c]`` along their points, into blocks that suit ``x``."""
    return chunks_of([x, *others], -2, math.prod(x.shape[:-2]) * x.shape[-1])


def pointwise(function: Callable[..., Tensor], x: Tensor) -> Tensor:
    """``function(x)`` for ``[..., n, c]``, which it must treat row by row.

    Unlike ``join`` this computes nothing again, so the function may call a module.
    """
    return concatenated([function(*block) for block in in_blocks(x)])


class Lazy(Generic[Result]):
    """``make(*run)`` for each run. Nothing is kept, and each pass makes them anew."""

    def __init__(self, make: Callable[..., Result], runs: Sequence[Sequence[Any]]) -> None:
        self.make, self.runs = make, runs

    def __iter__(self) -> Iterator[Result]:
        return itertools.starmap(self.make, self.runs)


def for_each(function: Callable[..., Any], blocks: Blocks) -> list[Any]:
    """The function of each block. With several, the backward pass computes each again.

    By then ``functional_call`` may have put a module's parameters back, so the function must hold
    on to the tensors that it reads and not to their module.
    """
    if len(blocks) == 1 or not torch.is_grad_enabled():
        return [function(*block) for block in blocks]
    return [
        checkpoint(function, *block, use_reentrant=False, preserve_rng_state=False)
        for block in blocks
    ]


def join(function: Callable[..., Tensor], blocks: Blocks) -> Tensor:
    return concatenated(for_each(function, blocks))


def concatenated(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-2)
