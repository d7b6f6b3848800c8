"""Which implementation an op runs on."""

import functools
import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pygno.ops import native

BACKENDS = ("native", "reference", "extensions")


def unavailable(name: str) -> str | None:
    """Why a back end cannot be used here and what to do about it, or None if it can."""
    try:
        if name == "native":
            native.load(native.instruction_set())
        elif name == "extensions":
            importlib.import_module("torch_cluster")
            importlib.import_module("torch_scatter")
    except Exception as error:  # A build for another torch may raise anything.
        remedy = {
            "native": "Install pygno with pip, and start Python outside its source folder.",
            "extensions": "Build them against this torch with "
            "`pip install --no-build-isolation --no-cache-dir torch-cluster torch-scatter`.",
        }
        what = "the compiled core" if name == "native" else "torch-cluster or torch-scatter"
        return f"{what} did not load ({type(error).__name__}: {error}). {remedy[name]}"
    return None


def _checked(name: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"unknown back end {name!r}. Choose one of {', '.join(BACKENDS)}.")
    if reason := unavailable(name):
        raise ValueError(f"the {name} back end is unavailable: {reason}")
    return name


_backend = "native"
if _asked := os.environ.get("PYGNO_BACKEND"):
    _backend = _checked(_asked)
elif _reason := unavailable("native"):
    _backend = "reference"
    warnings.warn(f"pygno uses its slow reference back end, because {_reason}", stacklevel=1)

# The default, and then the open blocks. Those of several threads may end in any order.
_choices: dict[object, str] = {None: _backend}


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the ops in a ``with`` block on another back end, in every thread of the process.

    Args:
        name: ``"native"``, the compiled core and the default; ``"reference"``, plain torch; or
            ``"extensions"``, the reference with torch-cluster's search and torch-scatter's
            reductions.
    """
    global _backend
    block = object()
    _backend = _choices[block] = _checked(name)
    try:
        yield
    finally:
        del _choices[block]
        _backend = list(_choices.values())[-1]


def backend_for(tensor: Tensor) -> str:
    """The back end that serves the tensor's device."""
    if _backend != "native" or tensor.is_cpu:
        return _backend
    return "native" if tensor.is_cuda and _cuda_is_ready(tensor.device.index) else "reference"


@functools.cache
def cuda_unavailable(index: int) -> str | None:
    """Why the native kernels cannot run on a GPU and what to do about it, or None if they can."""
    try:
        core = native.load("cuda")
    except ImportError:
        return (
            "pygno was built without CUDA. Put nvcc 12 or later on PATH, and reinstall pygno "
            "with `PYGNO_CUDA=ON pip install --force-reinstall --no-deps --no-cache-dir .`"
        )
    try:
        with torch.cuda.device(index):
            core.check_device(index)
    except RuntimeError as error:
        return (
            f"pygno's kernels do not load on cuda:{index} ({error}). They need compute "
            "capability 8.0 or later, and a driver as new as the nvcc that built them."
        )
    return None


_warned: set[str] = set()


@torch.compiler.assume_constant_result
def _cuda_is_ready(index: int) -> bool:
    reason = cuda_unavailable(index)
    if reason and reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"CUDA tensors take the slow reference path: {reason}", stacklevel=1)
    return reason is None


def is_transformed() -> bool:
    """Whether ``torch.func`` or forward-mode differentiation is at work.

    Both can silently give zeros through a custom op, so they must get the reference.
    """
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def accumulation_dtype(tensor: Tensor) -> torch.dtype:
    """Half precision is summed in float32."""
    return torch.float32 if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.dtype


def floating_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of the tensor divided by a number."""
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    return tensor.dtype if is_inexact else torch.get_default_dtype()
