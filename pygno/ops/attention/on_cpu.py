"""Local attention on the CPU, whose core also applies the maps. A BLAS would spend that time in
packing narrow matrices, and could not follow the core's order of the points."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pygno.ops.attention.operands import Operands
from pygno.ops.backends import native
from pygno.ops.backends.gradients import count_parts

GROUP_BYTES = 12 * 2**20  # for the keys and values of the heads that run together
_VECTOR_BYTES = 64  # The core pads a source's keys, and its values, to whole vectors.


def forward(o: Operands, out: Tensor, *kept: Tensor) -> None:
    native.call("attend_layer", out.device, _layer(o), kept, out)


def backward(
    o: Operands,
    kept: tuple[Tensor, Tensor],
    grad: Tensor,
    into: Operands,
    geometry: Sequence[Any],
) -> None:
    parts = count_parts(o.ptr, len(o.source_pos))
    gradients = parts, *_features(into), *geometry
    native.call("attend_layer_backward", grad.device, _layer(o), kept, grad, gradients)


def _features(o: Operands) -> tuple[Tensor, ...]:
    return o.source_x, o.queried_x, o.source_map, o.query_map, o.out_map


def _layer(o: Operands) -> tuple[Any, ...]:
    budget = max(GROUP_BYTES, 2 * _VECTOR_BYTES * len(o.source_pos))
    return o.quadrature.for_core(), *_features(o), o.group_size(1, budget)
