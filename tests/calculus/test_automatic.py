"""Derivatives of callables in their queries."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pygno import calculus
from pygno.nn import GNOConv
from pygno.ops.integral.derivatives import final_order


def waves(k):
    """sin(k · y), for wave vectors [..., c, d]."""
    return lambda y: (y @ k.mT).sin()


@given(st.sampled_from([(), (1,), (3,), (2, 2)]), st.integers(1, 3), st.integers(1, 3))
def test_derivatives_of_plane_waves(functions, channels, dim):
    k, y = torch.randn(*functions, channels, dim).double(), torch.rand(7, dim).double()
    u = calculus.differentiate(waves(k), y, order=2)
    phase, k = y @ k.mT, k.unsqueeze(-3)
    assert_close(u.value, phase.sin())
    assert_close(u.gradient, phase.cos()[..., None] * k)
    assert_close(u.hessian, -phase.sin()[..., None, None] * k[..., None] * k[..., None, :])
    assert_close(u.laplacian, -phase.sin() * k.square().sum(-1))


def test_divergence_and_curl():
    y, omega = torch.rand(5, 3), torch.tensor([[1.0, 2, 3]])

    def flow(y):
        return torch.linalg.cross(omega, y) + y.square()

    assert_close(calculus.curl(flow, y), 2 * omega.expand(5, 3))
    assert_close(calculus.divergence(flow, y), 2 * y.sum(1, keepdim=True))
    y, turn = y[:, :2], torch.tensor([[0.0, 1], [-1, 0]])
    assert_close(calculus.curl(lambda y: y @ turn, y), torch.full((5, 1), 2.0))
    assert_close(calculus.curl(lambda y: -y.square().sum(1, keepdim=True) / 2, y), y @ turn)


@pytest.mark.parametrize("channels", [1, 3])
def test_constant_and_linear_functions_give_exact_zeros(channels):
    y, linear = torch.rand(5, 2), torch.nn.Linear(2, channels)
    for constant in (torch.ones(5, channels), linear.bias.expand(5, -1)):
        u = calculus.differentiate(lambda y, constant=constant: constant, y, order=2)
        assert not u.gradient.any()
        assert not u.hessian.any()
    assert torch.equal(calculus.hessian(linear, y), torch.zeros(5, channels, 2, 2))
    assert not calculus.gradient(lambda y: linear(y).floor(), y).any()


@pytest.mark.parametrize("functions", [1, 2])
def test_derivatives_are_trainable_and_differentiable_in_the_queries(functions):
    k = torch.randn(functions, 1, 2, dtype=torch.float64, requires_grad=True)
    y = torch.rand(3, 2, dtype=torch.float64, requires_grad=True)

    def derivatives(k, y):
        u = calculus.differentiate(waves(k), y, order=2)
        with torch.no_grad():
            assert u.laplacian.requires_grad
        with torch.inference_mode():
            assert u.gradient.requires_grad
        return u.value, u.gradient, u.laplacian

    assert torch.autograd.gradcheck(derivatives, (k, y))
    twice = calculus.laplacian(lambda y: calculus.laplacian(waves(k), y), y.detach())
    assert_close(twice, waves(k)(y) * k.square().sum(-1, keepdim=True) ** 2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("functions", [1, 2])
def test_without_gradients(mode, functions):
    k, y = torch.randn(functions, 1, 2, requires_grad=True), torch.rand(4, 2)
    with mode():
        u = calculus.differentiate(waves(k), y + 0, order=2)
        assert not any(part.requires_grad for part in (u.value, u.gradient, u.laplacian))
    assert_close(u.laplacian, calculus.laplacian(waves(k), y))


def test_a_model_that_records_no_graph_is_refused():
    layer, pos = GNOConv(2, 1, 2, 0.4, mollifier="bump"), torch.rand(9, 2)
    with pytest.raises(ValueError, match="no_grad"):
        calculus.gradient(torch.no_grad()(lambda y: layer(pos, (pos, y), pos[:, 0])), pos)


def test_one_call_and_no_pass_for_each_function():
    def passes(functions):
        calls, backward = [], []

        def f(y):
            calls.append(final_order(y))
            y.register_hook(backward.append)
            return waves(torch.randn(functions, 1, 2))(y)

        u = calculus.differentiate(f, torch.rand(4, 2), order=2)
        assert u.hessian.shape[:-1] == u.gradient.shape
        assert calls == [2]
        return len(backward)

    assert passes(2) == passes(32)


def test_a_layer_matches_finite_differences_where_queries_are_sources():
    layer = GNOConv(1, 2, 2, 0.4, hidden=(8,), mollifier="bump").double()
    x, pos, weight = torch.randn(3, 30, 1).double(), torch.rand(30, 2).double(), torch.rand(30)

    def f(y):
        return layer(x, (pos, y), weight).tanh()

    steps = 1e-4 * torch.eye(2).double()
    expected = sum(f(pos + h) - 2 * f(pos) + f(pos - h) for h in steps) / 1e-8
    assert_close(calculus.laplacian(f, pos), expected, rtol=1e-4, atol=1e-4)


class Once(torch.autograd.Function):
    forward = staticmethod(lambda ctx, y: 2 * y)
    backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, g: 2 * g))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda y: y - y.mean(0), "other queries"),
        (lambda y: y.flip(0).softmax(1), "other queries"),
        (lambda y: y[:, :1].flip(0), "other queries"),
        (lambda y: y.sum(1), "unsqueeze"),
        (lambda y: (y, y), "one floating-point tensor"),
        (lambda y: y + Once.apply(y), "differentiated again"),
    ],
)
def test_functions_without_a_derivative_at_a_point_are_refused(f, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calculus.gradient(f, torch.rand(20, 2))


def test_derivatives_that_do_not_exist_are_refused():
    u = calculus.differentiate(waves(torch.randn(4, 2)), torch.rand(5, 2))
    for name, message in [("laplacian", "order=2"), ("curl", "4 in 2-D"), ("divergence", "has 4")]:
        with pytest.raises(ValueError, match=message):
            getattr(u, name)
