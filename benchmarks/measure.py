"""Times contenders side by side, and finds the memory that each needs beyond its inputs."""

import ctypes
import gc
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from pygno.ops.backends.native import instruction_set

Contenders = dict[str, Callable[[], object]]


def describe_machine(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{processor[1] if processor else platform.machine()}, {torch.get_num_threads()} threads, "
        f"{instruction_set()}, torch {torch.__version__}"
    )


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def extra_bytes(run: Callable[[], object], device: str = "cpu") -> int:
    """The rise in peak memory during one call: the process's (Linux only), or torch's on a GPU."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # Or freed memory would be reused without showing.
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_bytes("VmRSS")
    run()
    return _resident_bytes("VmHWM") - before


def median_seconds(contenders: Contenders, repeats: int, device: str = "cpu") -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    synchronize = torch.get_device_module(device).synchronize
    for _ in range(repeats):  # In turns, so that a slow spell of the machine falls on all.
        for name, run in contenders.items():
            synchronize()
            start = time.perf_counter()
            run()
            synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def compare(workload: str, contenders: Contenders, repeats: int, device: str = "cpu") -> None:
    """Print a table row for each contender. The first is the one that ratios refer to."""
    times = median_seconds(contenders, repeats, device)
    ours = next(iter(times.values()))
    for name, run in contenders.items():
        seconds, megabytes = times[name], extra_bytes(run, device) / 1e6
        print(
            f"| {workload} | {name} | {seconds:.3g} | {seconds / ours:.1f} | {megabytes:,.0f} |",
            flush=True,
        )


HEADER = """\
| workload | implementation | seconds | times pygno's | extra MB |
|---|---|--:|--:|--:|"""
