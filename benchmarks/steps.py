"""The cost of a training step against the size of the meshes and the number of threads."""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from measure import describe_machine

import pygno
from pygno.datasets import Airfoils
from pygno.training import runs

CASES, WALL_NODES = 30, (84, 732)  # meshes of about 4,000 and 300,000 nodes
# With the widths of a run of 240 s.
INPUTS = {"a parameter": ("aoa", 128), "a field": ("velocity", 32)}


def measure(study: Path, kind: str, seconds: float, threads: int) -> tuple[float, float, float]:
    """The steps in a second, the seconds outside training, and the peak GB of the process."""
    torch.set_num_threads(threads)
    inputs, channels = INPUTS[kind]
    settings = {"inputs": inputs, "options": {"channels": channels}, "max_seconds": seconds}
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        pygno.training.train(study, run, targets=["pressure", "wall/pressure", "CL"], **settings)
        whole, progress = time.perf_counter() - start, runs.read_checkpoint(Path(run)).progress
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return progress.step / progress.seconds, whole - progress.seconds, peak


def write(study: Path, wall_nodes: int) -> int:
    cases = Airfoils(CASES, wall_nodes)
    cases.write(study)
    return sum(case.num_nodes for case in cases) // CASES


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, for its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of training, for each row")
    seconds = parser.parse_args().seconds
    print(describe_machine("cpu"), end="\n\n")
    print("| input | nodes | threads | steps a second | seconds before and after | peak GB |")
    print("|---|--:|--:|--:|--:|--:|")
    most = torch.get_num_threads()
    for wall_nodes, counts in zip(WALL_NODES, ([1, most], [most]), strict=True):
        with tempfile.TemporaryDirectory() as study:
            nodes = alone(write, Path(study, "cases"), wall_nodes)
            for kind, threads in itertools.product(INPUTS, counts):
                rate, outside, peak = alone(measure, Path(study, "cases"), kind, seconds, threads)
                row = (
                    f"| {kind} | {nodes:,} | {threads} | {rate:.3g} | {outside:.0f} | {peak:.1f} |"
                )
                print(row, flush=True)


if __name__ == "__main__":
    main()
