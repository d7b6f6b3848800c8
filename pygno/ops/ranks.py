"""Sums and exchanges among the ranks that each hold a part of one mesh.

On a mesh that is not split, each function returns its argument. Each backward pass is the adjoint
exchange, so it differentiates the sum of what all ranks differentiate.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, distributed

_group: Any = None


@contextmanager
def split_over(group: Any) -> Iterator[None]:
    """In every thread, as a backward pass may run in one of its own."""
    global _group
    outer, _group = _group, group
    try:
        yield
    finally:
        _group = outer


def alone() -> AbstractContextManager[None]:
    """For work on points that every rank holds in full."""
    return split_over(None) if is_split() else nullcontext()


def is_split() -> bool:
    return _group is not None


def place() -> tuple[int, int]:
    """This rank's number, and how many there are."""
    return (_group.rank(), _group.size()) if is_split() else (0, 1)


def refuse(what: str, remedy: str) -> None:
    if is_split():
        raise ValueError(f"{what} cannot work on a mesh that is split across ranks. {remedy}")


def check_one_sample(batch: Tensor | None) -> None:
    if is_split() and batch is not None and batch.any():
        refuse("a batch of several samples", "Pass one at a time.")


def total(x: Tensor) -> Tensor:
    return _Total.apply(x, _group) if is_split() else x


def largest(x: Tensor) -> Tensor:
    return joined(x.unsqueeze(0)).amax(0) if is_split() else x


def joined(x: Tensor, dim: int = 0) -> Tensor:
    """Every rank's ``x``, end to end."""
    if not is_split():
        return x
    sent = [x.shape[dim]] * place()[1]
    return exchange(torch.cat([x] * len(sent), dim), sent, counts_from(sent, x.device), dim)


def local_partition(x: Tensor, dim: int = 0) -> Tensor:
    """This rank's rows of what all ranks hold in full."""
    rank, ranks = place()
    return x.tensor_split(ranks, dim)[rank] if is_split() else x


def counts_from(sent: Sequence[int], device: torch.device) -> list[int]:
    """How many rows each rank sends to this one, given how many this one sends to each."""
    ones = [1] * len(sent)
    return exchange(torch.tensor(sent, device=device), ones, ones).tolist()


def exchange(x: Tensor, sent: Sequence[int], received: Sequence[int], dim: int = 0) -> Tensor:
    """Send ``sent[k]`` rows to rank ``k``, and return the rows received, in the ranks' order."""
    return _Exchange.apply(x.movedim(dim, 0), sent, received, _group).movedim(0, dim)


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group, out = group, x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(out, group=group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Total.apply(grad, ctx.group), None


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.way_back, out = (received, sent, group), x.new_empty(sum(received), *x.shape[1:])
        distributed.all_to_all_single(out, x.contiguous(), received, sent, group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _Exchange.apply(grad, *ctx.way_back), None, None, None
