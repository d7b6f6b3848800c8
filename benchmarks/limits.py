"""What the machine can do, and the least that each workload must."""

import ctypes
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from pygno.nn import GNOConv, LocalAttention
from pygno.ops.backends.native import instruction_set

FLAGS = {"avx512": ["-mavx512f", "-mfma"], "avx2": ["-mavx2", "-mfma"], "baseline": []}


class Work(NamedTuple):
    """Float32 operations, of which a multiply-add is two, and bytes to or from main memory."""

    operations: float
    bytes: float


def machine_limits(device: str) -> Work:
    """The best of some trials, for one second."""
    a, b, c = torch.ones(3, 2**26, device=device)

    def stream() -> float:
        torch.add(a, b, out=c)
        return 3 * c.nbytes

    def product() -> float:
        return 2 * 8192 * (a.view(8192, -1) @ b.view(8192, -1)).numel()

    multiply = product if device == "cuda" else _multiply_adds()
    return Work(_best_rate(multiply, device), _best_rate(stream, device))


def _multiply_adds() -> Callable[[], float]:
    source, threads = Path(__file__).with_name("fma_peak.cpp"), torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-ffp-contract=fast", "-shared", "-fPIC", *FLAGS[instruction_set()]]
        compiler = os.environ.get("CXX", "c++")
        subprocess.run([compiler, *flags, source, "-o", f"{folder}/peak.so"], check=True)
        function = ctypes.CDLL(f"{folder}/peak.so").multiply_add
    function.restype = ctypes.c_double

    def one_thread(_: int) -> float:
        out = ctypes.byref(ctypes.c_float())
        return function(ctypes.c_long(50_000_000), ctypes.c_float(0.5), out)

    def all_threads() -> float:
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(one_thread, range(threads)))

    return all_threads


def _best_rate(run: Callable[[], float], device: str) -> float:
    rates = []
    for _ in range(7):
        start, amount = time.perf_counter(), run()
        torch.get_device_module(device).synchronize()
        rates.append(amount / (time.perf_counter() - start))
    return max(rates)


def integral_work(layer: GNOConv, points: int, edges: int, functions: int, train: bool) -> Work:
    """The products alone: GELU and the geometry count as nothing."""
    channels, widths = (
        layer.in_channels,
        [layer.dim, *(x.out_features for x in layer.kernel.layers)],
    )
    layers = [(a + 1) * b for a, b in itertools.pairwise(widths)]
    contraction, per_point = functions * channels, 0
    if layer.kernel.kind == "full":
        contraction, per_point = contraction * (widths[-2] + 1), functions * layers.pop()
    per_edge = sum(layers) + contraction
    if train:  # The layers again, their gradients, and those of all inputs but the offset.
        recomputed = contraction * (layer.kernel.kind == "full")
        per_edge += 3 * sum(layers) - layers[0] + 2 * contraction + recomputed
        per_point *= 3
    values = 4 * points * functions * channels
    traffic = 16 * edges + 5 * values if train else 8 * edges + 2 * values
    return Work(2 * (edges * per_edge + points * per_point), traffic)


def attention_work(layer: LocalAttention, points: int, edges: int) -> Work:
    """Two products on each edge forward and five backward, and the four maps at each point."""
    channels, terms = layer.in_channels, layer.heads * (layer.dim + 1)
    maps = channels * (3 * channels + terms), (channels + terms) * channels
    products = edges * (7 * channels + 5 * terms) + points * (4 * maps[0] + 3 * maps[1])
    return Work(2 * products, 16 * edges + 4 * points * 7 * channels)


def search_work(points: int, edges: int) -> Work:
    """The 27 cells around a query hold 6.4 times its ball. Each edge is two 64-bit numbers."""
    return Work(8 * 6.4 * edges, 16 * edges + 12 * points)
