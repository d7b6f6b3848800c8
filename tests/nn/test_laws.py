"""The five exact laws. A new layer needs one line in LAYERS."""

import pytest
import torch
from torch import nn

import pygno
from pygno.nn import GNOConv

EVERYTHING = ("source_pos", "source_x", "query_pos", "query_x")


def own_kernel():
    return nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 12), nn.Unflatten(1, (4, 3)))


# Each takes 3 channels in the unit square.
LAYERS = {
    "diagonal": lambda: GNOConv(3, 4, 2, 0.3),
    "scalar": lambda: GNOConv(3, 2, 2, 0.3, kernel="scalar", mollifier="octic", bias=True),
    "full": lambda: GNOConv(3, 5, 2, 0.3, kernel="full", mollifier="bump", hidden=(17,)),
    "unnormalised": lambda: GNOConv(3, 3, 2, 0.3, normalize=False, mollifier="quartic"),
    "periodic": lambda: GNOConv(3, 3, 2, 0.3, period=1, mollifier="cosine", bias="mlp"),
    "global": lambda: GNOConv(3, 3, 2, None, kernel_inputs=("source_pos", "query_pos")),
    "nonlinear": lambda: GNOConv(3, 4, 2, 0.3, kernel="full", kernel_inputs=EVERYTHING),
    "general": lambda: GNOConv(3, 4, 2, 0.3, kernel_inputs=EVERYTHING, multiply=False),
    "own kernel": lambda: GNOConv(3, 4, 2, 0.3, kernel=own_kernel(), kernel_inputs=["source_x"]),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    """Tests ask for it after their back end, so that it is made on that device."""
    return LAYERS[request.param]().double().eval()


def sample(points=80):
    x, pos, weight = torch.randn(2, points, 3), torch.rand(points, 2), torch.rand(points) / points
    return x.double(), pos.double(), weight.double()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-12)


def test_splitting_a_point_changes_nothing(backend, layer):
    x, pos, weight = sample()
    index = torch.cat([torch.arange(80), torch.arange(0, 80, 3)])
    halved = (weight / torch.bincount(index))[index]
    assert_same(layer(x[:, index], pos[index], halved), layer(x, pos, weight)[:, index])


@pytest.mark.parametrize("value", [1e6, torch.nan])
def test_a_source_of_weight_zero_has_no_influence(backend, layer, value):
    x, pos, weight = sample()
    weight[60:], x[:, 60:] = 0, value
    assert_same(layer(x, pos, weight)[:, :60], layer(x[:, :60], pos[:60], weight[:60]))


def test_permuting_the_points_permutes_the_output(backend, layer):
    x, pos, weight = sample()
    order = torch.randperm(80)
    assert_same(layer(x[:, order], pos[order], weight[order]), layer(x, pos, weight)[:, order])


def test_a_batch_gives_what_its_samples_give_alone(backend, layer):
    sizes = torch.tensor([50, 0, 1, 70])
    samples = [sample(points) for points in sizes.tolist()]
    x, pos, weight = zip(*samples, strict=True)
    together = layer(
        torch.cat(x, 1), torch.cat(pos), torch.cat(weight), torch.repeat_interleave(sizes)
    )
    assert_same(together, torch.cat([layer(*alone) for alone in samples], 1))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_every_back_end_gives_what_the_reference_gives(fast_backend, layer, dtype, tolerance):
    layer = layer.to(dtype)
    inputs = [tensor.to(dtype).requires_grad_() for tensor in sample(150)]

    def values_and_gradients():
        out = layer(*inputs)
        return out, *torch.autograd.grad(out.sin().sum(), [*inputs, *layer.parameters()])

    actual = values_and_gradients()
    with pygno.use_backend("reference"):
        expected = values_and_gradients()
    for a, b in zip(actual, expected, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * b.abs().max().item())
