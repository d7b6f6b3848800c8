"""The ways to call GNOConv, and the ways to call it wrongly."""

import copy

import pytest
import torch
from torch import nn

import pygno
from pygno.nn import GNOConv


def sample(points=60):
    return torch.randn(points, 2), torch.rand(points, 2), torch.rand(points)


def test_any_edges_that_cover_the_ball_will_do(backend):
    layer, (x, pos, weight) = GNOConv(2, 3, 2, 0.25), sample()
    wider = pygno.radius_graph(pos, 0.5)
    shuffled = wider.as_tensor().repeat(1, 2)[:, torch.randperm(2 * wider.shape[1])].int()
    for edges in (pygno.radius_graph(pos, 0.25), wider, shuffled):
        torch.testing.assert_close(layer(x, pos, weight, edge_index=edges), layer(x, pos, weight))


def test_long_edges_do_not_reach_the_singularity_of_a_kernel(backend):
    class Coulomb(nn.Module):
        def forward(self, offset):
            return 1 / offset.norm(dim=1)

    layer, (x, pos, weight) = GNOConv(2, 2, 2, 0.2, kernel=Coulomb()), sample()
    pos = pos, torch.rand(20, 2)
    torch.testing.assert_close(
        layer(x, pos, weight, None, pygno.radius_graph(pos, 0.4)), layer(x, pos, weight)
    )


def test_the_layer_and_the_search_agree_on_the_edge_of_the_ball(backend):
    line = torch.linspace(0, 1, 21)
    pos = torch.cartesian_prod(line, line)
    layer = GNOConv(1, 1, 2, 0.1, hidden=[1], normalize=False)
    nn.init.zeros_(layer.kernel.layers[-1].weight)
    nn.init.ones_(layer.kernel.layers[-1].bias)
    out = layer(torch.ones(441, 1), pos, torch.ones(441), edge_index=pygno.radius_graph(pos, 0.2))
    assert out[:, 0].tolist() == pygno.radius_graph(pos, 0.1).get_indptr().diff().tolist()


@pytest.mark.parametrize("radius", [0.3, None])
def test_queries_in_a_batch_get_what_the_same_sources_get(backend, radius):
    layer, (x, pos, weight) = GNOConv(2, 3, 2, radius, kernel_inputs=["query_x"]), sample()
    batch, some = torch.arange(60) // 20, torch.tensor([3, 4, 50])
    out = layer((x, x[some]), (pos, pos[some]), weight, (batch, batch[some]))
    torch.testing.assert_close(out, layer(x, pos, weight, batch)[some])


def test_leading_dimensions_are_separate_functions(backend):
    layer, (_, pos, weight) = GNOConv(2, 3, 2, 0.3), sample()
    x = torch.randn(2, 3, 60, 2)
    torch.testing.assert_close(layer(x, pos, weight)[1, 2], layer(x[1, 2], pos, weight))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("kernel", ["diagonal", "full"])
def test_results_repeat_bit_for_bit(threads, kernel):
    layer = GNOConv(2, 2, 2, 0.1, kernel=kernel, kernel_inputs=["source_x"])
    leaves = [tensor.requires_grad_() for tensor in sample(1500)]

    def run(threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        out = layer(*leaves)
        grads = torch.autograd.grad(out.square().sum(), [*leaves, *layer.parameters()])
        torch.set_num_threads(before)
        return out, *grads

    first = run(threads)
    torch.testing.assert_close(run(threads), first, rtol=0, atol=0)
    for a, b in zip(run(1), first, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=1e-5 * b.abs().max().item())


def test_backward_may_run_under_autocast(backend):
    layer, (x, pos, weight) = GNOConv(2, 4, 2, 0.3, kernel="full"), sample()
    expected = torch.autograd.grad(layer(x.requires_grad_(), pos, weight).sum(), x)
    with torch.autocast(x.device.type, torch.bfloat16):
        actual = torch.autograd.grad(layer(x, pos, weight).sum(), x)
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=0.05 if backend in ("reference", "extensions") else 1e-5
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(backend, dtype):
    layer, (x, pos, weight) = GNOConv(2, 4, 2, 0.3, kernel_inputs=["source_x"]), sample()
    expected = layer(x, pos, weight)
    with torch.autocast(x.device.type, dtype):
        autocast = layer(x, pos, weight)
    converted = copy.deepcopy(layer).to(dtype)(x.to(dtype), pos, weight)
    for out in (autocast, converted):
        assert out.dtype == dtype
        torch.testing.assert_close(out.float(), expected, rtol=0.05, atol=0.05)
        out.sum().backward()


def test_edges_first_used_in_inference_mode_can_train():
    layer, (x, pos, weight) = GNOConv(2, 2, 2, 0.3), sample()
    plain = pygno.radius_graph(pos, 0.3).as_tensor().flip(1)
    with torch.inference_mode():
        found = pygno.radius_graph(pos, 0.3)
        expected = layer(x, pos, weight, edge_index=plain)
        assert torch.equal(layer(x, pos, weight, edge_index=plain.clone()), expected)
    for edges in (plain, found):
        out = layer(x, pos, weight, edge_index=edges)
        out.sum().backward()
        assert torch.equal(out, expected)


def test_a_kernel_too_deep_for_the_core_runs_unfused():
    layer, inputs = GNOConv(2, 2, 2, 0.3, hidden=[8] * 20), sample()
    with pygno.use_backend("reference"):
        expected = layer(*inputs)
    torch.testing.assert_close(layer(*inputs), expected)


def test_reset_draws_every_parameter_again_and_a_state_dict_restores_them(tmp_path):
    layer, inputs = GNOConv(2, 3, 2, 0.3, bias="mlp", kernel_inputs=["source_x"]), sample()
    expected = layer(*inputs)
    torch.save(layer.state_dict(), tmp_path / "layer.pt")
    layer.reset_parameters()
    saved = torch.load(tmp_path / "layer.pt", weights_only=True)
    assert not any(torch.equal(saved[name], value) for name, value in layer.state_dict().items())
    layer.load_state_dict(saved)
    assert torch.equal(layer(*inputs), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_channels": 0}, "in_channels must be a positive integer"),
        ({"radius": -1}, "radius must be positive"),
        ({"hidden": ()}, "hidden must list one width or more"),
        ({"hidden": 64}, "hidden must list one width or more"),
        ({"kernel": "dense"}, "'scalar', 'diagonal', 'full'"),
        ({"mollifier": "gauss"}, "mollifier, unless a function, must be one of"),
        ({"mollifier": "bump", "radius": None}, "a mollifier needs a radius"),
        ({"kernel_inputs": ["x"]}, "kernel_inputs must be one of"),
        ({"kernel": "full", "multiply": False}, "integrates a vector"),
        ({"bias": "linear"}, "bias, unless it is a module, must be one of"),
        ({"period": 0.5}, "less than half the period"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        GNOConv(**{"in_channels": 2, "out_channels": 2, "dim": 2, "radius": 0.3, **options})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": torch.ones(60, 3)}, ValueError, r"x must be \[\.\.\., 60, 2\]"),
        ({"x": torch.ones(60)}, ValueError, r"x must be \[\.\.\., 60, 2\]"),
        ({"x": torch.ones(60, 2).double()}, TypeError, "the layer is torch.float32"),
        ({"x": None}, TypeError, "x must be a tensor"),
        ({"pos": torch.rand(60, 3)}, ValueError, "the layer has dim=2"),
        ({"pos": (torch.rand(60, 2), torch.rand(60, 2))}, ValueError, r"x=\(source, query\)"),
        ({"quad_weight": torch.ones(60, 1)}, ValueError, r"quad_weight must be \[60\]"),
        ({"quad_weight": None}, TypeError, "pygno.read"),
        ({"batch": torch.arange(60).flip(0)}, ValueError, "batch is not sorted"),
        ({"edge_index": torch.tensor([[60], [0]])}, ValueError, "refers to point 60"),
    ],
)
def test_bad_calls(arguments, error, message):
    layer = GNOConv(2, 2, 2, 0.3, kernel_inputs=["query_x"])
    with pytest.raises(error, match=message):
        layer(**dict(zip(["x", "pos", "quad_weight"], sample(), strict=True)) | arguments)


def test_own_kernel_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"must give \[\d+, 3, 2\]"):
        GNOConv(2, 3, 2, 0.3, kernel=nn.Linear(2, 3))(*sample())


def test_own_bias_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"bias gave the shape \[60, 1\], not \[60, 3\]"):
        GNOConv(2, 3, 2, 0.3, bias=nn.Linear(2, 1))(*sample())
