"""Which implementation an op runs on."""

import importlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from pygno.ops.backends import native

BACKENDS = ("native", "reference", "extensions")


def unavailable(name: str) -> str | None:
    """Why a back end cannot be used here and what to do about it, or None if it can."""
    if name != "extensions":
        return native.unavailable(torch.device("cpu")) if name == "native" else None
    try:
        importlib.import_module("torch_cluster")
        importlib.import_module("torch_scatter")
    except Exception as error:  # A build for another torch may raise anything.
        return (
            f"torch-cluster or torch-scatter did not load ({type(error).__name__}: {error}). Build "
            "them against this torch with "
            "`pip install --no-build-isolation --no-cache-dir torch-cluster torch-scatter`."
        )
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
    _message = f"pygno uses its slow reference back end, because {_reason}"
    warnings.warn(_message, stacklevel=1)

# The default, and then the open blocks. Those of several threads may end in any order.
_choices: dict[object, str] = {None: _backend}


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the ops in a ``with`` block on another back end, in every thread of the process.

    Args:
        name: ``"native"``, pygno's own kernels and the default; ``"reference"``, plain torch; or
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


def chosen_backend() -> str:
    return _backend


def backend_for(tensor: Tensor) -> str:
    """The chosen back end; or the reference, if the compiled core does not serve the device."""
    return _backend if _backend != "native" or _has_core(tensor.device) else "reference"


@torch.compiler.assume_constant_result
def _has_core(device: torch.device) -> bool:
    return native.unavailable(device) is None
