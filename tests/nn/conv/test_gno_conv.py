"""GNOConv's values, against dense sums and closed forms."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import j0
from torch import nn
from torch.nn.functional import gelu

import pygno
from pygno.nn import GNOConv

PROFILES = {
    None: lambda t: torch.ones_like(t),
    "bump": lambda t: torch.exp(1 - 1 / (1 - t**2)),
    "octic": lambda t: (1 - t**2) ** 3 * (1 + 3 * t**2),
    "quartic": lambda t: (1 - t**2) ** 2,
    "cosine": lambda t: (1 + torch.cos(math.pi * t)) / 2,
}


class Known(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def dense(layer, x, source, query, weight):
    """Algorithm 3 of the paper, on all pairs, for one function."""
    offset = (source - query[:, None]) / layer.radius
    t = offset.norm(dim=-1)
    c = weight * torch.where(t <= 1, PROFILES[layer.mollifier](t.clamp(max=1 - 1e-9)), 0)
    if layer.normalize:
        c = c / c.sum(1, keepdim=True).clamp(min=1e-300)
    first, *rest = layer.kernel.layers
    z = first(offset)
    if layer.kernel_inputs:
        z = z + layer.kernel.source(torch.cat([source, x], 1)) + layer.kernel.query(query)[:, None]
    for linear in rest:
        z = linear(gelu(z))
    if layer.kernel.kind == "full":
        return torch.einsum("ji,jioc,ic->jo", c, z.unflatten(2, (-1, x.shape[1])), x)
    return layer.project((c[..., None] * z * layer.lift(x)).sum(1))


@given(
    seed=st.integers(0, 2**32),
    channels=st.tuples(*[st.sampled_from([1, 3, 8, 17, 32])] * 2),
    dim=st.integers(1, 4),
    hidden=st.lists(st.sampled_from([1, 5, 16, 40, 64, 83]), min_size=1, max_size=3),
    kernel=st.sampled_from(["scalar", "diagonal", "full"]),
    mollifier=st.sampled_from([None, "octic", "quartic", "cosine"]),
    normalize=st.booleans(),
    inputs=st.sampled_from([(), ("source_pos", "source_x", "query_pos")]),
    functions=st.integers(1, 3),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_values_and_gradients_match_the_dense_sum(
    backend, seed, channels, dim, hidden, kernel, mollifier, normalize, inputs, functions, dtype
):
    torch.manual_seed(seed)
    options = {"hidden": hidden, "kernel": kernel, "mollifier": mollifier, "normalize": normalize}
    layer = GNOConv(*channels, dim, 0.6, kernel_inputs=inputs, **options)
    x, weight = torch.randn(functions, 130, channels[0]), torch.rand(130) + 0.1
    source, query = torch.rand(130, dim), torch.rand(9, dim)
    grad = torch.randn(functions, 9, channels[1])

    def with_gradients(dtype, function):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in (x, source, query, weight)]
        layer.to(dtype)
        out = function(*leaves)
        return out, *torch.autograd.grad(out, [*leaves, *layer.parameters()], grad.to(dtype))

    actual = with_gradients(dtype, lambda x, s, q, w: layer(x, (s, q), w))
    expected = with_gradients(
        torch.float64, lambda x, *a: torch.stack([dense(layer, f, *a) for f in x])
    )
    tolerance = 3e-5 if dtype == torch.float32 else 1e-11
    for a, b in zip(actual, expected, strict=True):
        torch.testing.assert_close(
            a.double(), b, rtol=0, atol=tolerance * (1 + b.abs().max().item())
        )


@pytest.mark.parametrize(("dtype", "ulps"), [(torch.float32, 3), (torch.float64, 8)])
def test_gelu_and_its_slope_are_right_to_rounding(fast_backend, dtype, ulps):
    layer = GNOConv(1, 1, 1, 0.5, hidden=[1], kernel_inputs=["source_x"], multiply=False).to(dtype)
    for name, parameter in layer.named_parameters():
        nn.init.constant_(parameter, name.endswith("weight"))
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e30, 1e30])]).to(dtype)[:, None]
    out = layer(x.requires_grad_(), torch.arange(4003.0)[:, None], torch.ones(4003))
    exact = x.detach().double()
    cdf, pdf = torch.special.ndtr(exact), torch.exp(-(exact**2) / 2) / math.sqrt(2 * math.pi)
    bound = ulps * torch.finfo(dtype).eps
    assert ((out - exact * cdf).abs() <= bound * exact.abs().clamp(max=1e30)).all()
    assert ((torch.autograd.grad(out.sum(), x)[0] - (cdf + exact * pdf)).abs() <= bound).all()


def graded_square(cells):
    line = torch.linspace(0, 1, cells + 1, dtype=torch.float64)
    line = (line + line**2) / 2
    weight = torch.nn.functional.pad(line.diff(), (0, 1)) + torch.nn.functional.pad(
        line.diff(), (1, 0)
    )
    return torch.cartesian_prod(line, line), torch.outer(weight, weight).flatten() / 4


def constant_kernel(layer):
    nn.init.zeros_(layer.kernel.layers[-1].weight)
    nn.init.ones_(layer.kernel.layers[-1].bias)
    return layer


@pytest.mark.parametrize("mollifier", ["bump", "octic", "quartic", "cosine"])
@pytest.mark.parametrize("fused", [True, False])
def test_mollified_integral_of_a_wave_converges_at_second_order(backend, mollifier, fused):
    """A radial kernel multiplies a plane wave by its Hankel transform."""
    radius, wave = 0.3, torch.tensor([3.0, 4.0], dtype=torch.float64)
    options = {"mollifier": mollifier, "normalize": False}
    if fused:
        layer = constant_kernel(GNOConv(1, 1, 2, radius, hidden=[4], **options)).double()
    else:
        layer = GNOConv(1, 1, 2, radius, kernel=Known(lambda d: 1 + d.square().sum(1)), **options)

    def radial(t):
        profile = PROFILES[mollifier](torch.tensor(t, dtype=torch.float64)).item()
        return profile * (1 if fused else 1 + t**2) * j0(5 * radius * t) * t

    query = 0.3 + 0.4 * torch.rand(12, 2, dtype=torch.float64)
    exact = 2 * math.pi * radius**2 * quad(radial, 0, 1)[0] * torch.cos(query @ wave)
    errors = []
    for cells in (80, 160):
        pos, weight = graded_square(cells)
        out = layer(torch.cos(pos @ wave)[:, None], (pos, query), weight)
        errors.append((out[:, 0] - exact).norm().item() / exact.norm().item())
    assert errors[1] < 1e-4
    assert math.log2(errors[0] / errors[1]) > 1.9


@pytest.mark.parametrize("cells", [20, 40, 80])
def test_mollifier_and_weights_together_have_one_limit(backend, cells):
    layer = constant_kernel(GNOConv(1, 1, 2, 0.3, mollifier="quartic", normalize=False)).double()
    pos, weight = graded_square(cells)
    out = layer(torch.ones_like(pos[:, :1]), (pos, torch.full((1, 2), 0.5)), weight)
    assert out.item() == pytest.approx(math.pi * 0.3**2 / 3, rel=3e-3)


def test_global_integral_with_a_known_kernel_and_bias(backend):
    """The integral of x₀ y₁ f(x) with f = x₁ over the unit square is y₁ / 4."""
    kernel, bias = Known(lambda z: z[:, 2] * z[:, 5]), Known(lambda y: y[:, :1] ** 2)
    inputs = ("query_pos", "source_pos")
    layer = GNOConv(1, 1, 2, None, kernel=kernel, kernel_inputs=inputs, bias=bias, normalize=False)
    (pos, weight), query = graded_square(10), 5 * torch.rand(7, 2, dtype=torch.float64)
    out = layer(pos[:, 1:], (pos, query), weight)
    torch.testing.assert_close(out, query[:, 1:] / 4 + query[:, :1] ** 2)


def test_general_form_with_a_known_kernel(backend):
    """The integral of f(x) - f(y) with f = x₀ over the unit square is 1/2 - y₀."""
    kernel, inputs = Known(lambda z: z[:, 2] - z[:, 3]), ("source_x", "query_x")
    layer = GNOConv(1, 1, 2, 2.0, kernel=kernel, kernel_inputs=inputs, multiply=False)
    pos, weight = graded_square(6)
    torch.testing.assert_close(layer(pos[:, :1], pos, weight), 0.5 - pos[:, :1])


def test_a_period_makes_the_output_periodic(backend):
    inputs = ("source_pos", "query_pos")
    layer = GNOConv(2, 2, 2, 0.4, period=[1, None], kernel_inputs=inputs, bias="mlp").double()
    x, pos, weight = torch.randn(90, 2).double(), torch.rand(90, 2).double(), torch.rand(90)
    moved = pos + torch.randint(-3, 4, (90, 1)) * torch.tensor([1, 0])
    torch.testing.assert_close(layer(x, moved, weight), layer(x, pos, weight))


@pytest.mark.parametrize("kernel", ["scalar", "diagonal", "full"])
@pytest.mark.parametrize("normalize", [False, True])
def test_empty_and_weightless_balls_give_zero(backend, kernel, normalize):
    layer = GNOConv(2, 3, 1, 1.0, kernel=kernel, normalize=normalize, mollifier="quartic")
    leaves = (
        torch.ones(2, 2),
        torch.tensor([[0.0], [0.5]]),
        torch.tensor([[0.2], [9.0]]),
        torch.zeros(2),
    )
    x, source, query, weight = (tensor.requires_grad_() for tensor in leaves)
    out = layer(x, (source, query), weight)
    assert (out == 0).all()
    assert all(
        g.isfinite().all() for g in torch.autograd.grad(out.sum(), [*leaves, *layer.parameters()])
    )


@pytest.mark.parametrize(("functions", "sources", "queries"), [(1, 0, 3), (1, 3, 0), (0, 3, 3)])
@pytest.mark.parametrize("kernel", ["diagonal", "full"])
def test_nothing_to_integrate(backend, functions, sources, queries, kernel):
    layer = GNOConv(2, 3, 1, 1.0, kernel=kernel, kernel_inputs=["source_x"])
    pos = torch.rand(sources, 1), torch.rand(queries, 1)
    out = layer(torch.ones(functions, sources, 2), pos, torch.ones(sources))
    assert torch.equal(out, torch.zeros(functions, queries, 3))
    assert not any(g.any() for g in torch.autograd.grad(out.sum(), list(layer.parameters())))


@pytest.mark.parametrize("distance", [0.9, 0.994, 0.9989, 0.9999, 1.0])
@pytest.mark.parametrize("create_graph", [False, True])
def test_bump_with_one_source_near_the_edge(backend, distance, create_graph):
    layer = constant_kernel(GNOConv(1, 1, 1, 1.0, mollifier="bump"))
    leaves = (
        torch.full((1, 1), 3.0),
        torch.full((1, 1), distance),
        torch.zeros(1, 1),
        torch.full((1,), 1e-9),
    )
    x, source, query, weight = (tensor.requires_grad_() for tensor in leaves)
    out = layer(x, (source, query), weight)
    assert out.item() == pytest.approx(3 if distance < 0.999 else 0)
    grads = torch.autograd.grad(out, leaves, create_graph=create_graph)
    grads += torch.autograd.grad(grads[2], query) if create_graph else ()
    assert all(grad.isfinite().all() for grad in grads)


def test_float64_positions_far_away_serve_a_float32_layer(backend):
    layer = GNOConv(2, 2, 2, 0.3, mollifier="cosine")
    x, pos, weight = torch.randn(99, 2), torch.rand(99, 2, dtype=torch.float64), torch.rand(99)
    torch.testing.assert_close(layer(x, pos + 5e6, weight), layer(x, pos, weight))


@pytest.mark.parametrize(("kernel", "room"), [("diagonal", 0), ("full", 0), ("full", 2**20)])
def test_large_graphs_cross_blocks_and_threads(fast_backend, monkeypatch, kernel, room):
    monkeypatch.setattr(pygno.ops.integral.fused, "MIXING_BYTES", room)
    monkeypatch.setattr(pygno.ops.integral.fused, "MOMENT_BYTES", 2**14)
    monkeypatch.setattr(pygno.ops.integral.fused, "GPU_MOMENT_BYTES", 2**16)
    layer = GNOConv(
        3, 3, 2, 0.15, hidden=[8], kernel=kernel, kernel_inputs=["source_pos", "query_pos"]
    )
    leaves = torch.randn(2, 900, 3), torch.rand(900, 2) ** 2, torch.rand(900)
    leaves = [tensor.double().requires_grad_() for tensor in leaves]
    leaves += layer.double().parameters()
    out = layer(*leaves[:3])
    with pygno.use_backend("reference"):
        expected = layer(*leaves[:3])
    results = [(y, torch.autograd.grad(y.square().sum(), leaves)) for y in (out, expected)]
    torch.testing.assert_close(*results)
