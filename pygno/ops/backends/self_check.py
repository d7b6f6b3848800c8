"""Compares each GPU kernel with the reference before anything relies on it."""

import contextlib
import functools
import hashlib
import math
import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Trial = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]
"""``trial(device, *options)`` gives a kernel's results on a random problem, and the reference's."""

TOLERANCE = 1e-4  # relative to the largest entry of each result


@functools.cache
def passes(trial: Trial, device: torch.device, *options: Any, tolerance: float = TOLERANCE) -> bool:
    """Whether a kernel agrees with the reference. If not, this warns once.

    A pass is remembered on disk, for this model of GPU and this build.
    """
    kernel = f"{trial.__module__}{options}"
    key = hashlib.sha256(repr((kernel, tolerance, _build(device))).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    record = cache / "pygno" / "self-check-1" / key
    with contextlib.suppress(OSError):
        if record.exists():
            return True
    try:
        error = largest_error(trial, device, *options)
        fault = None if error <= tolerance else f"differs from the reference by {error:.1e}"
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # Triton's compiler and the driver have errors of their own.
        fault = f"failed ({type(failure).__name__}: {failure})"
    if fault:
        warnings.warn(
            f"pygno's kernel {kernel:.200} {fault} on {device}, so it is not used. The results "
            "stay right, and take longer. Please report this with the output of `pygno doctor`.",
            stacklevel=1,
        )
        return False
    with contextlib.suppress(OSError):  # With a read-only home, each process checks for itself.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()
    return True


def largest_error(trial: Trial, device: torch.device, *options: Any) -> float:
    """It is infinite if the results cannot be compared."""

    def compare() -> float:
        with torch.autograd.set_multithreading_enabled(False):
            return max(map(_difference, *trial(device, *options)))

    # A new thread is free of the caller's autocast, grad mode, transforms and hooks.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(compare).result()


def _difference(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape or not found.isfinite().all():
        return math.inf
    if not expected.is_floating_point():
        return 0.0 if found.equal(expected) else math.inf
    error = (found - expected).detach().abs().max() / expected.detach().abs().max()
    return float(error.nan_to_num(math.inf, math.inf))


@functools.cache
def _build(device: torch.device) -> list[object]:
    """All that a kernel's results depend on."""
    files = sorted(p for p in Path(__file__).parents[1].rglob("*") if p.suffix in (".py", ".so"))
    parts: list[object] = [torch.__version__, [(p, p.stat().st_mtime_ns) for p in files]]
    with contextlib.suppress(PackageNotFoundError):
        parts.append(version("triton"))
    return [*parts, torch.cuda.get_device_name(device) if device.type == "cuda" else device]
