import gc
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pygno
from pygno.ops import to_csr


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6))))
def test_rows_hold_each_source_once_in_order(pairs):
    ptr, index = to_csr(torch.tensor(pairs, dtype=torch.int32).view(-1, 2).T, 5, 7)
    rows = [index[ptr[j] : ptr[j + 1]].tolist() for j in range(7)]
    assert rows == [sorted({i for i, k in pairs if k == j}) for j in range(7)]


def test_edges_are_converted_once_and_again_after_a_change():
    edges = torch.tensor([[0, 1, 2], [0, 0, 1]])
    ptr, _ = to_csr(edges, 3, 3)
    assert to_csr(edges, 3, 3)[0] is ptr
    edges[1, 1] = 2
    assert to_csr(edges, 3, 3)[0].tolist() == [0, 1, 2, 3]


def test_a_radius_graph_is_checked_again_after_a_change_or_for_other_points():
    edges = pygno.radius_graph(torch.rand(10, 2), 0.5)
    with pytest.raises(ValueError, match="refers to point 9, but there are 5"):
        to_csr(edges, 5, 10)
    edges[0, 3] = 10
    with pytest.raises(ValueError, match="refers to point 10"):
        to_csr(edges, 10, 10)


@pytest.mark.parametrize("plain", [False, True])
def test_the_conversion_does_not_keep_edges_alive(plain):
    edges = pygno.radius_graph(torch.rand(10, 2), 0.5)
    edges = edges.as_tensor().clone() if plain else edges
    to_csr(edges, 10, 10)
    reference = weakref.ref(edges)
    del edges
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("edges", "error"),
    [
        (torch.tensor([[-1], [0]]), ValueError),
        (torch.tensor([[0], [3]]), ValueError),
        (torch.zeros(3, 2, dtype=torch.long), ValueError),
        (torch.zeros(2, 2), TypeError),
        ([[0], [0]], TypeError),
    ],
)
def test_bad_edges(edges, error):
    with pytest.raises(error, match="edge_index"):
        to_csr(edges, 3, 3)
