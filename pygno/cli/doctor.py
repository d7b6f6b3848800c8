"""``pygno doctor``: what is installed, and whether it computes the right thing."""

import math
import platform
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch_geometric

import pygno
from pygno.cli import console
from pygno.ops.attention import local
from pygno.ops.backends import native, tensor_cores
from pygno.ops.backends.choice import BACKENDS, unavailable
from pygno.ops.backends.self_check import TOLERANCE, Trial, largest_error
from pygno.ops.graph import reduce, search
from pygno.ops.integral import mlp
from pygno.ops.integral.operands import KINDS
from pygno.refinement.report import cell

_RESULTS = {True: "ok", False: "FAILED"}


def diagnose() -> dict[str, Any]:
    missing = {name: unavailable(name) for name in BACKENDS}
    gpus = [
        {
            "device": f"cuda:{k}",
            "name": torch.cuda.get_device_name(k),
            "reason": native.unavailable(torch.device("cuda", k)),
            "tensor_cores_reason": tensor_cores.unavailable(torch.device("cuda", k)),
        }
        for k in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    ]
    usable: list[tuple[str, Any]] = [
        (name, "cpu") for name in BACKENDS if name != "reference" and not missing[name]
    ]
    usable += [("native", gpu["device"]) for gpu in gpus]
    checks = [
        _check(backend, device, name, trial, options)
        for backend, device in usable
        for name, trial, options in _trials(torch.device(device), backend)
    ]
    problems = [f"The native back end is unavailable: {missing['native']}"] * bool(
        missing["native"]
    )
    if failed := [
        f"{c['check']} ({c['backend']}, {c['device']})" for c in checks if not c["passed"]
    ]:
        problems.append(f"These differ from the reference: {', '.join(failed)}.")
    return {
        "format": "pygno.doctor",
        "version": 1,
        "versions": {
            "pygno": pygno.__version__,
            "torch": torch.__version__,
            "torch-geometric": torch_geometric.__version__,
            "python": platform.python_version(),
        },
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
        "instruction_set": None if missing["native"] else native.instruction_set(),
        "backends": {name: {"available": not why, "reason": why} for name, why in missing.items()},
        "gpus": gpus,
        "checks": checks,
        "problems": problems,
    }


def _trials(device: torch.device, backend: str) -> Iterator[tuple[str, Trial, tuple[Any, ...]]]:
    """Each kernel that could run on the device: its name, its trial and the options."""
    rule, precisions = (3, False, "quartic", True), []
    if backend != "native" or not native.unavailable(device):
        yield "search", search.trial, (backend,)
        yield "reductions", reduce.trial, (torch.float32, backend)
        precisions += [tensor_cores.EXACT] * (backend == "native")
    precisions += ["tf32x3", "bfloat16"] * (tensor_cores.unavailable(device) is None)
    for precision in precisions:
        where = "" if precision == tensor_cores.EXACT else f", in {precision}"
        for kind, outputs in zip(KINDS, (1, 32, 32 * 7), strict=True):
            shape = kind, (3, 64, 64, outputs), 32, (False, False)
            yield (
                f"GNOConv, {kind} kernel{where}",
                mlp.trial,
                (precision, torch.float32, shape, rule),
            )
        if where or device.type == "cpu":
            yield f"LocalAttention{where}", local.trial, (precision, (16, 4), rule)


def _check(
    backend: str, device: str, name: str, trial: Trial, options: tuple[Any, ...]
) -> dict[str, Any]:
    """The error is None where the kernel fails, or its results cannot be compared."""
    try:
        error = largest_error(trial, torch.device(device), *options)
    except Exception as failure:  # The report is wanted most when a kernel does not compile.
        warnings.warn(f"{name} on {device}: {type(failure).__name__}: {failure}", stacklevel=1)
        error = math.inf
    return {
        "backend": backend,
        "device": device,
        "check": name,
        "error": error if math.isfinite(error) else None,
        "passed": error <= tensor_cores.TOLERANCES.get(next(iter(options)), TOLERANCE),
    }


def show_diagnosis(diagnosis: dict[str, Any]) -> None:
    versions = ", ".join(f"{name} {number}" for name, number in diagnosis["versions"].items())
    console.say(versions, style="bold")
    console.say(f"{diagnosis['platform']}, {diagnosis['threads']} threads")
    for name, backend in diagnosis["backends"].items():
        state = "available" if backend["available"] else f"unavailable: {backend['reason']}"
        if name == "native" and backend["available"]:
            state = f"in use, with the instruction set {diagnosis['instruction_set']}"
        console.say(f"  {name + ':':12}{state}")
    for gpu in diagnosis["gpus"]:
        console.say(f"  {gpu['device'] + ':':12}{gpu['name']}")
        for kind, why in (("CUDA", gpu["reason"]), ("Triton", gpu["tensor_cores_reason"])):
            console.say(f"  {'':12}{kind} kernels: {f'not used: {why}' if why else 'in use'}")
    if not diagnosis["gpus"]:
        console.say(f"  {'cuda:':12}torch sees no GPU")
    rows = [
        [c["backend"], c["device"], c["check"], _RESULTS[c["passed"]], cell(c["error"], ".0e")]
        for c in diagnosis["checks"]
    ]
    console.print_table(["back end", "device", "check", "result", "from reference"], rows, left=4)
