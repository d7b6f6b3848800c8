"""Whether something follows the computation, so that Python must not look at values."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether ``torch.func`` or forward-mode differentiation is at work.

    Both can silently give zeros through a custom op, so they must get the reference.
    """
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_tracing() -> bool:
    """Whether a compiler or a transform is at work."""
    return torch.compiler.is_compiling() or is_transformed()


def is_eager(x: Tensor) -> bool:
    """Whether the tensor's values can be read: there is no trace, and no capture of its device."""
    return not is_tracing() and not (x.is_cuda and torch.cuda.is_current_stream_capturing())
