import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box

import pygno
from pygno.nn import Attention, LocalAttention


def sample(points=40, channels=6, dim=2, dtype=torch.float64):
    shapes = (points, channels), (points, dim), (points,)
    return [torch.rand(shape, dtype=dtype).add(0.01) for shape in shapes]


def brute_force(layer, x, pos, weight):
    """The docstring's formula, on all pairs, for the quartic mollifier or none."""
    q, k, v = (f(x).unflatten(1, (layer.heads, -1)) for f in (layer.query, layer.key, layer.value))
    offset = (pos[None] - pos[:, None]) / layer.radius
    squared = offset.square().sum(-1)
    terms = torch.cat([offset, squared[..., None]], -1)
    slope = layer.slope(x).unflatten(1, (layer.heads, -1))
    score = torch.einsum("jhc,ihc->jih", q, k) / math.sqrt(q.shape[-1])
    score = score + torch.einsum("jht,jit->jih", slope, terms)
    coefficient = weight * (squared <= 1) * ((1 - squared) ** 2 if layer.mollifier else 1)
    p = (score + coefficient.log()[..., None]).softmax(1)
    looked_at = torch.einsum("jih,jit->jht", p, terms).flatten(1)
    return layer.out(torch.einsum("jih,ihc->jhc", p, v).flatten(1)) + layer.position_out(looked_at)


@given(
    heads=st.integers(1, 3),
    width=st.sampled_from([1, 3, 8, 17, 40]),
    dim=st.sampled_from([1, 2, 3, 8, 9]),
    points=st.integers(1, 100),
    mollifier=st.sampled_from([None, "quartic"]),
)
def test_matches_the_formula(backend, heads, width, dim, points, mollifier):
    layer = LocalAttention(heads * width, heads, dim, 0.5 * dim**0.5, mollifier=mollifier).double()
    inputs = sample(points, heads * width, dim)
    torch.testing.assert_close(layer(*inputs), brute_force(layer, *inputs), rtol=0, atol=1e-12)


def test_a_ball_that_covers_the_domain_gives_attention(backend):
    everywhere = Attention(6, 2).double()
    local = LocalAttention(6, 2, 2, 2.0, position=False).double()
    local.load_state_dict(everywhere.state_dict())
    (x, pos, weight), (query_x, query, _) = sample(150), sample(9)
    for inputs in [(x, pos, weight), ((x, query_x), (pos, query), weight)]:
        torch.testing.assert_close(local(*inputs), everywhere(*inputs), rtol=0, atol=1e-12)


def test_the_position_terms_give_the_moments_of_a_gaussian(backend):
    layer = LocalAttention(2, 1, 1, 1.0).double()
    mean, variance = 0.1, 0.01
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.zero_()
        layer.slope.bias.copy_(torch.tensor([mean / variance, -0.5 / variance]))
        layer.position_out.weight.copy_(torch.eye(2))
    pos = torch.linspace(-1, 1, 201, dtype=torch.float64)[:, None]
    x = pos.new_zeros(201, 2)
    out = layer((x, x[:1]), (pos, pos.new_zeros(1, 1)), pos.new_ones(201))
    assert out[0].tolist() == pytest.approx([mean, mean**2 + variance], abs=1e-12)


@pytest.mark.parametrize("scale", [1, 30, 1e4, 1e15])
def test_large_scores_and_weights_of_all_sizes(backend, scale):
    layer = LocalAttention(6, 2, 2, 0.6, mollifier="quartic")
    x, pos, _ = sample(150, dtype=torch.float32)
    weight = 10 ** (-12 * torch.rand(150)) * (torch.arange(150) % 7 > 0)
    with torch.no_grad():
        layer.key.weight *= scale
    leaves = [tensor.requires_grad_() for tensor in (x, pos, weight)]
    out = layer(*leaves)
    grads = torch.autograd.grad(out.sum(), [*leaves, *layer.parameters()])
    assert all(grad.isfinite().all() for grad in grads)
    expected = brute_force(layer.double(), *(tensor.double() for tensor in leaves))
    torch.testing.assert_close(out.double(), expected, rtol=0, atol=min(scale, 1e3) * 1e-6)


def test_a_weight_below_the_range_of_float32_still_counts(backend):
    layer = LocalAttention(2, 1, 1, 1.0, mollifier="bump", position=False)
    x, pos = torch.randn(1, 2), torch.tensor([[0.998]], requires_grad=True)
    out = layer((x, x), (pos, torch.zeros(1, 1)), torch.ones(1))
    torch.testing.assert_close(out, layer.out(layer.value(x)))
    assert torch.autograd.grad(out.sum(), pos)[0].isfinite().all()


def test_a_ball_without_weight_gives_the_bias(backend):
    layer = LocalAttention(6, 2, 2, 0.3).double()
    x, pos, weight = sample(5)
    leaves = [tensor.requires_grad_() for tensor in (x, pos, 0 * weight)]
    query = torch.cat([pos[:2], pos[:1] + 9])
    out = layer((x, x[:3]), (pos, query), leaves[2])
    assert torch.equal(out, layer.out.bias.expand(3, -1))
    assert not any(grad.any() for grad in torch.autograd.grad(out.sum(), leaves))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(backend, dtype):
    layer = LocalAttention(6, 2, 2, 0.6)
    x, pos, weight = sample(150, dtype=torch.float32)
    weight = weight**6 * 1e-9
    with torch.autocast(x.device.type, dtype):
        out = layer(x, pos, weight)
    expected = layer(x, pos, weight)
    torch.testing.assert_close(out, expected)
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), [*layer.parameters()]))
    halved = layer.to(dtype)(x.to(dtype), pos, weight)
    torch.testing.assert_close(halved, expected.to(dtype), rtol=0, atol=0.02)


def test_derivatives_of_every_kind(backend):
    layer = LocalAttention(4, 2, 2, 0.45, mollifier="octic", period=(1, None)).double()
    leaves = [tensor.requires_grad_() for tensor in sample(12, 4)]
    with torch.no_grad():
        leaves[2][3] = 0
    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(layer, leaves, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(layer, leaves, **options)
    x, pos, weight = (tensor.detach() for tensor in leaves)
    by_func = torch.func.grad(lambda pos: layer(x, pos, weight).square().sum())(pos)
    torch.testing.assert_close(
        by_func, *torch.autograd.grad(layer(*leaves).square().sum(), leaves[1])
    )


def test_the_reference_is_the_same_in_blocks(monkeypatch):
    monkeypatch.setattr(pygno.ops.graph.edge_blocks, "BLOCK_VALUES", 4096)
    layer, inputs = LocalAttention(6, 2, 2, 0.4).double(), sample()
    inputs[0].requires_grad_()
    with pygno.use_backend("reference"):
        results = layer(*inputs), brute_force(layer, *inputs)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.square().sum(), inputs[0]) for y in results)
        )


@pytest.mark.large
@pytest.mark.parametrize("radius", [0.4, 0.5])  # The second is traced as a symbol.
def test_compiles_whole_on_a_given_graph(radius):
    layer = LocalAttention(6, 2, 2, radius).double()
    x, pos, weight = sample()
    edges = pygno.radius_graph(pos, radius)
    results = []
    for call in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
        out = call(x, pos, weight, edge_index=edges)
        results.append((out, *torch.autograd.grad(out.square().sum(), [*layer.parameters()])))
    torch.testing.assert_close(*results)


def test_nothing_is_kept_for_each_edge_and_channel(fast_backend):
    if fast_backend in ("extensions", "emulated"):
        pytest.skip("has no fused attention")
    layer, (x, pos, weight) = LocalAttention(6, 2, 2, 2.0), (part.float() for part in sample(60))
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        layer(x, pos, weight)
    assert [size for size in sizes if size > 60 * 2 * (3 + 3)] == [60 * 60]  # the graph itself


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="radius must be a number"):
        LocalAttention(4, 2, 2, None)
    x, pos, weight = sample(5, 4, dtype=torch.float32)
    with pytest.raises(ValueError, match=r"Pass x=\(source, query\)"):
        LocalAttention(4, 2, 2, 0.3)(x, (pos, pos[:2]), weight)


@pytest.mark.large
def test_the_study_finds_it_convergent_but_not_without_its_weights():
    layer, mesh = LocalAttention(4, 2, 2, 0.4, mollifier="quartic"), box("triangle", 5, jitter=0.3)

    def unweighted(data):
        return layer(data.x, data.pos, torch.ones_like(data.quad_weight))

    pygno.testing.assert_converges(layer, mesh, in_channels=4, min_order=1.7)
    assert pygno.refinement_study(unweighted, mesh, in_channels=4).verdict == "density-dependent"
