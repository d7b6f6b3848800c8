"""Loads the compiled core and calls it. ``csrc/kernels.h`` describes its functions."""

import ctypes
import functools
import importlib
from types import ModuleType
from typing import Any

import torch
from torch import Tensor


def instruction_sets() -> list[str]:
    """The builds of the core that this processor can run, fastest first."""
    capability = torch.backends.cpu.get_cpu_capability()
    return [*{"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}.get(capability, []), "baseline"]


_instruction_set = instruction_sets()[0]


def instruction_set() -> str:
    """The build in use. Like torch's own kernels, it follows ``ATEN_CPU_CAPABILITY``."""
    return _instruction_set


@functools.cache
def load(name: str) -> ModuleType:
    """Import one build of the core, and give it torch's thread pool."""
    core = importlib.import_module(f"pygno.ops._{name}")
    # A symbol looked up in torch's extension module is found in the libraries that it links.
    library = ctypes.CDLL(torch._C.__file__)
    functions = library.torch_parallel_for, library.torch_get_num_threads
    core.use_torch_threads(*(ctypes.cast(f, ctypes.c_void_p).value for f in functions))
    return core


def call(function: str, *args: Any) -> None:
    """Run a function of the core on contiguous tensors, or on tuples of them."""
    getattr(load(_instruction_set), function)(*_detached(args))


def _detached(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_detached, value))
    return value.detach() if isinstance(value, Tensor) else value
