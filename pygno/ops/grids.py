"""Points that form a regular grid, with the last axis fastest."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_SLACK = 1e-3  # of a step


class Axis(NamedTuple):
    coordinates: Tensor  # [samples, points along the axis]
    step: float


def grid_axes(pos: Tensor, sizes: Tensor, shape: Sequence[int]) -> list[Axis] | None:
    """The axes, if samples of these sizes are each a grid of this shape, all of one spacing."""
    if len(shape) != pos.shape[1] or (sizes != math.prod(shape)).any():
        return None
    grids = pos.detach().reshape(len(sizes), -1, len(shape))
    step, miss = _regularity(grids, shape)
    if not (miss <= _SLACK * step.abs()).all():
        return None
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    lines = enumerate(zip(shape, strides, step.tolist(), strict=True))
    return [Axis(grids[:, : n * stride : stride, axis], h) for axis, (n, stride, h) in lines]


def find_shape(pos: Tensor, sizes: Tensor) -> list[int] | None:
    """The shape of the grid that each sample is, to rounding, if there is one."""
    first = pos[: int(sizes[0])].detach()
    if len(first) < 2 or not pos.is_floating_point():
        return None
    rounding = 4 * torch.finfo(pos.dtype).eps * pos.detach().abs().amax(0)
    # An axis first moves after as many points as the later axes have together.
    strides = [len(first), *((first - first[0]).abs() > rounding).byte().argmax(0).tolist()]
    if strides[-1] != 1 or not all(0 < b < a for a, b in itertools.pairwise(strides)):
        return None
    shape = [a // b for a, b in itertools.pairwise(strides)]
    if (sizes != math.prod(shape)).any():
        return None
    step, miss = _regularity(pos.detach().double().reshape(len(sizes), -1, len(shape)), shape)
    return shape if (miss <= rounding.minimum(_SLACK * step.abs())).all() else None


def multilinear(values: Tensor, index: Tensor, wraps: Sequence[bool]) -> Tensor:
    """Interpolate grids ``[..., samples, *shape, c]`` at fractional indices ``[samples, m, d]``.

    Past the end of an axis that does not wrap around, the last value holds.
    """
    shape = values.shape[-1 - len(wraps) : -1]
    rows = values.flatten(-2 - len(wraps), -2)
    ends = []
    for t, n, wrap in zip(index.unbind(-1), shape, wraps, strict=True):
        t = t if wrap else t.clamp(0, n - 1)
        low = t.detach().floor()
        ends.append([(low.long() % n, 1 - (t - low)), ((low.long() + 1) % n, t - low)])
    out = rows.new_zeros(())
    for corner in itertools.product(*ends):
        row, share = torch.arange(len(index), device=index.device).unsqueeze(1), index.new_ones(())
        for (node, part), n in zip(corner, shape, strict=True):
            row, share = row * n + node, share * part
        out = out + rows[..., row, :] * share.unsqueeze(-1).to(rows.dtype)
    return out


def _regularity(grids: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Along each axis the first sample's step, and the furthest that a point is from its place."""
    offsets = grids - grids[:, :1]
    index = torch.cartesian_prod(*(torch.arange(n, device=grids.device) for n in shape))
    index = index.view(-1, len(shape))
    step = offsets[0, -1] / index[-1].clamp(min=1)
    return step, (offsets - index * step).abs().amax((0, 1))
