"""Computing on a mesh of which each rank holds a part."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, distributed

from pygno.distributed.parts import has_ranks
from pygno.ops import ranks


def split_mesh(group: Any = None) -> AbstractContextManager[None]:
    """Inside this ``with`` block, the points of a call are this rank's part of one mesh.

    Layers, models, losses and integrals give what they would give on the whole mesh, at this
    rank's points. Ball layers exchange a halo, and integrals over the domain are summed over the
    ranks. What cannot work so raises ``ValueError``. Every rank must make the same calls in the
    same order, also if it holds no points. With a single process it does nothing.

    Args:
        group: The ``torch.distributed`` process group that shares the mesh. By default all ranks.
    """
    group = group or (distributed.group.WORLD if has_ranks() else None)
    return ranks.split_over(group if group is not None and group.size() > 1 else None)


def backward(loss: Tensor, parameters: Iterable[Tensor]) -> None:
    """``loss.backward()`` inside :func:`split_mesh`. Each gradient is that of the whole mesh.

    Args:
        loss: The same number on every rank, as pygno's losses and integrals give it. Gradients
            also reach whatever else it depends on, such as the values at this rank's points.
        parameters: Those of which every rank holds an equal copy. Their gradients are summed
            over the ranks, and added to any that they had.
    """
    learned = [p for p in parameters if p.requires_grad]
    if not ranks.is_split():
        if has_ranks() and distributed.get_world_size() > 1:
            raise ValueError("call this inside `with pygno.distributed.split_mesh():`.")
        loss.backward()
        return
    _check_same([p.detach().abs().sum() for p in learned], 1e-5, _OTHER_PARAMETERS)
    _check_same([loss.detach().sum()], 1e-3, _OTHER_LOSS)
    earlier = [p.grad for p in learned]
    for p in learned:
        p.grad = None
    (loss / ranks.place()[1]).backward()
    for p, before, grad in zip(learned, earlier, _summed(learned), strict=True):
        p.grad = before if grad is None else grad if before is None else before.add_(grad)


_OTHER_PARAMETERS = "parameters differ between the ranks. Seed them alike, or load one state dict."
_OTHER_LOSS = (
    "loss differs between the ranks, so it is not that of the whole mesh. Compute it with "
    "pygno.losses or pygno.calculus.integral inside split_mesh()."
)


def _check_same(numbers: list[Tensor], tolerance: float, fault: str) -> None:
    if numbers:
        each = ranks.joined(torch.stack([x.double() for x in numbers]).unsqueeze(0))
        if not torch.allclose(each, each[:1], rtol=tolerance, atol=0, equal_nan=True):
            raise ValueError(fault)


def _summed(learned: list[Tensor]) -> list[Tensor | None]:
    """In one exchange. A parameter that no rank has used gets no gradient."""
    if not learned:
        return []
    grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in learned]
    used = grads[0].new_tensor([p.grad is not None for p in learned])
    flat = ranks.total(torch.cat([*(grad.flatten() for grad in grads), used]))
    *sums, used = flat.split([*(p.numel() for p in learned), len(learned)])
    return [
        grad.copy_((x if grad.is_complex() else x.real).view_as(grad)) if is_used else None
        for grad, x, is_used in zip(grads, sums, used.tolist(), strict=True)
    ]
