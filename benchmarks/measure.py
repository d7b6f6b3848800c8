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

from pygno.ops.native import instruction_set

Contenders = dict[str, Callable[[], object]]


def describe_machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{processor[1] if processor else platform.machine()}, {torch.get_num_threads()} threads, "
        f"{instruction_set()}, torch {torch.__version__}"
    )


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def extra_bytes(run: Callable[[], object]) -> int:
    """The rise in the process's peak resident memory during one call. Linux only."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or freed memory would be reused without showing.
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_bytes("VmRSS")
    run()
    return _resident_bytes("VmHWM") - before


def compare(workload: str, contenders: Contenders, repeats: int) -> None:
    """Print a table row for each contender. The first is the one that ratios refer to."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):  # In turns, so that a slow spell of the machine falls on all.
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    ours = statistics.median(next(iter(times.values())))
    for name, run in contenders.items():
        seconds, megabytes = statistics.median(times[name]), extra_bytes(run) / 1e6
        print(
            f"| {workload} | {name} | {seconds:.3f} | {seconds / ours:.1f} | {megabytes:,.0f} |",
            flush=True,
        )


HEADER = """\
| workload | implementation | seconds | times pygno's | extra MB |
|---|---|--:|--:|--:|"""
