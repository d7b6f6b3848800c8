"""A cloud as runs of consecutive points, so that no temporary need be as large as it is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

from pygno.ops.point_blocks import end_to_end, in_blocks
from pygno.ops.samples import can_read

# The temporaries of so many points stay in a CPU's cache. A GPU needs more to hide its launches.
POINTS, GPU_POINTS = 2**15, 2**20

Result = TypeVar("Result")


def in_pieces(
    make: Callable[..., Result], pos: Tensor, *others: Tensor | None, least: int = 0
) -> Iterable[Result]:
    """``make(pos, *others)`` for each run of at least ``least`` rows.

    Without gradients nothing is kept, and each pass makes the pieces anew.
    """
    size = max(least, POINTS if pos.is_cpu else GPU_POINTS)
    if not can_read(pos) or len(pos) < 2 * size:
        return [make(pos, *others)]
    runs = pos.split(size)
    pieces = _Lazy(
        make, runs, *([None] * len(runs) if x is None else x.split(size) for x in others)
    )
    return list(pieces) if torch.is_grad_enabled() else pieces


def pointwise(function: Callable[..., Tensor], x: Tensor) -> Tensor:
    """``function(x)`` for ``[..., n, c]``, which it must treat row by row.

    Unlike ``join`` this computes nothing again, so the function may call a module.
    """
    return end_to_end([function(*block) for block in in_blocks(x)])


class _Lazy(Generic[Result]):
    def __init__(self, make: Callable[..., Result], *arguments: Iterable[Tensor | None]) -> None:
        self.make, self.arguments = make, arguments

    def __iter__(self) -> Iterator[Result]:
        return map(self.make, *self.arguments)


def runs_of(tensor: Tensor, size: int, dim: int = 0) -> Sequence[Tensor]:
    """``Tensor.split``. An exported program takes any length, and so leaves it whole."""
    return [tensor] if torch.compiler.is_exporting() else tensor.split(size, dim)
