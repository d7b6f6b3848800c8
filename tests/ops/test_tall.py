import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pygno.ops.tall import tall_gradient, tall_product


@given(st.sampled_from([0, 1, 49, 3000]), st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_products_are_torchs(fast_backend, rows, inputs, outputs, add):
    if fast_backend == "extensions":
        pytest.skip("does not use them")
    shapes = (rows, inputs), (inputs + 1, outputs), (rows, outputs)
    x, matrix, start = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    with_ones = torch.cat([x, x.new_ones(rows, 1)], 1)
    for left in (x, with_ones):
        out, used = start.clone(), matrix[: left.shape[1]]
        tall_product(x, used, out, add=add)
        torch.testing.assert_close(out, left @ used + add * start)
    torch.testing.assert_close(tall_gradient(x, start), with_ones.T @ start)
