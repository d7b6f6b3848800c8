"""Fused local attention and its first derivative, as torch ops.

Queries, keys and values exist for a few heads at a time, and are not kept for the backward pass.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pygno.ops.attention import on_cpu, on_gpu
from pygno.ops.attention.operands import DIFFERENTIABLE, FEATURES, SCHEMA, Operands
from pygno.ops.backends.gradients import add_parts, count_parts
from pygno.ops.backends.tensor_cores import EXACT


def _zeros(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    o = Operands(*operands)
    rows, (heads, width, outputs) = o.queried_x.shape[:2], o.out_map.shape
    zeros = o.source_x.new_zeros
    return zeros(*rows, outputs), zeros(heads, *rows, width), zeros(heads, *rows, 2)


@torch.library.custom_op(
    "pygno::attend", mutates_args=(), schema=f"({SCHEMA}) -> (Tensor, Tensor, Tensor)"
)
def attend(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the heads' means and normalisers in an order of the core's choice."""
    o, results = Operands(*operands), _zeros(*operands)
    with torch.autocast(o.ptr.device.type, enabled=False):
        _core_for(o).forward(o, *results)
    return results


@torch.library.custom_op(
    "pygno::attend_backward",
    mutates_args=(),
    schema=f"({SCHEMA}, Tensor mean, Tensor normalizer, Tensor grad, bool geometry) -> Tensor[]",
)
def attend_backward(*args: Any) -> list[Tensor]:
    """The gradients of the features and maps, and then those of the geometry if asked for."""
    *operands, mean, normalizer, grad, geometry = args
    o, grads = Operands(*operands), _feature_gradients(*operands)
    into = Operands._make([*grads, *operands[FEATURES:]])._replace(
        query_x=None if o.query_x is None else grads[1]
    )
    parts = count_parts(o.ptr, len(o.source_pos))
    geometry_sums = [
        x.new_zeros(copies, *x.shape) if geometry else None
        for x, copies in [(o.source_pos, parts), (o.query_pos, 1), (o.quad_weight, parts)]
    ]
    with torch.autocast(grad.device.type, enabled=False):
        _core_for(o).backward(o, (mean, normalizer), grad.contiguous(), into, geometry_sums)
    return grads + (add_parts(geometry_sums) if geometry else [])


def _core_for(o: Operands) -> ModuleType:
    return on_cpu if o.precision == EXACT else on_gpu


def _feature_gradients(*args: Any) -> list[Tensor]:
    return [args[0].new_zeros(0 if x is None else x.shape) for x in args[:FEATURES]]


attend.register_fake(_zeros)
attend_backward.register_fake(
    lambda *args: (
        _feature_gradients(*args)
        + [torch.empty_like(x) for x in args[FEATURES:DIFFERENTIABLE] if args[-1]]
    )
)
