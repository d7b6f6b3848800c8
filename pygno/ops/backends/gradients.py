"""What the backward passes of the fused ops share."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends import native


def count_parts(ptr: Tensor, sources: int) -> int:
    """How many copies the core gets of a gradient that several rows add to: one for each thread."""
    if native.runs_gpu_kernels(ptr.device):
        return 1
    # A thread must have enough edges to repay clearing and summing its copies.
    return max(1, min(torch.get_num_threads(), int(ptr[-1]) // max(512, sources // 4)))


def add_parts(sums: Sequence[Tensor | None]) -> list[Any]:
    """Each one's copies, added in order into the first."""
    return [None if parts is None else functools.reduce(Tensor.add_, parts) for parts in sums]


def needs_gradient(inputs: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


def must_repeat(inputs: Sequence[Any]) -> bool:
    """Whether a backward pass may follow that has to give the same bits each time.

    The GPU's fused ones add to the sources atomically, in no fixed order.
    """
    return needs_gradient(inputs) and torch.are_deterministic_algorithms_enabled()


def reference_gradients(
    reference: Callable[[Any, str], Any], operands: Any, grad: Any, needed: Sequence[bool]
) -> list[Any]:
    """The gradients of a named tuple of operands, in a form that has derivatives of its own."""
    names = list(itertools.compress(operands._fields, needed))

    def function(*inputs: Any) -> Any:
        return reference(operands._replace(**dict(zip(names, inputs, strict=True))), "reference")

    pull_back = torch.func.vjp(function, *itertools.compress(operands, needed))[1]
    grads = dict(zip(names, pull_back(grad), strict=True))
    return [grads.get(name) for name in operands._fields[: len(needed)]]
