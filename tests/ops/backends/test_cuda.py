"""What only the CUDA kernels promise."""

import functools
import os
import re
import warnings
from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import pygno
from pygno.nn import GNOConv, LocalAttention
from pygno.ops.backends import native, self_check
from pygno.ops.backends.choice import backend_for
from pygno.ops.integral import mlp

# Gradients in the geometry rule out the tensor cores, so the "fixed" ones have none.
KERNELS = [
    "scalar",
    "diagonal",
    "full",
    "attention",
    "diagonal fixed",
    "full fixed",
    "attention fixed",
]
BARRIERS = [
    f"{path.name}:{number}"
    for path in sorted((Path(__file__).parents[3] / "csrc/cuda").iterdir())
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
    if "__syncthreads()" in line
]


def training_step(kernel, device=None, points=60, hidden=(24, 20), channels=19, **options):
    """A function that gives a layer's output and all its gradients, on a given graph."""
    options, (kernel, *is_fixed) = {"mollifier": "octic", **options}, kernel.split()
    if kernel == "attention":
        layer = LocalAttention(channels, 1, 2, 0.4, **options).to(device)
        layer.key.bias.requires_grad_(False)  # A softmax ignores it, so its gradient is rounding.
    else:
        options |= {"hidden": hidden, "kernel": kernel, "kernel_inputs": ["source_pos"]}
        layer = GNOConv(channels, channels, 2, 0.4, **options).to(device)
    inputs = torch.randn(2, points, channels), torch.rand(points, 2), torch.rand(points)
    inputs = [tensor.to(device) for tensor in inputs]
    leaves = [tensor.requires_grad_() for tensor in inputs[: 1 if is_fixed else 3]]
    edges = pygno.radius_graph(inputs[1], 0.4, period=layer.period)

    def step():
        out = layer(*inputs, edge_index=edges)
        return out.detach(), *torch.autograd.grad(
            out.square().sum(), [*leaves, *(p for p in layer.parameters() if p.requires_grad)]
        )

    return step


def agree(results, expected):
    pairs = zip(results, expected, strict=True)
    return all((a.cpu() - b.cpu()).abs().max() <= 1e-4 * b.abs().max().item() for a, b in pairs)


def operations(step):
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        step()
    return {event.name for event in trace.events()}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("hidden", "fused"), [((64, 64), True), ((300, 300), False)])
def test_a_checked_graph_needs_no_value_from_the_device(
    gpu_backend, monkeypatch, kernel, hidden, fused
):
    if gpu_backend != "cuda":  # Edges and weights in the CPU's memory are read on every call.
        monkeypatch.setattr("pygno.nn.base.is_eager", lambda _: False)
        monkeypatch.setattr("pygno.ops.graph.given.check_range", lambda *_: None)
    names = operations(training_step(kernel, points=20, hidden=hidden, period=1))
    if "attention" in kernel:
        fused = "fixed" in kernel and gpu_backend != "emulated"
    assert bool({"pygno::integrate_backward", "pygno::attend_backward"} & names) == fused
    assert ("pygno::row_sum" in names) == (not fused and gpu_backend != "triton")
    assert not [
        name for name in names if re.search("_local_scalar_dense|nonzero|unique|equal", name)
    ]


@pytest.mark.parametrize("kernel", KERNELS)
def test_forward_repeats_always_and_backward_on_request(gpu_backend, monkeypatch, kernel):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    step = training_step(kernel)
    fused = step()
    assert torch.equal(step()[0], fused[0])
    torch.use_deterministic_algorithms(True)
    try:
        first, second = step(), step()
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))
    assert agree(first, fused)


@pytest.mark.emulated
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("barrier", [None, *BARRIERS])
def test_leaving_out_any_barrier_is_noticed(monkeypatch, barrier):
    steps = [training_step(kernel) for kernel in ("diagonal", "full")]
    with pygno.use_backend("reference"):
        expected = [step() for step in steps]
    monkeypatch.setattr(native, "_instruction_set", "emulated")
    monkeypatch.setattr(self_check, "passes", lambda *_, **__: True)
    monkeypatch.setenv("PYGNO_DROP_BARRIER", barrier or "")
    if (child := os.fork()) == 0:  # The broken kernel may crash.
        right = False
        try:
            os.close(2)
            torch.set_num_threads(1)
            right = all(agree(step(), wanted) for step, wanted in zip(steps, expected, strict=True))
        finally:
            os._exit(0 if right else 1)
    assert (os.waitpid(child, 0)[1] == 0) == (barrier is None)


def test_without_a_cuda_build_a_gpu_takes_the_reference_search(monkeypatch):
    def missing(name):
        raise ImportError(name)

    monkeypatch.setattr(native, "load", missing)
    monkeypatch.setattr(native, "unavailable", native.unavailable.__wrapped__)
    with torch._subclasses.FakeTensorMode():
        tensor = torch.empty(1, device="cuda:0")
    assert backend_for(tensor) == "reference"
    assert "without nvcc" in native.unavailable(tensor.device)


@pytest.mark.emulated
@pytest.mark.parametrize("kernel", ["diagonal", "full"])
def test_with_99_kb_of_shared_memory_the_default_layer_has_tiles_of_32(monkeypatch, kernel):
    step = training_step(kernel, hidden=(64, 64), channels=32)
    with pygno.use_backend("reference"):
        expected = step()
    monkeypatch.setattr(native, "_instruction_set", "emulated")
    monkeypatch.setattr(self_check, "passes", lambda *_, **__: True)
    monkeypatch.setenv("PYGNO_SHARED_KB", "99")
    assert native.tile_edges(torch.device("cpu"), torch.float32, (3, 64, 64, 32), 32, 1) == 32
    assert "pygno::integrate_backward" in operations(step)
    assert agree(step(), expected)


@pytest.mark.emulated
@pytest.mark.parametrize("wrong", [None, "integrate_backward", "row_sum", "list_neighbors"])
def test_the_self_check_catches_a_wrong_kernel(monkeypatch, tmp_path, wrong):
    def call(function, device, *args, right=native.call):
        right(function, device, *args)
        if function == wrong:
            outputs = {"integrate_backward": lambda: args[4][0], "row_sum": lambda: args[-1]}
            outputs.get(wrong, lambda: args[-2])().view(-1)[:40].zero_()

    def results():
        torch.manual_seed(0)
        sums = pygno.ops.segment_sum(torch.rand(9, 50), torch.tensor([0, 2, 9]))
        return [sums, *training_step("diagonal", hidden=[8], points=20)()]

    with pygno.use_backend("reference"):
        expected = results()
    monkeypatch.setattr(native, "_instruction_set", "emulated")
    monkeypatch.setattr(native, "call", call)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(self_check, "passes", functools.cache(self_check.passes.__wrapped__))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert agree(results(), expected)
    assert sum("not used" in str(warning.message) for warning in caught) == (wrong is not None)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_device_gives_what_the_cpu_gives(kernel):
    results = []
    for device in ["cpu", *range(torch.cuda.device_count())]:
        torch.manual_seed(0)
        results.append(training_step(kernel, device, points=2000)())
    assert all(agree(result, results[0]) for result in results[1:])
    assert torch.cuda.current_device() == 0


@pytest.mark.cuda
def test_search_gives_the_edges_of_the_cpu_in_their_order():
    pos = torch.rand(200_000, 3) ** 1.5
    on_cpu, on_gpu = (pygno.radius_graph(p, 0.02).as_tensor() for p in (pos, pos.cuda()))
    assert torch.equal(on_gpu.cpu(), on_cpu)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("hidden", [(24, 20), (300, 300)])
def test_a_cuda_graph_captures_a_training_step(kernel, hidden):
    """Capture fails on any synchronisation, and misses a kernel on another stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        step = training_step(kernel, "cuda", points=500, hidden=hidden, period=1)
        expected = step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        results = step()
    for result in results:
        result.fill_(torch.nan)
    graph.replay()
    assert agree(results, expected)


@pytest.mark.cuda
@pytest.mark.large
def test_more_than_two_billion_edges():
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 18 GB")
    src = torch.ones(2**31 + 1000, dtype=torch.float64, device="cuda")
    out = pygno.ops.segment_sum(src, torch.tensor([0, 2**31 + 1, len(src)], device="cuda"))
    assert out.tolist() == [2**31 + 1, 999]


@pytest.mark.parametrize("dim", [2, 3])
def test_a_right_kernel_passes_the_self_check_at_the_size_of_a_large_gpu(monkeypatch, dim):
    monkeypatch.setattr("pygno.ops.integral.random_problem.multiprocessors", lambda _: 132)
    shape, rule = ("diagonal", (dim, 8, 4), 4, (False, False)), (dim, False, "bump", True)
    options = "exact", torch.float32, shape, rule
    assert self_check.largest_error(mlp.trial, torch.device("cpu"), *options) < 2e-5
