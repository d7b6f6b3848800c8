"""The dtypes of sums, products and quotients."""

import torch
from torch import Tensor


def accumulation_dtype(tensor: Tensor) -> torch.dtype:
    """Half precision is summed in float32."""
    return torch.float32 if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.dtype


def floating_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of the tensor divided by a number."""
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    return tensor.dtype if is_inexact else torch.get_default_dtype()


def product_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which torch would multiply the tensor by a matrix, with autocast if it is on."""
    kind = tensor.device.type
    is_cast = torch.is_autocast_enabled(kind) and tensor.dtype != torch.float64
    return torch.get_autocast_dtype(kind) if is_cast else tensor.dtype
