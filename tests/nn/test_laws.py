"""The five exact laws, for everything in tests/layers.py."""

import pytest
import torch
from layers import LAYERS, POINT_VALUES

import pygno


@pytest.fixture(params=LAYERS)
def layer(request):
    """Tests ask for it after their back end, so that it is made on that device."""
    return LAYERS[request.param]().double().eval()


def sample(layer, points=80):
    x = torch.randn(2, points, layer.in_channels)
    pos, weight = torch.rand(points, 2), torch.rand(points) / points
    return x.double(), pos.double(), weight.double()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("layer", [k for k in LAYERS if k not in POINT_VALUES], indirect=True)
def test_splitting_a_point_changes_nothing(backend, layer):
    x, pos, weight = sample(layer)
    index = torch.cat([torch.arange(80), torch.arange(0, 80, 3)])
    halved = (weight / torch.bincount(index))[index]
    assert_same(layer(x[:, index], pos[index], halved), layer(x, pos, weight)[:, index])


@pytest.mark.parametrize("value", [1e6, torch.nan])
def test_a_source_of_weight_zero_has_no_influence(backend, layer, value):
    x, pos, weight = sample(layer)
    weight[60:], x[:, 60:] = 0, value
    assert_same(layer(x, pos, weight)[:, :60], layer(x[:, :60], pos[:60], weight[:60]))


def test_permuting_the_points_permutes_the_output(backend, layer):
    x, pos, weight = sample(layer)
    order = torch.randperm(80)
    assert_same(layer(x[:, order], pos[order], weight[order]), layer(x, pos, weight)[:, order])


def test_a_batch_gives_what_its_samples_give_alone(backend, layer):
    has_derivative = any(isinstance(part, pygno.nn.DiffConv) for part in layer.modules())
    sizes = torch.tensor([50, 0, 20 if has_derivative else 1, 70])  # One point has none.
    samples = [sample(layer, points) for points in sizes.tolist()]
    x, pos, weight = zip(*samples, strict=True)
    together = layer(
        torch.cat(x, 1), torch.cat(pos), torch.cat(weight), torch.repeat_interleave(sizes)
    )
    assert_same(together, torch.cat([layer(*alone) for alone in samples], 1))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_every_back_end_gives_what_the_reference_gives(fast_backend, layer, dtype, tolerance):
    layer = layer.to(dtype)
    inputs = [tensor.to(dtype).requires_grad_() for tensor in sample(layer, 150)]

    def values_and_gradients():
        out = layer(*inputs)
        leaves = [*inputs, *layer.parameters()]
        return out, *torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)

    actual = values_and_gradients()
    with pygno.use_backend("reference"):
        expected = values_and_gradients()
    # A gradient that is zero in theory, as that of a key's bias is, holds nothing but rounding.
    rounding = 10 * torch.finfo(dtype).eps * max([0, *(b.abs().max().item() for b in expected[4:])])
    for a, b in zip(actual, expected, strict=True):
        size = b.abs().max().item()
        torch.testing.assert_close(
            a, b, rtol=0, atol=tolerance * size if size > rounding else rounding
        )
