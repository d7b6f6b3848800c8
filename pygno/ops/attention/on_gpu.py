"""Local attention on a GPU, where torch applies the maps around the softmax on tensor cores."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pygno.ops.attention.operands import Operands

GROUP_BYTES = 2**27  # for the keys and values of the heads that run together


def forward(o: Operands, out: Tensor, mean: Tensor, normalizer: Tensor) -> None:
    for heads, softmax, inputs in _groups(o):
        softmax.forward(*inputs, mean[heads], normalizer[heads])
        out += torch.einsum("hfmw,hwo->fmo", mean[heads], o.out_map[heads])


def backward(
    o: Operands,
    kept: tuple[Tensor, Tensor],
    grad: Tensor,
    into: Operands,
    geometry: Sequence[Any],
) -> None:
    for heads, softmax, inputs in _groups(o):
        mean, normalizer = (x[heads] for x in kept)
        grad_mean = torch.einsum("fmo,hwo->hfmw", grad, o.out_map[heads]).contiguous()
        into.out_map[heads] = torch.einsum("hfmw,fmo->hwo", mean, grad)
        sums = [torch.zeros_like(x) for x in inputs]
        softmax.backward(*inputs, mean, normalizer, grad_mean, *sums)
        for (x, maps), (grad_x, grad_maps), flat in zip(o.sides, into.sides, sums, strict=True):
            total = flat.unflatten(0, mean.shape[:2])
            grad_x += torch.einsum("hfno,hio->fni", total, maps[heads, :-1])
            grad_maps[heads, :-1] = torch.einsum("fni,hfno->hio", x, total)
            grad_maps[heads, -1] = total.sum((1, 2))


def _groups(o: Operands) -> Iterator[tuple[slice, Any, tuple[Tensor, Tensor]]]:
    """Some heads, with their queries and sources: ``[heads * functions, points, ...]``."""
    from pygno.ops.attention.triton_local import TritonSoftmax

    softmax = TritonSoftmax(o.quadrature, o.precision)
    size = o.group_size(len(o.source_x), GROUP_BYTES)
    for first in range(0, len(o.out_map), size):
        heads = slice(first, first + size)
        query, source = (
            (x @ maps[heads, None, :-1] + maps[heads, None, -1:]).flatten(0, 1).contiguous()
            for x, maps in o.sides
        )
        yield heads, softmax, (query, source)
