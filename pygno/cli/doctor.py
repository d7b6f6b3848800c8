"""``pygno doctor``: what is installed, and whether it computes the right thing."""

import math
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from pygno import ops
from pygno.cli import console
from pygno.nn import GNOConv, LocalAttention
from pygno.ops import native
from pygno.ops.backend import BACKENDS, cuda_unavailable, unavailable
from pygno.ops.fused import KINDS
from pygno.refinement.report import cell

_TOLERANCE = 1e-4
_RESULTS = {True: "ok", False: "FAILED"}
_POINTS, _RADIUS = 400, 0.25


def diagnose() -> dict[str, Any]:
    missing = {name: unavailable(name) for name in BACKENDS}
    gpus = [
        {
            "device": f"cuda:{k}",
            "name": torch.cuda.get_device_name(k),
            "reason": cuda_unavailable(k),
        }
        for k in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    ]
    usable: list[tuple[str, Any]] = [
        (name, "cpu") for name in BACKENDS if name != "reference" and not missing[name]
    ]
    usable += [("native", gpu["device"]) for gpu in gpus if not gpu["reason"]]
    checks: list[dict[str, Any]] = [
        {"backend": backend, "device": device, "check": name, "error": error}
        for backend, device in usable
        for name, error in self_check(torch.device(device), backend).items()
    ]
    for check in checks:
        check["passed"] = check["error"] is not None and check["error"] <= _TOLERANCE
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
        "versions": {name: version(name) for name in ("pygno", "torch", "torch-geometric")}
        | {"python": platform.python_version()},
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
        "instruction_set": None if missing["native"] else native.instruction_set(),
        "backends": {name: {"available": not why, "reason": why} for name, why in missing.items()},
        "gpus": gpus,
        "checks": checks,
        "problems": problems,
    }


def self_check(device: torch.device, backend: str) -> dict[str, float | None]:
    """Each check's largest relative difference from the reference on the CPU.

    It is ``None`` where the results cannot be compared: their shapes differ, or one is NaN.
    """
    errors = {}
    for name, check in _CHECKS.items():
        results = []
        for on, using in ((device, backend), (torch.device("cpu"), "reference")):
            with ops.use_backend(using), torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                results.append(check(on))
        differences = [_difference(a, b) for a, b in zip(*results, strict=True)]
        errors[name] = max(differences) if all(map(math.isfinite, differences)) else None
    return errors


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
        state = (
            f"on the reference path: {gpu['reason']}" if gpu["reason"] else "on the native kernels"
        )
        console.say(f"  {gpu['device'] + ':':12}{gpu['name']}, {state}")
    if not diagnosis["gpus"]:
        console.say(f"  {'cuda:':12}torch sees no GPU")
    rows = [
        [c["backend"], c["device"], c["check"], _RESULTS[c["passed"]], cell(c["error"], ".0e")]
        for c in diagnosis["checks"]
    ]
    console.print_table(["back end", "device", "check", "result", "from reference"], rows, left=4)


def _search(device: torch.device) -> list[Tensor]:
    pos, batch = torch.rand(_POINTS, 3).to(device), torch.arange(_POINTS, device=device) // 150
    graphs = (ops.radius_graph(pos, _RADIUS, batch, period=period) for period in (None, 1.0))
    return [graph.as_tensor() for graph in graphs]


def _reductions(device: torch.device) -> list[Tensor]:
    src = torch.randn(_POINTS, 19).to(device).requires_grad_()
    ptr = torch.tensor([0, 3, 3, 120, _POINTS], device=device)
    index = torch.randperm(_POINTS).to(device)
    outputs = [ops.segment_sum(src, ptr), ops.segment_mean(src, ptr)]
    out = torch.cat([*outputs, ops.aggregate(src, ptr, index, src[:, 0])])
    return [out, *torch.autograd.grad(out.square().sum(), src)]


def _layer(
    make: Callable[..., torch.nn.Module], *args: Any, **options: Any
) -> Callable[[torch.device], list[Tensor]]:
    def check(device: torch.device) -> list[Tensor]:
        layer = make(*args, 3, _RADIUS, mollifier="quartic", **options).to(device)
        values = torch.randn(_POINTS, 6), torch.rand(_POINTS, 3), torch.rand(_POINTS) + 0.5
        inputs = [value.to(device).requires_grad_() for value in values]
        out = layer(*inputs)
        grads = torch.autograd.grad(out.square().sum(), [*inputs, *layer.parameters()])
        return [out, *grads[:3], torch.cat([grad.flatten() for grad in grads[3:]])]

    return check


def _difference(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    difference = (actual.detach().cpu() - expected.detach()).abs().max()
    return float(difference / expected.detach().abs().max())


_CHECKS = {
    "search": _search,
    "reductions": _reductions,
    **{f"GNOConv, {kind} kernel": _layer(GNOConv, 6, 7, kernel=kind) for kind in KINDS},
    "LocalAttention": _layer(LocalAttention, 6, 2),
}
