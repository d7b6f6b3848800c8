import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

import pygno
from pygno.datasets import airfoil_mesh
from pygno.nn import Attention, GNOConv, LocalAttention, LocalConv, MultiRadius, VaryingRadius
from pygno.ops.graph.search import count_neighbors
from pygno.testing import assert_converges

LAYERS = {
    "gno": lambda: GNOConv(2, 3, 2, 0.3, hidden=(8,), mollifier="bump"),
    "attention": lambda: LocalAttention(2, 1, 2, 0.3, mollifier="bump"),
    "conv": lambda: LocalConv(2, 3, 2, 0.3, degree=1, mollifier="bump"),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    return LAYERS[request.param]().double()


def cloud(points=50):
    return torch.randn(points, 2).double(), torch.rand(points, 2).double(), torch.rand(points)


def growing(y):
    return 0.1 + 0.5 * y[:, 0]


def with_radius(layer, radius):
    layer = copy.deepcopy(layer)
    layer.radius = radius
    return layer


def test_on_a_rung_it_is_the_layer_and_halfway_the_mean_of_two(layer):
    x, pos, weight = cloud()
    small, large = (with_radius(layer, r)(x, pos, weight) for r in (0.1, 0.3))
    varying = VaryingRadius(layer, lambda y: 0.1 * 3 ** ((3 * y[:, 0]).floor() / 2), ratio=3)
    third = (3 * pos[:, :1]).floor() / 2
    torch.testing.assert_close(varying(x, pos, weight), torch.lerp(small, large, third))
    assert layer.radius == 0.3


@given(ratio=st.floats(1.2, 4), spread=st.floats(0, 3))
def test_the_shares_of_at_most_two_near_rungs_sum_to_one(ratio, spread):
    radii = (spread * torch.randn(200)).double().exp()
    varying = VaryingRadius(LAYERS["conv"](), lambda y: radii, ratio=ratio)
    total, count = torch.zeros_like(radii), torch.zeros(200)
    for radius, at, share in varying._rungs(torch.zeros(200, 2)):
        assert (radius < ratio * radii[at]).all()
        assert (radius > radii[at] / ratio).all()
        total[at] += share
        count[at] += 1
    torch.testing.assert_close(total, torch.ones_like(total), rtol=0, atol=1e-13)
    assert count.max() <= 2


def test_the_mean_of_a_parabola_tells_the_radius():
    """With the weight (1 − t²)², the mean of x² over a ball in 1-D is y² + r² / 7."""
    mean = LocalConv(1, 1, 1, 1.0, degree=0, mollifier="quartic").double()
    torch.nn.init.ones_(mean.weight)
    pos, y = torch.linspace(-2, 3, 2001).double()[:, None], torch.rand(30, 1).double()
    out = VaryingRadius(mean, growing, ratio=1.1)(pos**2, (pos, y), torch.ones(2001))
    torch.testing.assert_close((7 * (out - y**2)).sqrt()[:, 0], growing(y), rtol=0.02, atol=0)


def test_derivatives_in_the_query_follow_the_radius_on_and_between_rungs(layer):
    x, pos, weight = cloud(25)
    y = torch.tensor([[0.4, 0.5], [0.62, 0.4], [0.75, 0.6]], dtype=torch.float64).requires_grad_()

    def call(y):
        return VaryingRadius(layer, growing)((x, x[:3]), (pos, y), weight)

    assert gradcheck(call, y, fast_mode=True)
    assert gradgradcheck(call, y, fast_mode=True)


def test_given_edges_keep_the_samples_apart(layer):
    (x, pos, weight), batch = cloud(), torch.arange(50) // 25
    multi, edges = MultiRadius(layer, [0.2, growing]).double(), pygno.radius_graph(pos, 1.2, batch)
    torch.testing.assert_close(multi(x, pos, weight, None, edges), multi(x, pos, weight, batch))


def test_several_radii_are_mixed_linearly(layer):
    x, pos, weight = cloud()
    multi = MultiRadius(layer, [0.2, 0.5, growing]).double()
    parts = with_radius(layer, 0.2), with_radius(layer, 0.5), VaryingRadius(layer, growing)
    pairs = zip(parts, multi.mix.weight.chunk(3, dim=1), strict=True)
    expected = sum(part(x, pos, weight) @ matrix.T for part, matrix in pairs)
    torch.testing.assert_close(multi(x, pos, weight), expected)


def test_no_queries_give_no_rows(layer):
    x, pos, weight = cloud()
    out = VaryingRadius(layer, growing)((x, x[:0]), (pos, pos[:0]), weight)
    assert out.shape == (0, layer.out_channels)


def test_a_layer_compiled_in_place_still_changes_its_radius():
    layer, inputs = LAYERS["conv"]().double(), cloud()
    expected = VaryingRadius(layer, growing)(*inputs)
    layer.compile(backend="eager")
    torch.testing.assert_close(VaryingRadius(layer, growing)(*inputs), expected)


def test_several_radii_converge():
    layer = GNOConv(1, 2, 2, 0.3, hidden=(16,), mollifier="quartic")
    assert_converges(MultiRadius(layer, [0.25, 0.5]), min_order=1.7)


def test_on_a_graded_airfoil_it_converges_with_a_fraction_of_the_edges():
    def radius(y):  # Grows with the distance from both ends of the chord.
        return 0.02 + 0.3 * (y.norm(dim=1) * (y - y.new_tensor([1, 0])).norm(dim=1)).sqrt()

    data = airfoil_mesh(48)
    layer = GNOConv(1, 4, 2, radius(data.pos).max(), hidden=(16,), mollifier="quartic")
    varying = VaryingRadius(layer, radius, ratio=1.5)
    report = assert_converges(varying, data, min_order=1.7)
    assert report.error < 0.05
    rungs = varying._rungs(data.pos)
    edges = sum(count_neighbors((data.pos, data.pos[at]), r).sum() for r, at, _ in rungs)
    assert edges < count_neighbors(data.pos, layer.radius).sum() / 3


@pytest.mark.parametrize(
    ("radius", "message"),
    [
        (lambda y: y[:, 0] - 0.5, "positive and finite"),
        (lambda y: y[:, 0] / 0, "positive and finite"),
        (lambda y: y, "one for each query"),
        (lambda y: 0.1, "return a tensor"),
        (torch.ones(50), "must be a function"),
    ],
)
def test_a_bad_radius_is_refused(radius, message):
    with pytest.raises((ValueError, TypeError), match=message):
        VaryingRadius(LAYERS["conv"]().double(), radius)(*cloud())


def test_bad_arguments_are_named():
    periodic = GNOConv(2, 2, 2, 0.3, period=1).double()
    for layer in (Attention(2, 1), GNOConv(2, 2, 2, None)):
        with pytest.raises(TypeError, match="layer must integrate over a ball"):
            VaryingRadius(layer, growing)
    with pytest.raises(ValueError, match="ratio"):
        VaryingRadius(periodic, growing, ratio=1)
    with pytest.raises(ValueError, match="half the period"):
        VaryingRadius(periodic, growing)(*cloud())
    with pytest.raises(ValueError, match="half the period"):
        MultiRadius(periodic, [0.1, 0.6])
    with pytest.raises(ValueError, match="radii must list"):
        MultiRadius(periodic, 0.1)
