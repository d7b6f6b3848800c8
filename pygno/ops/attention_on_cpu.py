"""Local attention on the CPU, whose core also applies the maps. A BLAS would spend that time in
packing narrow matrices, and could not follow the core's order of the points."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from pygno.ops import native
from pygno.ops.gradients import count_parts

if TYPE_CHECKING:
    from pygno.ops.fused_attention import Operands

GROUP_BYTES = 6 * 2**20  # for the keys and values of the heads that run together
_LANES = 16  # of the widest vector


def forward(o: "Operands", out: Tensor, *kept: Tensor) -> None:
    native.call("attend_layer", out.device, _layer(o), kept, out)


def backward(
    o: "Operands",
    kept: tuple[Tensor, Tensor],
    grad: Tensor,
    into: "Operands",
    geometry: Sequence[Any],
) -> None:
    layer, parts = _layer(o), count_parts(o.ptr, len(o.source_pos))
    *maps, keys, heads = layer[3:]
    sums = [matrix.new_zeros(parts, *matrix.shape) for matrix in maps]
    gradients = into.source_x, into.queried_x, *sums, keys.new_empty(parts, *keys.shape), *geometry
    native.call("attend_layer_backward", grad.device, layer, kept, grad, gradients)
    for (_, by_head), by_group in zip(into.sides, sums[1::-1], strict=True):
        by_head.copy_(by_group.sum(0).unflatten(2, (heads, -1)).transpose(1, 2).flatten(0, 1))
    into.out_map.copy_(sums[2].sum(0).view_as(into.out_map))


def _layer(o: "Operands") -> tuple[Any, ...]:
    """With the maps of each group's heads side by side."""
    heads = o.group_size(1, GROUP_BYTES)
    source_map, query_map = (
        maps.unflatten(0, (-1, heads)).transpose(1, 2).flatten(2).contiguous()
        for maps in (o.source_map, o.query_map)
    )
    out_map = o.out_map.unflatten(0, (-1, heads)).flatten(1, 2)
    keys = o.source_x.new_empty(len(o.source_pos), -(-source_map.shape[2] // _LANES) * _LANES)
    return (
        o.quadrature.for_core(),
        o.source_x,
        o.queried_x,
        source_map,
        query_map,
        out_map,
        keys,
        heads,
    )
