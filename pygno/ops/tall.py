"""Affine maps of many narrow rows, without autograd. A map's bias is one more row, the last.

On a CPU the core does them: at these shapes a general BLAS spends its time in packing.
"""

import torch
from torch import Tensor

from pygno.ops import native


def tall_product(x: Tensor, matrix: Tensor, out: Tensor, *, add: bool = False) -> None:
    """Writes ``x @ matrix`` to ``out``, or adds it. The matrix may have a bias."""
    x, out, inputs = x.flatten(0, -2), out.flatten(0, -2), x.shape[-1]
    if not native.runs_gpu_kernels(x.device):
        native.call("tall_product", x.device, x, matrix.contiguous(), add, out)
        return
    out.addmm_(x, matrix[:inputs], beta=int(add))
    if len(matrix) > inputs:
        out += matrix[inputs]


def tall_gradient(x: Tensor, grad: Tensor) -> Tensor:
    """The gradient of a matrix with a bias, from its input and the gradient of its output."""
    x, grad = x.flatten(0, -2), grad.flatten(0, -2)
    if native.runs_gpu_kernels(x.device):
        return torch.cat([x.T @ grad, grad.sum(0, keepdim=True)])
    parts = max(1, min(torch.get_num_threads(), len(x) // 1024))
    sums = x.new_zeros(parts, x.shape[1] + 1, grad.shape[1])
    native.call("tall_gradient", x.device, x, grad, sums.flatten(1))
    return sums.sum(0)
