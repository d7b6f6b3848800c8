"""An order of a graph's rows in which most of a row's sources are still in the cache."""

import torch
from torch import Tensor

from pygno.ops.geometry import Balls
from pygno.ops.graph import Graph

_AXES, _BITS = 3, 10


def z_order(graph: Graph, balls: Balls) -> Tensor:
    """One sample after another, and in each along Morton's curve through cells of one radius."""
    if len(graph.index) == 0:
        return torch.arange(graph.rows, device="cpu")
    pos = balls.query_pos[:, :_AXES].T.contiguous().nan_to_num()
    cell = ((pos - pos.amin(1, keepdim=True)) / balls.length).clamp(max=2**40).long() % 2**_BITS
    number, bit = torch.arange(2**_BITS, device="cpu"), torch.arange(_BITS, device="cpu")
    spread = ((number.unsqueeze(1) >> bit & 1) << _AXES * bit).sum(1)
    key = _sample(graph) << _AXES * _BITS
    for axis, along in enumerate(cell):
        key |= spread[along] << axis
    return key.argsort(stable=True)


def _sample(graph: Graph) -> Tensor:
    """Samples may overlap in space, but each one's sources come after those of the last."""
    first = graph.index[graph.ptr[:-1].clamp(max=len(graph.index) - 1)]
    last = graph.index[(graph.ptr[1:] - 1).clamp(min=0)]
    is_start = first.flip(0).cummin(0).values.flip(0) > last.cummax(0).values.roll(1)
    return is_start.cumsum(0)
