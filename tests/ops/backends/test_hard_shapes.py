"""Rows and widths that straddle every tile, warp and share of the native kernels."""

import itertools

import pytest
import torch

import pygno
from pygno.nn import GNOConv, LocalAttention
from pygno.ops import aggregate, segment_softmax, segment_sum
from pygno.ops.attention import on_cpu, on_gpu
from pygno.ops.backends import native

ROWS = [0, 0, 1, 63, 64, 0, 65, 700, 2, 0, 0, 0, 97, 1, 1, 128, 31, 0]


@pytest.fixture
def any_edges(monkeypatch):
    monkeypatch.setattr("pygno.ops.graph.given._check_complete", lambda *_: None)


def assert_matches_reference(function, leaves, tolerance):
    def run():
        out = function()
        return out, *torch.autograd.grad(out.sin().sum(), leaves)

    actual = run()
    with pygno.use_backend("reference"):
        expected = run()
    for a, b in zip(actual, expected, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * b.abs().max().item())


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (4, 1), (3, 11), (1, 70)])
def test_reductions_over_very_uneven_rows(fast_backend, shape):
    ptr = torch.tensor([0, *itertools.accumulate([*ROWS, *[0] * 3000, 9000, *ROWS])])
    index = torch.randint(50, (int(ptr[-1]),))
    x = torch.randn(50, *shape, dtype=torch.float64, requires_grad=True)
    scores = torch.randn(len(index), shape[0], dtype=torch.float64, requires_grad=True)
    assert_matches_reference(
        lambda: aggregate(x, ptr, index, segment_softmax(scores, ptr)), [x, scores], 1e-12
    )


def test_a_row_of_100000_among_empty_ones(fast_backend):
    src = torch.arange(100_001, dtype=torch.float64)
    out = segment_sum(src, torch.tensor([0, 0, 100_000, 100_000, 100_001]))
    assert out.tolist() == [0, 99_999 * 50_000, 0, 100_000]


def test_rows_too_wide_for_much_scratch(gpu_backend, monkeypatch):
    monkeypatch.setattr(native, "SCRATCH_BYTES", 600)
    out = segment_sum(torch.ones(1000, 70), torch.tensor([0, 999, 1000]))
    assert out.tolist() == [[999] * 70, [1] * 70]


def test_offsets_past_32_bits(fast_backend):
    if fast_backend == "extensions":
        pytest.skip("torch does the indexing")
    if fast_backend == "cuda" and torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 9 GB")
    x = torch.empty(2**25 + 2, 64)  # On a CPU, only the pages that are touched take memory.
    x[0], x[-1] = 1, torch.arange(64)
    weight = torch.tensor([2.0, 3.0], requires_grad=True)
    out = aggregate(x, torch.tensor([0, 2]), torch.tensor([len(x) - 1, 0]), weight)
    assert out[0].tolist() == [2 * c + 3 for c in range(64)]
    assert torch.autograd.grad(out.sum(), weight)[0].tolist() == [63 * 32, 64]


@pytest.mark.usefixtures("any_edges")
@pytest.mark.parametrize(
    ("kernel", "channels", "hidden", "dtype"),
    [
        ("scalar", 37, [19], torch.float32),
        ("diagonal", 32, [64, 64], torch.float32),
        ("diagonal", 33, [70, 45], torch.float64),
        ("diagonal", 5, [100, 90], torch.float32),
        ("diagonal", 2, [300, 300], torch.float32),  # too wide for a GPU's shared memory
        ("full", 32, [64, 64], torch.float32),
        ("full", 7, [3, 41], torch.float64),
    ],
)
def test_integral_over_very_uneven_rows(fast_backend, kernel, channels, hidden, dtype):
    options = {"mollifier": "quartic", "kernel_inputs": ["source_pos", "query_pos"]}
    layer = GNOConv(channels, channels, 3, 0.9, hidden=hidden, kernel=kernel, **options).to(dtype)
    assert_right_on_uneven_rows(layer, dtype)


@pytest.mark.usefixtures("any_edges")
@pytest.mark.parametrize(
    ("heads", "width", "dtype", "scratch"),
    [
        (4, 16, torch.float32, native.SCRATCH_BYTES),
        (3, 5, torch.float64, native.SCRATCH_BYTES),
        (1, 37, torch.float32, 1000),
        (2, 1, torch.float64, 0),
        (8, 3, torch.float32, native.SCRATCH_BYTES),
        (6, 5, torch.float32, native.SCRATCH_BYTES),
        (12, 4, torch.float32, 0),
    ],
)
def test_attention_over_very_uneven_rows(fast_backend, monkeypatch, heads, width, dtype, scratch):
    monkeypatch.setattr(native, "SCRATCH_BYTES", scratch)
    for module in (on_cpu, on_gpu):  # Not all heads fit in one group.
        monkeypatch.setattr(module, "GROUP_BYTES", 250_000 if scratch else 0)
    layer = LocalAttention(heads * width, heads, 3, 0.9, mollifier="quartic").to(dtype)
    layer.key.bias.requires_grad_(False)  # A softmax ignores it, so its gradient is rounding.
    assert_right_on_uneven_rows(layer, dtype)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GNOConv(40, 40, 2, 0.09, hidden=[3], mollifier="quartic"),
        lambda: GNOConv(40, 1, 2, 0.09, hidden=[9], kernel="full", period=(1, None)),
        lambda: LocalAttention(40, 2, 2, 0.09, mollifier="quartic"),
    ],
)
def test_samples_that_overflow_the_cache_and_are_reordered(fast_backend, make):
    if fast_backend == "emulated":
        pytest.skip("only the CPU reorders")
    layer, batch = make().double(), torch.repeat_interleave(torch.tensor([600, 30, 500]))
    shapes = (2, len(batch), 40), (len(batch), 2), (len(batch),)
    leaves = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    weights = [p for p in layer.parameters() if p.dim() == 2]
    assert_matches_reference(lambda: layer(*leaves, batch), [*leaves, *weights], 1e-11)


def assert_right_on_uneven_rows(layer, dtype):
    channels, parameters = layer.in_channels, [p for p in layer.parameters() if p.requires_grad]
    sources = torch.cat([torch.randperm(700)[:length] for length in ROWS])
    edges = torch.stack([sources, torch.repeat_interleave(torch.tensor(ROWS))])
    shapes = (2, 700, channels), (700, 3), (len(ROWS), 3), (700,)
    x, source, query, weight = (
        torch.rand(s, dtype=dtype).add(0.1).requires_grad_() for s in shapes
    )
    assert_matches_reference(
        lambda: layer((x, x[:, : len(ROWS)]), (source, query), weight, edge_index=edges),
        [x, source, query, weight, *parameters],
        1e-4 if dtype == torch.float32 else 1e-11,
    )
