import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box
from torch.testing import assert_close

from pygno import calculus


def test_closed_forms_on_a_graded_mesh():
    mesh = box("triangle", 64, grading=3)
    (x, y), weight = mesh.pos.split(1, 1), mesh.quad_weight
    assert calculus.mean(x, 7 * weight).item() == pytest.approx(1 / 2)
    assert calculus.integral(x, 7 * weight).item() == pytest.approx(7 / 2)
    assert calculus.inner(x, y, weight).item() == pytest.approx(1 / 4, rel=1e-3)
    for p, expected in [(1, 1 / 2), (2, 3**-0.5), (3, 4 ** (-1 / 3)), (math.inf, 1)]:
        assert calculus.norm(-x, weight, p=p).item() == pytest.approx(expected, rel=1e-3)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=4), st.sampled_from([1, 2, 5, math.inf]))
def test_each_sample_is_summed_alone_and_weightless_points_are_not_read(sizes, p):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    x, weight = torch.randn(2, len(batch), 3), torch.rand(len(batch)).sub(0.3).relu()
    given = x.masked_fill(weight[:, None] == 0, torch.nan), weight, batch
    integral = calculus.integral(*given, batch_size=len(sizes))
    norm = calculus.norm(*given, p=p, batch_size=len(sizes))
    for k in range(len(sizes)):
        share = (weight * (batch == k))[:, None]
        assert_close(integral[:, k], (share * x).sum(1))
        terms = torch.cat([x * (share > 0) * share ** (1 / p), torch.zeros(2, 1, 3)], 1)
        assert_close(norm[:, k], terms.norm(p, 1))


def test_sums_neither_round_off_nor_overflow():
    assert calculus.integral(torch.ones(4096, 1).bfloat16(), torch.ones(4096)).item() == 4096
    assert calculus.norm(torch.full((4, 1), 1e30), torch.ones(4)).item() == pytest.approx(2e30)


def test_gradients_are_right_and_zero_at_a_norm_of_zero():
    x, weight = torch.randn(5, 2).double().requires_grad_(), torch.rand(5).double().requires_grad_()
    for function in (calculus.mean, calculus.norm):
        assert torch.autograd.gradgradcheck(function, (x, weight))
    assert not torch.autograd.grad(calculus.norm(0 * x, weight).sum(), x)[0].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(3)}, "unsqueeze"),
        ({"quad_weight": -torch.ones(3)}, "not negative"),
        ({"quad_weight": torch.ones(3, 1)}, r"tensor \[n\]"),
        ({"batch": torch.tensor([0, 1, 2]), "batch_size": 2}, "from 0 to 1"),
        ({"p": 0.5}, "p must be"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        calculus.norm(**{"x": torch.ones(3, 1), "quad_weight": torch.ones(3)} | change)


def test_a_huge_fill_value_without_weight_is_not_read():
    x = torch.tensor([[3.0], [1.7e308]], dtype=torch.float64)
    assert calculus.norm(x, torch.tensor([1.0, 0.0])).item() == 3


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_a_power_beyond_float64_is_refused(size):
    with pytest.raises(ValueError, match="range of float64"):
        calculus.norm(torch.full((4, 1), size), torch.ones(4), p=64)
    assert calculus.norm(torch.zeros(4, 1), torch.ones(4), p=64).item() == 0
