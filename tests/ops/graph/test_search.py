import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex

import pygno
from pygno.ops import edge_offsets
from pygno.ops.graph.search import count_neighbors


def brute_force(source, query, radius, batch=None, period=None):
    offset = source.double().cpu().numpy()[None] - query.double().cpu().numpy()[:, None]
    squared = 0
    for axis in range(source.shape[1]):
        step, length = offset[..., axis], period and period[axis]
        squared = squared + (step - length * np.rint(step / length) if length else step) ** 2
    inside = torch.from_numpy(squared <= radius * radius).to(source.device)
    if batch is not None:
        inside &= batch[1][:, None] == batch[0]
    return inside.nonzero().T.flip(0)


def lattice(side, dim):
    return torch.cartesian_prod(*[torch.arange(float(side))] * dim)


def assert_exact(pos, radius):
    edges = pygno.radius_graph(pos, radius).as_tensor()
    assert torch.equal(edges, brute_force(pos, pos, radius))


@given(
    seed=st.integers(0, 2**32),
    dim=st.integers(1, 6),
    sizes=st.tuples(st.integers(0, 400), st.integers(0, 400)),
    radius=st.floats(0.01, 0.49),
    samples=st.integers(1, 4),
    periodic=st.lists(st.booleans(), min_size=6, max_size=6),
    shift=st.sampled_from([0, -0.5, 3, 1e4]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_matches_brute_force(backend, seed, dim, sizes, radius, samples, periodic, shift, dtype):
    torch.manual_seed(seed)
    pos = tuple(torch.rand(n, dim, dtype=dtype) ** 2 * 1.5 + shift for n in sizes)
    batch = tuple(torch.randint(samples, (n,)).sort().values for n in sizes)
    period = [1.0 + axis if periodic[axis] else None for axis in range(dim)]
    expected = brute_force(*pos, radius, batch, period)
    assert torch.equal(pygno.radius_graph(pos, radius, batch, period=period).as_tensor(), expected)
    count = count_neighbors(pos, radius, batch, period=period)
    assert torch.equal(count, torch.bincount(expected[1], minlength=sizes[1]))


def test_result_is_a_sorted_edge_index(backend):
    edges = pygno.radius_graph((torch.rand(50, 2), torch.rand(20, 2)), 0.3)
    assert isinstance(edges, EdgeIndex)
    assert edges.validate().is_sorted_by_col
    assert edges.sparse_size() == (50, 20)


@pytest.mark.parametrize("points", [34, 300])
def test_neighbours_are_not_capped(backend, points):
    assert pygno.radius_graph(torch.rand(points, 3), 10).shape[1] == points**2


def test_ball_is_closed(backend):
    assert pygno.radius_graph(lattice(5, 2), 1).shape[1] == 105


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("radius", [0.1, 0.25, math.sqrt(0.005)])
def test_float64_decides_at_the_edge(backend, dtype, radius):
    assert_exact(lattice(21, 2).to(dtype) / 20, radius)


@pytest.mark.parametrize("radius", [0.1, 0.2, 0.3, 0.4])
def test_float64_decides_across_a_period(backend, radius):
    pos = lattice(10, 2).double() / 10 - 2
    edges = pygno.radius_graph(pos, radius, period=1).as_tensor()
    assert torch.equal(edges, brute_force(pos, pos, radius, period=[1, 1]))


def test_far_from_the_origin(backend):
    assert_exact(torch.rand(2000, 3) + 1000, 0.05)


@pytest.mark.parametrize("gap", [1e9, 2**20 * (1 + 1e-6), 2**28 * (1 + 1e-6), 1e30, 1e300])
def test_distant_clusters(backend, gap):
    """The powers of two are the distances at which cells share their keys."""
    cluster = 3 * torch.rand(150, 3, dtype=torch.float64)
    with np.errstate(over="ignore"):
        for dim in (1, 3):
            assert_exact(torch.cat([cluster, cluster.flip(0) + gap])[:, :dim], 1.0)


def test_many_samples_on_top_of_each_other(backend):
    batch = torch.arange(300).repeat_interleave(2) * 1000
    edges = pygno.radius_graph(torch.zeros(600, 3), 1.0, batch)
    assert edges.shape[1] == 1200
    assert torch.equal(batch[edges.as_tensor()[0]], batch[edges.as_tensor()[1]])


def test_periodic_line(backend):
    pos = torch.arange(10.0)[:, None] / 10
    assert pygno.radius_graph(pos, 0.15, period=1).shape[1] == 30
    offset = edge_offsets(pos, torch.tensor([[9], [0]]), period=1)
    assert offset.item() == pytest.approx(-0.1, abs=1e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int64])
def test_other_dtypes(backend, dtype):
    assert pygno.radius_graph(torch.arange(3)[:, None].to(dtype), 1.5).shape[1] == 7


def test_strided_positions_that_need_gradients(backend):
    pos = torch.rand(3, 200, dtype=torch.float64, requires_grad=True).T
    edges = pygno.radius_graph(pos, 0.2).as_tensor()
    assert torch.equal(edges, brute_force(pos.detach(), pos.detach(), 0.2))


@pytest.mark.parametrize(("side", "edges"), [(50, 3_241_792), (100, 26_463_592)])
def test_large_lattices(side, edges):
    assert pygno.radius_graph(lattice(side, 3), 1.8).shape[1] == edges


def test_too_many_edges_are_refused(backend):
    pos = torch.rand(100, 3)
    assert pygno.radius_graph(pos, 10, max_edges=10_000).shape[1] == 10_000
    with pytest.raises(ValueError, match=r"over 9,999 pairs of these 100 points.*max_edges"):
        pygno.radius_graph(pos, 10, max_edges=9_999)


@pytest.mark.large
def test_a_huge_graph_is_refused_without_being_built(backend):
    with pytest.raises(ValueError, match=r"over [\d,]+ pairs of these 300,000 points"):
        pygno.radius_graph(torch.rand(300_000, 3), 10)


def test_a_graph_is_refused_by_the_memory_that_is_free(monkeypatch):
    monkeypatch.setattr("pygno.ops.graph.search.free_memory", lambda: 2 * 10**9)
    with pytest.raises(ValueError, match=r"over 31,250,000 pairs .* no more fit in the memory"):
        pygno.radius_graph(torch.zeros(20_000, 3), 1)


POS = torch.tensor([[0.0, 1], [1, 1], [10, 10], [10, 11]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch": torch.tensor([0, 1, 0, 1])}, "batch is not sorted"),
        ({"batch": torch.tensor([-1, 0, 0, 1])}, "negative"),
        ({"batch": torch.tensor([0, 1])}, "batch has the shape"),
        ({"pos": (POS, POS[:2]), "batch": torch.tensor([0, 0, 1, 1])}, r"batch=\(source, query\)"),
        ({"pos": POS.index_fill(0, torch.tensor(2), math.nan)}, "NaN or infinite.*point 2"),
        ({"pos": (POS, POS * math.inf)}, "NaN or infinite"),
        ({"pos": POS[:, 0]}, r"shape \[n, d\]"),
        ({"pos": (POS, POS[:, :1])}, "2-D.*1-D"),
        ({"radius": 0}, "radius must be positive"),
        ({"radius": -1}, "radius must be positive"),
        ({"radius": math.nan}, "radius must be positive"),
        ({"period": 10}, "less than half the period"),
        ({"period": [20, 20, 20]}, "3 entries for 2 axes"),
        ({"period": [20, -1]}, "period must be positive"),
    ],
)
def test_bad_values(backend, arguments, message):
    with pytest.raises(ValueError, match=message):
        pygno.radius_graph(**{"pos": POS, "radius": 5, **arguments})


@pytest.mark.parametrize(
    "arguments",
    [{"pos": POS.numpy()}, {"radius": "5"}, {"radius": None}, {"batch": torch.zeros(4)}],
)
def test_bad_types(arguments):
    with pytest.raises(TypeError, match=next(iter(arguments))):
        pygno.radius_graph(**{"pos": POS, "radius": 5, **arguments})
