"""The cost of a training step against the size of the meshes, from a study's files."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measure import describe_machine

import pygno
from pygno.datasets import Airfoils
from pygno.training import runs

CASES, WALL_NODES = 30, (84, 732)  # meshes of about 4,000 and 300,000 nodes
INPUTS = {"a parameter": "aoa", "a field": "velocity"}


def measure(study: Path, inputs: str, seconds: float) -> tuple[float, float, float]:
    """The steps in a second, the seconds outside training, and the peak GB of the process."""
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        targets = ["pressure", "wall/pressure", "CL"]
        pygno.training.train(study, run, inputs=inputs, targets=targets, max_seconds=seconds)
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
    print("| input | nodes | steps a second | seconds before and after | peak GB |")
    print("|---|--:|--:|--:|--:|")
    for wall_nodes in WALL_NODES:
        with tempfile.TemporaryDirectory() as study:
            nodes = alone(write, Path(study, "cases"), wall_nodes)
            for kind, inputs in INPUTS.items():
                rate, outside, peak = alone(measure, Path(study, "cases"), inputs, seconds)
                row = f"| {kind} | {nodes:,} | {rate:.3g} | {outside:.0f} | {peak:.1f} |"
                print(row, flush=True)


if __name__ == "__main__":
    main()
