r"""Softmax attention as a quadrature, on torch's fused kernels.

.. math:: \text{out}_j = \sum_i \operatorname{softmax}_i(q_j \cdot k_i / \sqrt{c} + \log w_i) \, v_i
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from pygno.ops.backends.choice import chosen_backend
from pygno.ops.backends.tracing import is_transformed
from pygno.ops.dtypes import product_dtype
from pygno.ops.samples import log_weight

# The scores that the reference forms at a time.
_BLOCK_SCORES = 2**24


def softmax_attention(
    query: Tensor, key: Tensor, value: Tensor, share: Tensor, half: torch.dtype | None = None
) -> Tensor:
    """Attention within each sample of a stack, as :meth:`Samples.map` passes them.

    ``half`` is what :func:`flash_dtype` gave outside of that call, which turns autocast off.
    """
    # Given a scale, torch rounds a score differently in its two passes, and for a large one the
    # exponential of that difference overflows.
    shape, query = query.shape, query / math.sqrt(query.shape[-1])
    query, key, value = (
        x.reshape(math.prod(shape[:-3]), *x.shape[-3:]) for x in (query, key, value)
    )
    operands = query, key, value, log_weight(share, query.dtype)
    if not _is_fused(query):
        return _reference(*operands).reshape(shape)
    out = _fused(*operands, half)
    if out.requires_grad and not torch.compiler.is_compiling():
        out = _HigherDerivatives.apply(out, *operands)
    return out.reshape(shape)


def flash_dtype(x: Tensor) -> torch.dtype | None:
    """The half precision in which a GPU is to attend to these values, if torch would use one."""
    dtype = product_dtype(x)
    return dtype if x.is_cuda and dtype in (torch.float16, torch.bfloat16) else None


def _is_fused(query: Tensor) -> bool:
    has_kernel = query.is_cpu or (query.is_cuda and query.dtype == torch.float32)
    is_chosen = chosen_backend() != "reference"
    return is_chosen and has_kernel and query.numel() > 0 and not is_transformed()


def _fused(
    query: Tensor, key: Tensor, value: Tensor, log_weight: Tensor, half: torch.dtype | None
) -> Tensor:
    channels, dtype = query.shape[-1], query.dtype
    if query.is_cpu and not half and not log_weight.requires_grad:
        # With another stride along the channels, torch would store all scores.
        query, key, value = (x if x.stride(-1) == 1 else _packed(x) for x in (query, key, value))
        mask = log_weight.mT.unsqueeze(0)
        return scaled_dot_product_attention(query, key, value, mask, scale=1.0)
    # Flash attention takes no mask, and a mask's gradient would have a row for each query. So the
    # log weight is one more channel of the key. In half precision a second holds its rounding.
    if half:
        log_weight = log_weight.clamp(min=torch.finfo(half).min / 4)
        rounded = log_weight.to(half).to(dtype)
        log_weight = torch.cat([rounded, (log_weight - rounded).detach()], dim=-1)
    extra = log_weight.shape[-1]
    query = pad(query, (0, extra), value=1.0)
    key = torch.cat([key, log_weight.expand(*key.shape[:-1], extra)], dim=-1)
    # The kernels want one width for all three, and on a GPU an aligned one.
    width = channels + extra if query.is_cpu else 8 * math.ceil((channels + extra) / 8)
    query, key, value = (
        _packed(pad(x.to(half or dtype), (0, width - x.shape[-1]))) for x in (query, key, value)
    )
    return scaled_dot_product_attention(query, key, value, scale=1.0)[..., :channels].to(dtype)


def _packed(x: Tensor) -> Tensor:
    """Unlike ``contiguous``, this also resets the stride of a dimension of size one."""
    return x.contiguous().view(-1).view(x.shape)


def _reference(query: Tensor, key: Tensor, value: Tensor, log_weight: Tensor) -> Tensor:
    """Queries are taken a block at a time, and the backward pass computes each block again."""

    def attend(query: Tensor) -> Tensor:
        return (query @ key.mT + log_weight.mT).softmax(-1) @ value

    blocks = query.split(max(1, _BLOCK_SCORES // max(1, math.prod(key.shape[:-1]))), dim=-2)
    attend_block: Callable[[Tensor], Tensor] = attend
    if len(blocks) > 1 and torch.is_grad_enabled() and not is_transformed():
        attend_block = partial(checkpoint, attend, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([attend_block(block) for block in blocks], dim=-2)


class _HigherDerivatives(torch.autograd.Function):
    """Passes the fused output on. A gradient that needs derivatives comes from the reference."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, *operands: Tensor) -> Tensor:
        ctx.save_for_backward(*operands)
        return out.view_as(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled() and not is_transformed():
            return grad, *itertools.repeat(None, 4)
        with torch.autocast(grad.device.type, enabled=False):
            return None, *torch.func.vjp(_reference, *ctx.saved_tensors)[1](grad)
