"""Derivatives of the ball layers in their queries, which the core carries along with the value."""

import math
import warnings
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import pygno
from pygno.calculus import differentiate
from pygno.nn import GNOConv, LocalAttention, LocalConv, Mollifier
from pygno.ops.integral import fused

# The mollifiers as the manual gives them, and their smoothness.
PROFILES = {
    "bump": (lambda t: (1 - 1 / (1 - t**2)).exp(), math.inf),
    "octic": (lambda t: (1 - t**2) ** 3 * (1 + 3 * t**2), 2),
    "quartic": (lambda t: (1 - t**2) ** 2, 1),
    "cosine": (lambda t: (1 + (math.pi * t).cos()) / 2, 1),
}


def wendland(t):
    return (1 - t) ** 4 * (4 * t + 1)


MOLLIFIERS = PROFILES | {wendland: (wendland, 2)}
PARTS = ("value", "gradient", "hessian")
pytestmark = pytest.mark.filterwarnings("ignore:.*no continuous derivative")


def known(mollifier, radius=1.0, dim=2, slope=0.0):
    """The kernel 1 + slope · t₀, from an MLP whose GELU is in its linear range."""
    layer = GNOConv(1, 1, dim, radius, hidden=(1,), mollifier=mollifier, normalize=False).double()
    first, last = layer.kernel.layers
    with torch.no_grad():
        first.weight.copy_(torch.eye(dim)[:1])
        first.bias.fill_(20)
        last.weight.fill_(slope)
        last.bias.fill_(1 - 20 * slope)
    return layer


def around_one_source(layer, query):
    one = query.new_ones(1, 1)
    return differentiate(lambda y: layer(one, (0 * query[:1], y), one[0]), query, 2)


@pytest.mark.parametrize("mollifier", MOLLIFIERS)
def test_derivatives_match_the_formula(backend, mollifier):
    pos, query, x, weight = (torch.rand(s).double() for s in [(40, 2), (9, 2), (40, 1), (40,)])
    layer, profile = known(mollifier, 0.4, slope=0.5), MOLLIFIERS[mollifier][0]

    def formula(y):
        offset = (pos - y[:, None]) / 0.4
        t = offset.square().sum(2).sqrt()
        return (weight * profile(t * (t < 1)) * (t < 1) * (1 + 0.5 * offset[..., 0])) @ x

    found = differentiate(lambda y: layer(x, (pos, y), weight), query, 2)
    exact = differentiate(formula, query, 2)
    for part in PARTS:
        assert_close(getattr(found, part), getattr(exact, part), rtol=1e-7, atol=1e-7)


def test_derivatives_converge_to_those_of_the_integral(backend):
    """∫ (1 − t²)³(1 + 3t²) f = 2πr²/5 · (f + r²Δf/16) for a cubic f."""
    line = (torch.arange(160).double() + 0.5) / 160
    pos, query = torch.cartesian_prod(line, line), 0.4 + 0.2 * torch.rand(3, 2).double()
    layer, weight = known("octic", 0.3), pos.new_full([len(pos)], 160.0**-2)

    def f(y):
        return y[:, :1] ** 2 * y[:, 1:]

    found = differentiate(lambda y: layer(f(pos), (pos, y), weight), query, 2)
    exact = differentiate(
        lambda y: 0.4 * math.pi * 0.09 * (f(y) + 0.09 * 2 * y[:, 1:] / 16), query, 2
    )
    for part in PARTS:
        assert_close(getattr(found, part), getattr(exact, part), rtol=0, atol=2e-4)


@pytest.mark.parametrize("mollifier", MOLLIFIERS)
def test_derivatives_are_continuous_at_the_edge_as_far_as_declared(backend, mollifier):
    smoothness = Mollifier(mollifier).smoothness
    assert smoothness == MOLLIFIERS[mollifier][1]
    # Without the first, all outputs are rounding, and the check for mixed rows has no scale.
    places = torch.tensor([[0.5], [1 - 1e-7], [1], [1 + 1e-7]], dtype=torch.float64)
    query = places * torch.eye(2)[0]
    found = around_one_source(known(mollifier, slope=0.5), query)
    for order, part in enumerate(PARTS):
        jump = getattr(found, part)[1:].diff(dim=0).abs().max()
        assert jump < 1e-4 if order <= smoothness else jump > 1


@pytest.mark.parametrize(
    ("mollifier", "curvature"),
    [("bump", -2), ("octic", 0), ("quartic", -4), ("cosine", -(math.pi**2) / 2), (wendland, -20)],
)
@pytest.mark.parametrize("gap", [0, 1e-170, 1e-17, 1e-12])
def test_a_query_on_a_source(backend, mollifier, curvature, gap):
    found = around_one_source(known(mollifier), torch.full((1, 2), gap, dtype=torch.float64))
    expected = torch.ones(()), torch.zeros(2), curvature * torch.eye(2)
    for part, value in zip(PARTS, expected, strict=True):
        assert_close(getattr(found, part)[0, 0], value.double(), rtol=0, atol=1e-6)


@given(
    dim=st.integers(1, 3),
    order=st.integers(1, 2),
    kernel=st.sampled_from(["scalar", "diagonal", "full"]),
    hidden=st.sampled_from([(3,), (17, 9), (16, 16, 5)]),
    channels=st.sampled_from([(1, 1), (3, 17), (18, 2)]),
    inputs=st.sets(st.sampled_from(["source_pos", "source_x", "query_pos"])),
    normalize=st.booleans(),
    period=st.sampled_from([None, 2.0]),
    room=st.sampled_from([0, fused.MIXING_BYTES]),
)
def test_the_core_gives_the_derivatives_and_their_gradients_of_the_reference(
    fast_backend, dim, order, kernel, hidden, channels, inputs, normalize, period, room
):
    options = {"kernel": kernel, "hidden": hidden, "normalize": normalize, "period": period}
    layer = GNOConv(*channels, dim, 0.7, mollifier="octic", kernel_inputs=sorted(inputs), **options)
    layer, x = layer.double(), torch.randn(2, 30, channels[0]).double().requires_grad_()
    pos, weight = torch.rand(30, dim).double(), torch.rand(30).double()
    query = torch.cat([torch.rand(4, dim), pos[:1], pos[:1] + 5])

    def results():
        u = differentiate(lambda y: layer(x, (pos, y), weight).tanh(), query, order)
        parts = [getattr(u, part) for part in PARTS[: order + 1]]
        loss = sum(part.sin().sum() for part in parts)
        return *parts, *torch.autograd.grad(loss, [x, *layer.parameters()])

    with mock.patch.object(fused, "MIXING_BYTES", room):
        found = results()
    with pygno.use_backend("reference"):
        assert_close(found, results(), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("make", [GNOConv, LocalConv, LocalAttention])
@pytest.mark.parametrize("distance", [0.994, 0.9989])
def test_a_lone_source_near_the_edge_in_single_precision(backend, make, distance):
    """Normalising cancels its mollifier, whose derivatives are huge there."""
    layer, plain = (make(2, 2, 2, 1.0, mollifier=mollifier) for mollifier in ("bump", None))
    plain.load_state_dict(layer.state_dict())
    x, pos, query = torch.randn(1, 2), torch.zeros(1, 2), torch.tensor([[distance, 0]])
    with mock.patch.object(plain, "_check_smoothness"):  # No source crosses its edge here.
        found, expected = (
            pygno.calculus.laplacian(lambda y, f=f: f((x, x), (pos, y), torch.ones(1)), query)
            for f in (layer, plain)
        )
    assert_close(found, expected, rtol=1e-3, atol=1e-3)


def laplacian_loss(layer, points=50, dtype=torch.float64):
    torch.manual_seed(1)
    x, pos, query = (torch.rand(points, 2).to(dtype) for _ in range(3))
    u = differentiate(lambda y: layer.to(dtype)(x, (pos, y), x[:, 0]), query, 2)
    return u.laplacian.square().mean()


def test_nothing_is_kept_for_each_edge_and_channel():
    layer, sizes = GNOConv(2, 2, 2, 2.0, hidden=(4,), mollifier="octic"), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        laplacian_loss(layer)
    assert [size for size in sizes if size >= 50 * 50] == [50 * 50]  # the graph itself


def test_single_precision_and_a_second_derivative_in_the_parameters(fast_backend):
    layer = GNOConv(2, 2, 2, 0.5, hidden=(6, 6), mollifier="bump")

    def results(dtype):
        loss = laplacian_loss(layer, 20, dtype)
        leaf = layer.kernel.layers[0].weight
        (first,) = torch.autograd.grad(loss, leaf, create_graph=True)
        return [x.double() for x in (loss, first, *torch.autograd.grad(first.square().sum(), leaf))]

    found = results(torch.float32)
    with pygno.use_backend("reference"):
        for a, b in zip(found, results(torch.float64), strict=True):
            assert_close(a, b, rtol=0, atol=1e-4 * b.abs().max().item())


def test_a_third_derivative_and_moved_queries_are_right():
    layer = GNOConv(1, 1, 2, 0.8, hidden=(5,), mollifier="bump").double()
    x, pos, query = (torch.rand(shape).double() for shape in [(20, 1), (20, 2), (4, 2)])
    warp = nn.Linear(2, 2).double()

    def results():
        def f(y):
            return layer(x, (pos, y), x[:, 0])

        third = pygno.calculus.gradient(lambda y: pygno.calculus.laplacian(f, y), query)
        curved = pygno.calculus.hessian(lambda y: f(y.square()), query)
        warped = pygno.calculus.laplacian(lambda y: f(y + warp(y) / 9), query)
        return third, curved, warped, *torch.autograd.grad(warped.sum(), warp.weight)

    found = results()
    with pygno.use_backend("reference"):
        assert_close(found, results())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_function_that_takes_a_derivative_of_its_own(fast_backend, mode):
    layer = GNOConv(1, 1, 2, 0.8, hidden=(5,), mollifier="bump").double()
    x, pos, query = (torch.rand(shape).double() for shape in [(20, 1), (20, 2), (4, 2)])

    def potential(y):
        return layer(x, (pos, y), x[:, 0])

    def velocity(y):
        return torch.autograd.grad(potential(y).sum(), y, create_graph=True)[0]

    with mode():
        found = pygno.calculus.divergence(velocity, query)
    assert_close(found, pygno.calculus.laplacian(potential, query))


def test_nested_calls_run_the_layer_once(fast_backend):
    layer, pos, calls = GNOConv(2, 1, 2, 0.8, mollifier="bump"), torch.rand(9, 2), []
    layer.register_forward_hook(lambda *_: calls.append(None))

    def velocity(y):
        return pygno.calculus.curl(lambda z: layer(pos, (pos, z), pos[:, 0]), y)

    assert pygno.calculus.divergence(velocity, pos).abs().max() < 1e-4
    assert len(calls) == 1


@pytest.mark.parametrize("make", [GNOConv, LocalConv, LocalAttention])
@pytest.mark.parametrize(
    ("mollifier", "smoothness"), [(None, -1), (lambda t: 1 - t, 0), ("quartic", 1), ("octic", 2)]
)
def test_a_derivative_that_jumps_warns_and_a_higher_one_is_refused(make, mollifier, smoothness):
    layer, x = make(2, 2, 2, 0.5, mollifier=mollifier), torch.rand(9, 2)
    for order in range(smoothness + 2, 3):
        with pytest.raises(ValueError, match=f"no derivative of order {order}"):
            differentiate(lambda y: layer((x, y), (x, y), x[:, 0]), x, order)
    for order in range(min(smoothness + 2, 3)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            differentiate(lambda y: layer((x, y), (x, y), x[:, 0]), x, order)
        expected = f"no continuous derivative of order {order}"
        assert [expected in str(w.message) for w in caught] == [True] * (order > max(smoothness, 0))


@pytest.mark.parametrize("name", PROFILES)
def test_a_function_of_your_own_is_tabulated_and_its_smoothness_measured(name):
    profile, smoothness = PROFILES[name]
    t, own = torch.linspace(0, 1.2, 601).double(), Mollifier(profile)
    assert_close(own(t), Mollifier(name)(t), rtol=0, atol=1e-6)
    assert own.smoothness == min(smoothness, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda t: 1 - t, 1), "has only 0"),
        ((lambda t: (t < 0.3).double(),), "too rough near t = 0.3"),
        ((lambda t: 0.5 - t,), "not negative"),
        ((lambda t: 1.0,), "tensor"),
        ((lambda t: t * nn.Parameter(torch.ones(())),), "cannot be learned"),
    ],
)
def test_bad_mollifiers_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Mollifier(*arguments)


def test_a_kept_output_is_not_differentiated_beyond_its_order():
    layer, pos, kept = GNOConv(2, 1, 2, 0.8, mollifier="bump"), torch.rand(9, 2), []

    def f(y):
        kept.extend([y, layer(pos, (pos, y), pos[:, 0])])
        return kept[1]

    gradient = differentiate(f, pos, 1).gradient
    with pytest.raises(RuntimeError, match="Raise the order"):
        torch.autograd.grad(kept[1].sum(), kept[0], create_graph=True)
    gradient.square().sum().backward()
    assert layer.kernel.layers[0].weight.grad.any()
