"""The Triton kernels, on a GPU or in their interpreter."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import pygno
from pygno.nn import GNOConv, LocalAttention
from pygno.ops.backends import self_check, tensor_cores
from pygno.ops.integral import fused

pytestmark = pytest.mark.usefixtures("triton_device")

ROWS = [0, 1, 70, 0, 0, 3, 140, 64, 2, 0, 9, 1, 1, 20, 0, 5, 33, 0]
TERMS = ["source_x", "query_pos"]
LAYERS = {
    "default": lambda: GNOConv(32, 32, 3, 0.9),
    "scalar": lambda: GNOConv(37, 37, 1, 0.4, hidden=[19], kernel="scalar", mollifier="cosine"),
    "terms": lambda: GNOConv(3, 5, 2, 0.7, hidden=[37, 9], kernel_inputs=TERMS, mollifier="octic"),
    "periodic": lambda: GNOConv(2, 2, 2, 0.4, hidden=[8], period=(1, None), mollifier="bump"),
    "table": lambda: GNOConv(
        40, 40, 2, 0.7, hidden=[8], mollifier=lambda t: 1 - t, normalize=False
    ),
    "full": lambda: GNOConv(35, 4, 3, 0.9, hidden=[20, 17], kernel="full", mollifier="quartic"),
    "attention": lambda: LocalAttention(32, 2, 3, 0.9, mollifier="bump"),
    "no position": lambda: LocalAttention(15, 3, 2, 0.4, position=False, period=1),
}


@pytest.fixture(autouse=True)
def any_edges(monkeypatch):
    monkeypatch.setattr("pygno.ops.graph.given._check_complete", lambda *_: None)


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr(self_check, "passes", lambda *_, **__: True)


def step(layer, rows=ROWS, spoil=lambda x, weight: None):
    """The output and the gradients on very uneven rows."""
    generator = torch.Generator(torch.empty(0).device).manual_seed(1)
    sources = torch.cat([torch.randperm(150, generator=generator)[:length] for length in rows])
    edges = torch.stack([sources, torch.repeat_interleave(torch.tensor(rows))])
    channels, dim = layer.in_channels, layer.dim
    shapes = (2, 150, channels), (2, len(rows), channels), (150, dim), (len(rows), dim), (150,)
    x, query_x, source, query, weight = (torch.rand(s, generator=generator) for s in shapes)
    spoil(x, weight)
    leaves = [x.requires_grad_(), *(p for p in layer.parameters() if p.dim() == 2)]
    leaves += [p for name, p in layer.named_parameters() if p.dim() == 1 and "key" not in name]
    out = layer((x, query_x), (source, query), weight, edge_index=edges)
    return out, *torch.autograd.grad(out.sin().sum(), leaves)


def on_reference(*args, **kwargs):
    with pygno.use_backend("reference"):
        return step(*args, **kwargs)


def fused_step(*args, **kwargs):
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        results = step(*args, **kwargs)
    names = {event.name for event in trace.events()}
    return results, bool({"pygno::integrate_backward", "pygno::attend_backward"} & names)


def assert_close(found, expected, tolerance=2e-5):
    for a, b in zip(found, expected, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * b.abs().max().item())


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("name", LAYERS)
def test_a_kernel_gives_the_values_and_gradients_of_the_reference(monkeypatch, name):
    monkeypatch.setattr(fused, "GPU_MOMENT_BYTES", 60_000)  # A full kernel takes several blocks.
    layer = LAYERS[name]()
    results, is_fused = fused_step(layer)
    assert is_fused
    assert_close(results, on_reference(layer))


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("name", ["periodic", "full", "attention"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.bfloat16, 8e-2)])
def test_autocast_is_followed(triton_device, name, dtype, tolerance):
    if triton_device == "cpu" and dtype == torch.bfloat16:
        pytest.skip("the interpreter has no bfloat16")
    layer = LAYERS[name]()
    expected = on_reference(layer)
    with torch.autocast(triton_device, dtype):
        found = step(layer)
    assert_close([part.float() for part in found], expected, tolerance)
    assert (found[0] - expected[0]).abs().max() > 1e-5 * expected[0].abs().max()


@pytest.mark.usefixtures("unchecked")
def test_tiny_weights_do_not_underflow_in_half_precision(triton_device):
    layer, tiny = GNOConv(4, 4, 2, 0.7, hidden=[8], normalize=False), lambda x, w: w.mul_(1e-8)
    with torch.autocast(triton_device, torch.float16):
        found = step(layer, spoil=tiny)
    assert_close(found, on_reference(layer, spoil=tiny), 1e-2)


def test_the_precision_is_that_of_torchs_own_products(triton_device):
    x, precision_for = torch.ones(1), tensor_cores.precision_for
    assert [precision_for(x.to(t)) for t in (torch.double, torch.float, torch.half)] == [
        None,
        "tf32x3",
        "float16",
    ]
    with torch.autocast(triton_device, torch.bfloat16):
        assert precision_for(x) == "bfloat16"
    torch.set_float32_matmul_precision("high")
    try:
        assert precision_for(x) == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.usefixtures("unchecked")
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", ["periodic", "full", "attention"])
def test_a_nan_reaches_only_the_rows_that_read_it(name):
    def spoil(x, weight):
        x[0, 7] = torch.nan

    layer = LAYERS[name]()
    found, expected = step(layer, spoil=spoil)[0], on_reference(layer, spoil=spoil)[0]
    assert 0 < found.isnan().sum() <= expected.isnan().sum()
    assert_close([found[~expected.isnan()]], [expected[~expected.isnan()]])


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("name", ["periodic", "attention"])
def test_a_graph_without_edges(name):
    layer = LAYERS[name]()
    assert_close(step(layer, [0, 0]), on_reference(layer, [0, 0]))


@pytest.mark.usefixtures("unchecked")
def test_a_backward_pass_that_must_repeat_adds_nothing_atomically():
    torch.use_deterministic_algorithms(True)
    try:
        assert not any(fused_step(LAYERS[name]())[1] for name in ("periodic", "attention"))
    finally:
        torch.use_deterministic_algorithms(False)


def counting_launches(monkeypatch, after=lambda kernel, args: None):
    launched, launch = [], tensor_cores.launch

    def counted(kernel, grid, *args, **options):
        launch(kernel, grid, *args, **options)
        launched.append(kernel)
        after(kernel, args)

    monkeypatch.setattr(tensor_cores, "launch", counted)
    return launched


def test_a_kernel_is_checked_once_and_a_later_process_remembers(monkeypatch):
    layer, launched = LAYERS["periodic"](), counting_launches(monkeypatch)
    counts = []
    for _ in range(2):
        self_check.passes.cache_clear()
        assert fused_step(layer, [3])[1]
        counts.append(len(launched))
        launched.clear()
    assert counts == [8, 4]


def raises(*_):
    raise RuntimeError("out of resource: shared memory")


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        ("periodic", lambda k, a: k.__name__ == "_forward" and a[9][6].mul_(1.01), "differs"),
        ("periodic", lambda k, a: k.__name__ == "_backward" and a[11][:8].zero_(), "differs"),
        (
            "attention",
            lambda k, a: k.__name__ == "_sample" and a[4][1:9].zero_(),
            "differs",
        ),
        ("attention", raises, "failed .RuntimeError: out of resource"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_wrong_kernel_is_caught_and_the_reference_serves(monkeypatch, name, fault, message):
    layer = LAYERS[name]()
    counting_launches(monkeypatch, fault)
    for _ in range(2):  # A failure is not remembered, so that each process warns.
        self_check.passes.cache_clear()
        with pytest.warns(UserWarning, match=message) as caught:
            found = [step(layer), step(layer)]
        assert sum("not used" in str(warning.message) for warning in caught) == 1
        assert_close(found[1], on_reference(layer))
