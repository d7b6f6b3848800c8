"""pygno beside its peers and the machine's limits. docs/benchmarks.md describes the workloads."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import workloads
from limits import Work, machine_limits
from measure import describe_machine, extra_bytes, median_seconds
from workloads import Workload, airfoil, cloud, integral, local_attention, small_meshes, torus

import pygno
from pygno.ops.backends.native import instruction_set

HEADER = """\
| workload | M edges | seconds | MB | GFLOP | GB moved | share of the limit \
| peer | its seconds | its MB | times faster |
|---|--:|--:|--:|--:|--:|--:|---|--:|--:|--:|"""


class Row(NamedTuple):
    set_up: Callable[..., Workload]
    geometry: tuple[int, int] | workloads.Geometry  # for a cloud, its points on a CPU and a GPU
    shows_all_peers: bool = False
    holds_to_avx2: bool = False


CLOUD = 20_000, 200_000
ROWS = {
    "diagonal": Row(integral, CLOUD),
    "full": Row(partial(integral, kernel="full"), (4_000, 40_000)),
    "shared": Row(partial(integral, functions=(8,)), (20_000, 50_000)),
    "local attention": Row(local_attention, CLOUD),
    "search": Row(workloads.search, (200_000, 1_000_000), shows_all_peers=True),
    "GINO step": Row(workloads.gino_step, CLOUD, shows_all_peers=True),
    "airfoil": Row(integral, airfoil),
    "airfoil, attention": Row(local_attention, airfoil),
    "surface": Row(integral, torus),
    "64 meshes": Row(integral, small_meshes),
    "64 meshes, attention": Row(local_attention, small_meshes),
    "odd widths": Row(partial(integral, widths=(37, 23, 19)), CLOUD),
    "odd widths, attention": Row(partial(local_attention, channels=44), CLOUD),
    "inference": Row(partial(integral, train=False), CLOUD),
    "AVX2 alone": Row(integral, CLOUD, holds_to_avx2=True),
}


def report(name: str, device: str, repeats: int, limits: Work) -> None:
    """A line for the fastest peer, or for each, as on a GPU."""
    torch.manual_seed(0)
    torch.compiler.reset()
    set_up, geometry, shows_all_peers, _ = ROWS[name]
    if not callable(geometry):
        geometry = partial(cloud, geometry[device == "cuda"])
    contenders, edges, work = set_up(geometry, device)
    if not shows_all_peers and device == "cpu":
        trial = median_seconds({k: v for k, v in contenders.items() if k != "pygno"}, 1, device)
        contenders = {k: contenders[k] for k in ("pygno", min(trial, key=trial.__getitem__))}
    seconds = median_seconds(contenders, repeats, device)
    ours = seconds.pop("pygno")

    def cells(name: str, seconds: float) -> str:
        return f"{seconds:.3g} | {extra_bytes(contenders[name], device) / 1e6:,.0f}"

    shares = {"FMA": work.operations / limits.operations, "bandwidth": work.bytes / limits.bytes}
    limit = max(shares, key=shares.__getitem__)
    left = (
        f"{name} | {edges / 1e6:.3g} | {cells('pygno', ours)} | {work.operations / 1e9:.3g} "
        f"| {work.bytes / 1e9:.2g} | {100 * shares[limit] / ours:.0f} % of {limit}"
    )
    for peer in sorted(seconds, key=seconds.__getitem__):
        print(f"| {left} | {peer} | {cells(peer, seconds[peer])} | {seconds[peer] / ours:.1f} |")
        left = " | " * 6
    if not seconds:
        print(f"| {left} | none is installed | | | |")
    sys.stdout.flush()


def run_on_avx2(options: list[str]) -> None:
    """Run this script again with pygno, its peers and the FMA peak held to AVX2.

    It gets a cache of its own, or torch.compile would reuse its code for AVX-512 and go wrong.
    """
    with tempfile.TemporaryDirectory() as cache:
        lowered = {
            "ATEN_CPU_CAPABILITY": "avx2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "TORCHINDUCTOR_CACHE_DIR": cache,
        }
        subprocess.run([sys.executable, __file__, *options], env=os.environ | lowered, check=True)


def search_growth(device: str) -> None:
    """The reference's search, which a GPU without nvcc has, on ten times the points each time."""
    print("", "| points | seconds | ratio |", "|--:|--:|--:|", sep="\n")
    last = math.nan
    for points in (2_000, 20_000, 200_000):
        data, radius = cloud(points)
        search = partial(pygno.radius_graph, data.pos.to(device), radius)
        with pygno.use_backend("reference"):
            seconds = median_seconds({"": search}, 3, device)[""]
        print(f"| {points:,} | {seconds:.3g} | {seconds / last:.1f} |".replace("nan", ""))
        last = seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--precision", choices=["float32", "tf32", "bfloat16"], default="float32", help="of all"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--avx2", action="store_true", help="hold every workload to AVX2")
    parser.add_argument("--no-header", action="store_true")
    arguments = parser.parse_args()
    device, repeats = arguments.device, arguments.repeats
    in_use = instruction_set() if device == "cpu" else device
    if arguments.avx2 and in_use == "avx512":
        run_on_avx2(sys.argv[1:])
        return
    if arguments.avx2 and in_use != "avx2":
        parser.error(f"--avx2 needs a CPU with AVX2, but this run would use {in_use}.")
    torch.set_float32_matmul_precision("high" if arguments.precision == "tf32" else "highest")
    autocast = torch.autocast(device, torch.bfloat16, arguments.precision == "bfloat16", False)
    with autocast:
        limits = machine_limits(device)
    if not arguments.no_header:
        peaks = f"{limits.operations / 1e9:,.0f} GFLOP/s and {limits.bytes / 1e9:,.0f} GB/s"
        print(
            f"{describe_machine(device)}, {arguments.precision}: {peaks}",
            HEADER,
            sep="\n\n",
            flush=True,
        )
    for name in arguments.only:
        if in_use == "avx2" or not ROWS[name].holds_to_avx2:
            with autocast:
                report(name, device, repeats, limits)
        elif in_use == "avx512":
            run_on_avx2(["--only", name, "--repeats", str(repeats), "--no-header"])
    if "search" in arguments.only:
        search_growth(device)


if __name__ == "__main__":
    main()
