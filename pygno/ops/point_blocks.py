"""Pointwise work on a block of points at a time, so that its temporaries stay in the cache."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pygno.ops import ranks
from pygno.ops.backend import is_transformed

# The values in a block. A GPU needs more to hide its launches.
BLOCK_VALUES, GPU_BLOCK_VALUES = 2**19, 2**25
LEAST_POINTS = 1024

Blocks = Sequence[Sequence[Tensor]]


def in_blocks(x: Tensor, *others: Tensor) -> Blocks:
    """Cut tensors ``[..., points, c]`` along their points, into blocks that suit ``x``."""
    if torch.compiler.is_compiling() or is_transformed():
        return [(x, *others)]
    per_point = max(1, math.prod(x.shape[:-2]) * x.shape[-1])
    points = max(LEAST_POINTS, (BLOCK_VALUES if x.is_cpu else GPU_BLOCK_VALUES) // per_point)
    if x.shape[-2] <= 2 * points:
        return [(x, *others)]
    return list(zip(*(part.split(points, dim=-2) for part in (x, *others)), strict=True))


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


def sum_over(function: Callable[..., Tensor], blocks: Blocks) -> Tensor:
    """Over the blocks of all ranks."""
    return ranks.total(torch.stack(for_each(function, blocks)).sum(0))


def join(function: Callable[..., Tensor], blocks: Blocks) -> Tensor:
    return end_to_end(for_each(function, blocks))


def end_to_end(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-2)
