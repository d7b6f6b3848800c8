"""Loads the compiled core and calls it. ``csrc/kernels.h`` describes its functions."""

import ctypes
import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

# For rows that several warps or blocks share. With less, fewer of them work on wide rows.
SCRATCH_BYTES = 2**23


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
    """Import one build of the core, and give one for the CPU torch's thread pool."""
    core = importlib.import_module(f"pygno.ops._{name}")
    if hasattr(core, "use_torch_threads"):
        # A symbol looked up in torch's extension module is found in the libraries that it links.
        library = ctypes.CDLL(torch._C.__file__)
        functions = library.torch_parallel_for, library.torch_get_num_threads
        core.use_torch_threads(*(ctypes.cast(f, ctypes.c_void_p).value for f in functions))
    return core


@functools.cache
def unavailable(device: torch.device) -> str | None:
    """Why the core cannot run on a device and what to do about it, or None if it can."""
    if device.type not in ("cpu", "cuda"):
        return f"the compiled core has no kernels for {device.type}."
    try:
        core = _core(device)
        if device.type == "cuda":
            with torch.cuda.device(device):
                core.check_device(device.index)
    except Exception as error:  # Another torch may lack a symbol that `load` looks up.
        if device.type == "cpu":
            return (
                f"the compiled core did not load ({error}). Install pygno from a wheel or with GCC "
                "or Clang at hand, and start Python outside its source folder."
            )
        if isinstance(error, ImportError):
            return "pygno was built without nvcc."
        return (
            f"pygno's CUDA kernels do not load on {device} ({error}). They need compute "
            "capability 8.0 or later, and a driver as new as the nvcc that built them."
        )
    return None


def _core(device: torch.device) -> ModuleType:
    return load("cuda" if device.type == "cuda" else _instruction_set)


def runs_gpu_kernels(device: torch.device) -> bool:
    """Whether the device is a GPU, or a CPU on which tests emulate one."""
    return device.type != "cpu" or _instruction_set == "emulated"


def tile_edges(
    device: torch.device, dtype: torch.dtype, widths: Sequence[int], channels: int, kind: int
) -> int:
    """How many edges of this integral the GPU's shared memory has room for."""
    edges = getattr(_core(device), f"tile_edges_{str(dtype).removeprefix('torch.')}")
    return edges(device.index or 0, widths, channels, kind)


def call(function: str, device: torch.device, *args: Any) -> None:
    """Run a function of the core on contiguous tensors of one device, or on tuples of them."""
    core, is_cuda = _core(device), device.type == "cuda"
    if not runs_gpu_kernels(device):
        getattr(core, function)(*_detached(args, device))
        return
    with torch.cuda.device(device if is_cuda else -1):
        # Torch reuses freed memory only on the stream that took it, so this outlasts the kernels.
        scratch = torch.empty(SCRATCH_BYTES, dtype=torch.uint8, device=device)
        stream = torch.cuda.current_stream(device).cuda_stream if is_cuda else 0
        core.use_stream(device.index or 0, stream, scratch.data_ptr(), SCRATCH_BYTES)
        getattr(core, function)(*_detached(args, device))


def _detached(value: Any, device: torch.device) -> Any:
    if isinstance(value, tuple):
        return tuple(_detached(item, device) for item in value)
    if isinstance(value, Tensor) and value.device != device:
        raise ValueError(f"tensors on {device} and on {value.device} met. Move them to one device.")
    return value.detach() if isinstance(value, Tensor) else value
