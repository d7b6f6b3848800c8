"""Compiles the Triton kernels for NVIDIA GPUs without one, and checks their machine code.

It fails if a kernel spills registers, needs more shared memory than the GPU has, or multiplies
matrices without tensor-core instructions.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from pygno.nn import GNOConv, LocalAttention
from pygno.ops.backends import self_check, tensor_cores

SHARED_KB = {80: 163, 89: 99, 90: 227}
LAYERS = {
    "diagonal": lambda: GNOConv(32, 32, 3, 0.5),
    "full": lambda: GNOConv(32, 32, 3, 0.5, kernel="full", mollifier="bump"),
    "scalar": lambda: GNOConv(
        70, 70, 2, 0.4, hidden=(16,), kernel="scalar", mollifier="cosine", period=1
    ),
    "terms": lambda: GNOConv(
        19, 19, 3, 0.5, hidden=(37, 23), kernel_inputs=["source_x", "query_pos"], mollifier="octic"
    ),
    "nonlinear": lambda: GNOConv(32, 32, 3, 0.5, kernel="full", kernel_inputs=["source_x"]),
    "both terms": lambda: GNOConv(32, 32, 3, 0.5, kernel_inputs=["source_pos", "query_pos"]),
    "attention": lambda: LocalAttention(64, 4, 3, 0.5),
    "wide attention": lambda: LocalAttention(64, 2, 2, 0.5, mollifier=lambda t: 1 - t),
}
Launch = tuple[Any, tuple[Any, ...], dict[str, Any]]


def launches(name: str, precision: str) -> list[Launch]:
    """Those of a layer's forward and backward pass. They are recorded, and not run."""
    found: list[Launch] = []
    layer = LAYERS[name]()
    with (
        patch.object(tensor_cores, "launch", lambda k, _, *a, **o: found.append((k, a, o))),
        patch.object(tensor_cores, "precision_for", lambda _: precision),
        patch.object(self_check, "passes", lambda *_, **__: True),
        patch("pygno.ops.backends.native.runs_gpu_kernels", lambda _: True),
        patch("pygno.ops.backends.native.unavailable", lambda _: "it is not wanted"),
    ):
        x = torch.randn(50, layer.in_channels, requires_grad=True)
        layer(x, torch.rand(50, layer.dim), torch.ones(50)).sum().backward()
    return [found[0], found[1], found[-1]]


def compiled(launch: Launch, architecture: int) -> Any:
    """Specialised as Triton would for this very call."""
    (kernel, args, options), target = launch, GPUTarget("cuda", architecture, 32)
    backend = make_backend(target)
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(
        *args, **options
    )
    settings, *source = kernel._pack_args(backend, options, *bound)
    return triton.compile(ASTSource(kernel, *source), target, settings.__dict__)


def inspect(cubin: bytes, flag: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        tools = triton.knobs.nvidia
        command = [tools.nvdisasm.path, "-c"] if flag == "code" else [tools.cuobjdump.path, flag]
        return subprocess.check_output([*command, file.name], text=True)


def rows(name: str, precision: str, architecture: int) -> Iterator[tuple[str, bool]]:
    for step, launch in zip(
        ("geometry", "forward", "backward"), launches(name, precision), strict=True
    ):
        binary = compiled(launch, architecture)
        usage = dict(re.findall(r"(REG|STACK):(\d+)", inspect(binary.asm["cubin"], "-res-usage")))
        products = len(re.findall(r"\bHG?MMA\b", inspect(binary.asm["cubin"], "code")))
        shared = binary.metadata.shared / 1024
        is_good = usage["STACK"] == "0" and shared <= SHARED_KB[architecture]
        cells = (
            f"{name}, {step}",
            precision,
            architecture,
            usage["REG"],
            usage["STACK"],
            f"{shared:.0f}",
        )
        yield (
            " | ".join(map(str, [*cells, products])),
            is_good and (products > 0 or step == "geometry"),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    precisions = [p for p in tensor_cores.TOLERANCES if p != tensor_cores.EXACT]
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--precisions", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--sm", nargs="+", type=int, choices=SHARED_KB, default=list(SHARED_KB))
    arguments, faults = parser.parse_args(), 0
    print(
        "kernel | precision | sm | registers | spilled bytes | shared KB | tensor-core instructions"
    )
    for name in arguments.layers:
        for precision in arguments.precisions:
            for architecture in arguments.sm:
                for row, is_good in rows(name, precision, architecture):
                    print(row, "" if is_good else "FAILED", flush=True)
                    faults += not is_good
    sys.exit(f"{faults} kernel(s) failed" if faults else 0)


if __name__ == "__main__":
    main()
