"""The device that a command runs on, and runs that repeat there."""

import contextlib
import os
from collections.abc import Iterator

import torch

KINDS = ("cpu", "cuda")  # Geometry is float64, which Apple's GPUs lack.


def device_of(name: str | torch.device | None) -> torch.device:
    """By default the GPU, if torch sees one."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(name).partition(":")
    if kind not in KINDS or (number and not number.isdecimal()):
        raise ValueError(
            f"device must be auto, cpu, cuda, or one GPU such as cuda:1, not {name!r}."
        )
    if kind == "cuda" and int(number or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"there is no device {name}: torch {torch.__version__} sees {count} GPU(s). Choose "
            "another, or check the driver and that torch was built for CUDA."
        )
    return torch.device(name)


@contextlib.contextmanager
def repeating(is_wanted: bool) -> Iterator[None]:
    """Torch's deterministic algorithms, which pygno's kernels follow too."""
    if not is_wanted:
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=only_warned)
