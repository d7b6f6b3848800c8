import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

import pygno
from pygno.nn import LocalConv
from pygno.ops.graph.search import count_neighbors
from pygno.testing import assert_converges


def cloud(points=40, dim=2, channels=2):
    return (
        torch.randn(points, channels).double(),
        torch.rand(points, dim).double(),
        torch.rand(points).double() / points,
    )


def legendre(t, degree):
    return torch.special.legendre_polynomial_p(t, degree)


@given(
    dim=st.integers(1, 3),
    degree=st.integers(0, 4),
    groups=st.integers(1, 2),
    basis=st.sampled_from(["isotropic", "anisotropic"]),
    normalize=st.booleans(),
    period=st.sampled_from([None, 1]),
    queries=st.integers(0, 9),
)
def test_it_is_the_sum_over_all_pairs(dim, degree, groups, basis, normalize, period, queries):
    options = {"basis": basis, "degree": degree, "groups": groups, "normalize": normalize}
    layer = LocalConv(4, 6, dim, 0.4, mollifier="quartic", period=period, bias=True, **options)
    torch.nn.init.normal_(layer.double().bias)
    (x, pos, weight), y = cloud(30, dim, 4), 2 * torch.rand(queries, dim).double()
    offset = pos - y[:, None]
    t = (offset - offset.round() if period else offset) / 0.4
    q = t.square().sum(-1)
    c = weight * (1 - q).clamp(min=0) ** 2
    c = (c / c.sum(1, keepdim=True)).nan_to_num() if normalize else c
    powers = [p for p in itertools.product(range(degree + 1), repeat=dim) if sum(p) <= degree]
    psi = {
        "isotropic": [legendre(2 * q - 1, k) for k in range(degree + 1)],
        "anisotropic": [legendre(t, torch.tensor(p)).prod(-1) for p in powers],
    }[basis]
    matrices = [torch.block_diag(*w.chunk(groups)) for w in layer.weight.unbind(2)]
    expected = sum((c * p) @ x @ w.T for p, w in zip(psi, matrices, strict=True)) + layer.bias
    torch.testing.assert_close(layer(x, (pos, y), weight), expected)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_linear_kernel_measures_the_gradient(dim):
    """With the weight (1 − |t|²)² on the unit ball, the mean of t₁² is 1 / (dim + 6)."""
    layer = LocalConv(1, 1, dim, 0.4, degree=1, mollifier="quartic").double()
    layer.weight.data = torch.eye(dim + 1).double()[-1].view(1, 1, -1)  # The kernel t₁.
    pos = torch.cartesian_prod(*[torch.linspace(0, 1, 31).double()] * dim).view(-1, dim)
    y = 0.4 + 0.2 * torch.rand(5, dim).double()
    out = layer(3 * pos[:, :1] + pos[:, 1:].sum(1, True), (pos, y), torch.ones(len(pos)))
    torch.testing.assert_close(out, torch.full_like(out, 3 * 0.4 / (dim + 6)), rtol=5e-3, atol=0)


def test_an_isotropic_kernel_does_not_notice_a_rotation():
    layer, (x, pos, weight) = LocalConv(2, 3, 3, 0.5, basis="isotropic").double(), cloud(dim=3)
    rotation = torch.linalg.qr(torch.randn(3, 3).double()).Q
    torch.testing.assert_close(layer(x, pos @ rotation, weight), layer(x, pos, weight))


@pytest.mark.parametrize(("basis", "dim"), [("isotropic", 1), ("anisotropic", 2)])
def test_it_converges_at_second_order(basis, dim):
    layer = LocalConv(1, 2, dim, 0.4, basis=basis, degree=2, mollifier="quartic")
    assert_converges(layer, min_order=1.7)


def test_first_and_second_derivatives_are_right_where_queries_meet_sources():
    layer = LocalConv(2, 2, 2, 0.6, degree=2, mollifier="octic").double()
    x, pos, weight = cloud(8)
    y = torch.cat([pos[:3], torch.tensor([[5.0, 5.0]])])  # The last ball is empty.

    def call(x, pos, y, weight, parameter):
        return torch.func.functional_call(layer, {"weight": parameter}, (x, (pos, y), weight))

    inputs = [t.detach().requires_grad_() for t in (x, pos, y, weight, layer.weight)]
    assert gradcheck(call, inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(call, inputs, fast_mode=True)
    # With a constant geometry the backward pass takes another way.
    constant = (inputs[0], pos, y, weight, inputs[-1])
    assert gradcheck(call, constant, fast_mode=True)
    assert gradgradcheck(call, constant, fast_mode=True)


def test_the_hessian_at_a_source_is_that_of_the_kernel():
    """P₁(2q − 1) (1 − q)² = −1 + 4q + O(q²), whose Hessian in t is 8 I."""
    options = {"basis": "isotropic", "degree": 1, "mollifier": "quartic", "normalize": False}
    layer = LocalConv(1, 1, 2, 1.0, **options)
    layer.weight.data = torch.tensor([[[0.0, 1.0]]])

    def at(y):
        return layer(torch.ones(1, 1), (torch.zeros(1, 2), y[None]), torch.ones(1)).sum()

    torch.testing.assert_close(torch.func.hessian(at)(torch.zeros(2)), 8 * torch.eye(2))


def test_a_ball_with_a_faint_weight_has_finite_gradients():
    layer, y = LocalConv(1, 1, 1, 1.0, mollifier="bump"), torch.tensor([[0.994]]).requires_grad_()
    out = layer(torch.ones(1, 1), (torch.zeros(1, 1), y), torch.ones(1))
    kernel = layer.weight.flatten() @ legendre(-y.detach().flatten(), torch.arange(4))
    torch.testing.assert_close(out.sum(), kernel)
    assert torch.autograd.grad(out.sum(), y)[0].isfinite().all()


def test_longer_edges_change_nothing():
    layer, (x, pos, weight) = LocalConv(2, 3, 2, 0.3).double(), cloud()
    edges = pygno.radius_graph(pos, 0.7).as_tensor().flip(1)
    torch.testing.assert_close(layer(x, pos, weight, None, edges), layer(x, pos, weight))


def test_nothing_is_saved_for_each_edge_and_channel():
    layer, (x, pos, weight) = LocalConv(32, 32, 2, 0.5, degree=1).double(), cloud(200, 2, 32)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda _: x):
        layer(x.requires_grad_(), pos.requires_grad_(), weight)
    assert max(sizes) <= 2 * count_neighbors(pos, 0.5).sum()


def test_half_precision_is_summed_in_float32():
    layer, (x, pos, weight) = LocalConv(2, 3, 2, 0.3).bfloat16(), cloud()
    out = layer(x.bfloat16(), pos, weight)
    assert torch.equal(out, layer.float()(x.bfloat16().float(), pos, weight).bfloat16())


def test_stored_matrices_serve_other_layers_and_are_not_computed_again(backend, monkeypatch):
    layer, (x, pos, weight) = LocalConv(2, 3, 2, 0.3).double(), cloud()
    expected = layer(x.requires_grad_(), pos, weight)
    with torch.inference_mode():
        matrices = LocalConv(5, 1, 2, 0.3).double().matrices(pos.clone(), weight.clone())
    monkeypatch.setattr(LocalConv, "_assemble", None)
    out = layer(x, pos, weight, matrices=matrices)
    a, b = (torch.autograd.grad(o.sin().sum(), [x, layer.weight]) for o in (out, expected))
    torch.testing.assert_close((out, a), (expected, b))


@pytest.mark.parametrize("moving", [1, 2])
def test_stored_matrices_do_not_hide_the_geometry_from_derivatives(moving):
    layer, inputs = LocalConv(2, 3, 2, 0.3, mollifier="quartic").double(), cloud()
    matrices = layer.matrices(*inputs[1:])

    def loss(value, **options):
        return layer(*inputs[:moving], value, *inputs[moving + 1 :], **options).sin().sum()

    leaf = inputs[moving].clone().requires_grad_()
    expected = torch.autograd.grad(loss(leaf), leaf)[0]
    torch.testing.assert_close(
        torch.autograd.grad(loss(leaf, matrices=matrices), leaf)[0], expected
    )
    torch.testing.assert_close(torch.func.grad(loss)(inputs[moving], matrices=matrices), expected)


@pytest.mark.parametrize("name", ["pos", "quad_weight", "batch"])
def test_stored_matrices_notice_a_change_that_torch_does_not_count(name):
    layer, (x, pos, weight) = LocalConv(2, 3, 2, 0.3).double(), cloud()
    geometry = {"pos": pos, "quad_weight": weight, "batch": torch.zeros(40).long()}
    matrices = layer.matrices(**geometry)
    geometry[name].numpy()[-1] += 1
    with pytest.raises(ValueError, match=f"differs in its {name}"):
        layer(x, **geometry, matrices=matrices)


@pytest.mark.parametrize(
    "change",
    [
        {"radius": 0.2},
        {"basis": "isotropic"},
        {"degree": 2},
        {"mollifier": "bump"},
        {"normalize": False},
        {"period": 1},
    ],
)
def test_stored_matrices_refuse_another_kind_of_layer(change):
    x, pos, weight = cloud()
    matrices = LocalConv(2, 3, 2, 0.3).double().matrices(pos, weight)
    other = LocalConv(2, 3, 2, **{"radius": 0.3, **change}).double()
    with pytest.raises(ValueError, match=f"differs in its .*{next(iter(change))}"):
        other(x, pos, weight, matrices=matrices)


def test_stored_matrices_refuse_a_higher_precision():
    layer, (x, pos, weight) = LocalConv(2, 3, 2, 0.3), cloud()
    matrices = layer.matrices(pos, weight)
    with pytest.raises(ValueError, match="differs in its dtype"):
        layer.double()(x, pos, weight, matrices=matrices)


@pytest.mark.parametrize(
    "bad", [{"basis": "hats"}, {"degree": -1}, {"groups": 2}, {"bias": "mlp"}, {"radius": math.inf}]
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LocalConv(2, 3, 2, **{"radius": 0.3, **bad})
