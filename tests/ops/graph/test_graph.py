import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygno.ops import to_csr


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6))))
def test_rows_keep_the_order_of_the_edges(pairs):
    pairs.sort(key=lambda pair: pair[1])
    ptr, index = to_csr(torch.tensor(pairs, dtype=torch.int32).view(-1, 2).T, 5, 7)
    rows = [index[ptr[j] : ptr[j + 1]].tolist() for j in range(7)]
    assert rows == [[i for i, k in pairs if k == j] for j in range(7)]


@pytest.mark.parametrize(
    ("edges", "error"),
    [
        (torch.tensor([[-1], [0]]), ValueError),
        (torch.tensor([[0], [3]]), ValueError),
        (torch.tensor([[0, 0], [1, 0]]), ValueError),
        (torch.zeros(3, 2, dtype=torch.long), ValueError),
        (torch.zeros(2, 2), TypeError),
        ([[0], [0]], TypeError),
    ],
)
def test_bad_edges(edges, error):
    with pytest.raises(error, match="edge_index"):
        to_csr(edges, 3, 3)
