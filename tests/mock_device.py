"""A device other than the CPU, for a machine that has none.

Its tensors are computed on the CPU. Like a GPU's, they cannot be mixed with the CPU's or given to
NumPy, and every operation for which the host would wait is recorded. Importing this registers the
device for the whole process, so its tests run in one of their own.
"""

import traceback

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten


class _Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, *_):
        return torch.get_rng_state()

    def set_rng_state(self, *_):
        pass


_setup_privateuseone_for_python_backend("mock", _Module())
torch._C._set_only_lift_cpu_tensors(True)
torch.__future__.set_swap_module_params_on_conversion(True)
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device("mock", 0)

waits = []
"""The operation, and the line of pygno that asked for it."""

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Mock(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        torch._C._set_conj(self, values.is_conj())
        torch._C._set_neg(self, values.is_neg())
        self.held = values
        return self

    def tolist(self):
        return self.detach().cpu().tolist()

    def __repr__(self):
        return f"Mock({self.held})"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class OnDevice(TorchDispatchMode):
    """Tensors can be made on the device inside this block."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _run(func, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    was_there = any(isinstance(x, Mock) for x in tensors)
    goes_there = kwargs["device"].type == "mock" if kwargs.get("device") else was_there
    if not was_there and not goes_there:
        return func(*args, **kwargs)
    if _waits(func, args, kwargs, tensors, was_there, goes_there):
        lines = (f"{f.f_code.co_filename}:{line}" for f, line in traceback.walk_stack(None))
        waits.append((str(func), next((line for line in lines if "/pygno/" in line), None)))
    held = tree_map(lambda x: x.held if isinstance(x, Mock) else x, (args, kwargs))
    out = func(*held[0], **held[1] | ({"device": "cpu"} if kwargs.get("device") else {}))
    if not goes_there or (func is aten.copy_.default and not isinstance(args[0], Mock)):
        return out
    out = tree_map(lambda x: Mock(x) if isinstance(x, torch.Tensor) else x, out)
    return out if out is None else return_and_correct_aliasing(func, args, kwargs, out)


def _waits(func, args, kwargs, tensors, was_there, goes_there):
    if func is aten._to_copy.default:
        return was_there != goes_there and not (goes_there and kwargs.get("non_blocking"))
    on_host = was_there and any(not isinstance(x, Mock) and x.dim() > 0 for x in tensors)
    if func.overloadpacket in _INDEXING and isinstance(args[0], Mock):
        if not all(isinstance(x, Mock) or x.dim() == 0 for x in args[2:3]):
            raise RuntimeError(f"{func} got its values from the CPU")
        return on_host or any(x is not None and x.dtype == torch.bool for x in args[1])
    if on_host and func is not aten.copy_.default and not func.name().endswith("_like"):
        raise RuntimeError(f"{func} got tensors on the CPU and on the device")
    is_sized = kwargs.get("output_size") is not None
    reads = _READING | {torch.Tag.cudagraph_unsafe}
    return on_host or (not is_sized and bool(reads & {*func.tags}))


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def for_lightning():
    return {"accelerator": _Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)}
