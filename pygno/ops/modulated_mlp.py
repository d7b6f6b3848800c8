"""A residual MLP of each point, which is scaled and shifted for each sample (FiLM)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear

from pygno.ops.backends import native
from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.gradients import add_parts, reference_gradients
from pygno.ops.backends.tracing import is_eager

_GRAIN = 256  # points that repay a thread for its own copy of the weights


class ModulatedMlp(NamedTuple):
    """For ``b`` samples of ``n`` points, and ``depth`` blocks of two layers and ``c`` channels."""

    x: Tensor  # [b, n, inputs]
    film: Tensor  # [b, depth, 2, c]: each block's scale and shift
    lift_weight: Tensor  # [c, inputs]
    lift_bias: Tensor  # [c]
    block_weight: Tensor  # [depth, 2, c, c]
    block_bias: Tensor  # [depth, 2, c]
    project_weight: Tensor  # [b, outputs, c]: each sample has a last layer of its own
    project_bias: Tensor  # [b, outputs]


def modulated_mlp(mlp: ModulatedMlp) -> Tensor:
    """The output, ``[b, n, outputs]``. On the CPU it is one kernel, which keeps no hidden value."""
    is_plain = is_eager(mlp.x) and not torch.is_autocast_enabled("cpu")
    is_native = is_plain and mlp.x.is_cpu and backend_for(mlp.x) == "native"
    has_kernel = is_native and not native.runs_gpu_kernels(mlp.x.device)
    if has_kernel and mlp.x.dtype in (torch.float32, torch.float64):
        return _Fused.apply(*(part.contiguous() for part in mlp))
    return _reference(mlp)


def _reference(mlp: ModulatedMlp, _backend: str = "reference") -> Tensor:
    hidden = linear(mlp.x, mlp.lift_weight, mlp.lift_bias)
    films = mlp.film[:, None].movedim((2, 3), (0, 1))
    for (scale, shift), weight, bias in zip(films, mlp.block_weight, mlp.block_bias, strict=True):
        modulated = torch.addcmul(shift, layer_norm(hidden, hidden.shape[-1:]), scale)
        hidden = hidden + linear(gelu(linear(modulated, weight[0], bias[0])), weight[1], bias[1])
    return torch.baddbmm(mlp.project_bias[:, None], hidden, mlp.project_weight.mT)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *operands: Tensor) -> Tensor:
        ctx.save_for_backward(*operands)
        mlp = ModulatedMlp(*operands)
        out = mlp.x.new_empty(*mlp.x.shape[:2], mlp.project_bias.shape[1])
        native.call("modulated_mlp", out.device, mlp, _parts(mlp), out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        mlp = ModulatedMlp(*ctx.saved_tensors)
        if torch.is_grad_enabled() or not is_eager(grad):
            return tuple(reference_gradients(_reference, mlp, grad, ctx.needs_input_grad))
        grad_x = torch.empty_like(mlp.x)
        sums = [part.new_zeros(_parts(mlp), *part.shape) for part in mlp[1:]]
        parts = tuple((grad_x, *own) for own in zip(*sums, strict=True))
        native.call("modulated_mlp_backward", grad.device, mlp, grad.contiguous(), parts)
        return grad_x, *add_parts(sums)


def _parts(mlp: ModulatedMlp) -> int:
    return max(1, min(torch.get_num_threads(), mlp.x.shape[:2].numel() // _GRAIN))
