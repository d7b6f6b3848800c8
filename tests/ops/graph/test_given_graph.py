import gc
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data

import pygno
from pygno.ops.graph.geometry import make_balls
from pygno.ops.graph.given import given_graph

pytestmark = pytest.mark.filterwarnings("error:edge_index lacks pairs")


def empty_balls(sources, queries):
    return make_balls((torch.zeros(sources, 1), torch.ones(queries, 1)), 0.1, None)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6))))
def test_rows_hold_each_source_once_in_order(pairs):
    edges = torch.tensor(pairs, dtype=torch.int32).view(-1, 2).T
    ptr, index, _ = given_graph(edges, empty_balls(5, 7))
    rows = [index[ptr[j] : ptr[j + 1]].tolist() for j in range(7)]
    assert rows == [sorted({i for i, k in pairs if k == j}) for j in range(7)]


def test_edges_are_converted_once_and_again_after_a_change():
    edges, balls = torch.tensor([[0, 1, 2], [0, 0, 1]]), empty_balls(3, 3)
    assert given_graph(edges, balls) is given_graph(edges, balls)
    edges[1, 1] = 2
    assert given_graph(edges, balls).ptr.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("view", [lambda e: e, lambda e: e.as_tensor(), lambda e: e.numpy()])
def test_a_radius_graph_is_checked_again_after_a_change(view):
    pos = torch.rand(10, 2)
    edges = pygno.radius_graph(pos, 0.5)
    view(edges)[0, 3] = 10
    with pytest.raises(ValueError, match="refers to point 10"):
        given_graph(edges, make_balls(pos, 0.5, None))


def test_a_radius_graph_is_checked_again_for_other_points():
    with pytest.raises(ValueError, match="refers to point 9, but there are 5"):
        given_graph(pygno.radius_graph(torch.rand(10, 2), 0.5), empty_balls(5, 10))


@pytest.mark.parametrize("plain", [False, True])
def test_the_conversion_does_not_keep_edges_alive(plain):
    edges = pygno.radius_graph(torch.rand(10, 2), 0.5)
    edges = edges.as_tensor().clone() if plain else edges
    given_graph(edges, empty_balls(10, 10))
    reference = weakref.ref(edges)
    del edges
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("fault", ["radius", "period", "queries", "self loops"])
def test_edges_that_do_not_cover_the_balls_are_refused(fault):
    pos = torch.rand(300, 2)
    edges = pygno.radius_graph(pos, 0.1 if fault == "radius" else 0.2)
    if fault == "self loops":
        edges = edges.as_tensor()[:, edges[0] != edges[1]]
    points = (pos, torch.rand(300, 2)) if fault == "queries" else pos
    balls = make_balls(points, 0.2, 1 if fault == "period" else None)
    with pytest.raises(ValueError, match=r"lacks pairs that are within the layer's radius 0.2"):
        given_graph(edges, balls)


def test_samples_that_overlap_in_space_are_taken():
    add_edges = pygno.transforms.RadiusGraph(0.3)
    batch = Batch.from_data_list([add_edges(Data(pos=torch.rand(n, 2))) for n in (40, 1, 60)])
    graph = given_graph(batch.edge_index, make_balls(batch.pos, 0.3, None))
    assert graph.index.tolist() == batch.edge_index[0].tolist()
