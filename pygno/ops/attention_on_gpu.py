"""Local attention on a GPU, where torch applies the maps around the core's softmax."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pygno.ops import native

if TYPE_CHECKING:
    from pygno.ops.fused_attention import Operands

GROUP_BYTES = 2**27  # for the keys and values of the heads that run together


def forward(o: "Operands", out: Tensor, mean: Tensor, normalizer: Tensor) -> None:
    for heads, attention in _groups(o):
        native.call("attend", out.device, attention, (mean[heads], normalizer[heads]))
        out += torch.einsum("hfmw,hwo->fmo", mean[heads], o.out_map[heads])


def backward(
    o: "Operands",
    kept: tuple[Tensor, Tensor],
    grad: Tensor,
    into: "Operands",
    geometry: Sequence[Any],
) -> None:
    for heads, attention in _groups(o):
        mean, normalizer = (x[heads] for x in kept)
        grad_mean = torch.einsum("fmo,hwo->hfmw", grad, o.out_map[heads]).contiguous()
        into.out_map[heads] = torch.einsum("hfmw,fmo->hwo", mean, grad)
        sums = [torch.zeros_like(x) for x in attention[1:]]
        gradients = *sums, *geometry
        native.call(
            "attend_backward", grad.device, attention, (mean, normalizer), grad_mean, gradients
        )
        for (x, maps), (grad_x, grad_maps), flat in zip(o.sides, into.sides, sums, strict=True):
            total = flat.unflatten(0, mean.shape[:2])
            grad_x += torch.einsum("hfno,hio->fni", total, maps[heads, :-1])
            grad_maps[heads, :-1] = torch.einsum("fni,hfno->hio", x, total)
            grad_maps[heads, -1] = total.sum((1, 2))


def _groups(o: "Operands") -> Iterator[tuple[slice, tuple[Any, ...]]]:
    """Some heads, with the core's arguments: ``[heads * functions, points, ...]``."""
    size = o.group_size(len(o.source_x), GROUP_BYTES)
    for first in range(0, len(o.out_map), size):
        heads = slice(first, first + size)
        query, source = (
            (x @ maps[heads, None, :-1] + maps[heads, None, -1:]).flatten(0, 1).contiguous()
            for x, maps in o.sides
        )
        yield heads, (o.quadrature.for_core(), query, source)
