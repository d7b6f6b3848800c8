"""When the Triton kernels serve a device, in which precision, and how they are launched."""

import functools
import importlib.util
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends.choice import chosen_backend
from pygno.ops.dtypes import product_dtype

EXACT = "exact"  # the precision of the compiled core, which uses no tensor cores

# Relative to the largest result, what the self-check allows each way of multiplying.
TOLERANCES = {EXACT: 1e-4, "tf32x3": 1e-4, "tf32": 2e-2, "float16": 2e-2, "bfloat16": 1e-1}


def precision_for(x: Tensor) -> str | None:
    """How tensor cores are to multiply these values; None if they are not to be used.

    Half-precision values and autocast get half precision. Float32 follows torch's setting for
    matrix products, and by default gets three TF32 products, which are as accurate as float32.
    """
    if x.dtype == torch.float64 or chosen_backend() != "native" or not _serves(x.device):
        return None
    if (dtype := product_dtype(x)) != torch.float32:
        return "float16" if dtype == torch.float16 else "bfloat16"
    return "tf32" if allows_tf32() else "tf32x3"


@torch.compiler.assume_constant_result
def allows_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


@torch.compiler.assume_constant_result
def _serves(device: torch.device) -> bool:
    return unavailable(device) is None


@functools.cache
def unavailable(device: torch.device) -> str | None:
    """Why the Triton kernels cannot run on a device, or None if they can."""
    if device.type != "cuda" or torch.version.cuda is None:
        return "they need an NVIDIA GPU"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "they need compute capability 8.0 or later"
    return None if importlib.util.find_spec("triton") else "Triton is not installed"


def multiprocessors(device: torch.device) -> int:
    """One for the CPU, where tests interpret or emulate the GPU's kernels."""
    is_gpu = device.type == "cuda"
    return torch.cuda.get_device_properties(device).multi_processor_count if is_gpu else 1


def padded(width: int) -> int:
    """The next width that Triton can multiply."""
    return max(16, 1 << (width - 1).bit_length())


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """On the device of the first argument, and on torch's current stream there."""
    with torch.cuda.device(args[0].device if args[0].is_cuda else -1):
        kernel[grid](*args, **options)
