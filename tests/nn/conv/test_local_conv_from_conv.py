import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import pygno
from pygno.nn import LocalConv
from pygno.testing import assert_converges

CONVS = nn.Conv1d, nn.Conv2d, nn.Conv3d
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def on_grid(layer, image, spacing):
    """The layer's output for ``[batch, channels, *grid]``, in that layout."""
    grid = image.shape[2:]
    axes = [
        step * torch.arange(n, dtype=image.dtype) for step, n in zip(spacing, grid, strict=True)
    ]
    pos = torch.cartesian_prod(*axes).view(-1, len(grid))
    weight = pos.new_full([len(pos)], math.prod(spacing))
    return layer(image.flatten(2).mT, pos, weight).mT.unflatten(2, grid)


@given(
    axes=st.lists(
        st.tuples(st.integers(1, 4), st.integers(1, 2), st.floats(0.1, 0.2)), min_size=1, max_size=3
    ),
    groups=st.sampled_from([1, 2]),
    bias=st.booleans(),
)
def test_on_its_own_grid_it_is_the_convolution(axes, groups, bias):
    size, dilation, spacing = zip(*axes, strict=True)
    options = {"dilation": dilation, "groups": groups, "bias": bias, "padding": "same"}
    conv = CONVS[len(axes) - 1](4, 6, size, **options).double()
    image = torch.randn(2, 4, *(6, 5, 4)[: len(axes)]).double().requires_grad_()
    layer = LocalConv.from_conv(conv, spacing)
    out, expected = on_grid(layer, image, spacing), conv(image)
    torch.testing.assert_close(out, expected, rtol=0, atol=1e-12)
    a = torch.autograd.grad(out.sin().sum(), [image, layer.weight])
    b = torch.autograd.grad(expected.sin().sum(), [image, conv.weight])
    torch.testing.assert_close(a, (b[0], b[1].flatten(2)))


@pytest.mark.parametrize("size", [3, (2, 5)])
def test_circular_padding_is_a_period(backend, size):
    conv = nn.Conv2d(2, 3, size, padding="same", padding_mode="circular")
    image = torch.randn(1, 2, 9, 12)
    layer = LocalConv.from_conv(conv, (0.2, 0.1), period=(1.8, 1.2))
    torch.testing.assert_close(on_grid(layer, image, (0.2, 0.1)), conv(image), rtol=0, atol=1e-5)


def test_stride_and_padding_choose_the_queries():
    conv, image = nn.Conv1d(2, 3, 4, stride=3, padding=2).double(), torch.randn(2, 11).double()
    pos, y = torch.arange(11)[:, None], 3 * torch.arange(4)[:, None] - 2 + (4 - 1) // 2
    out = LocalConv.from_conv(conv, 1)(image.T, (pos, y), torch.ones(11))
    torch.testing.assert_close(out.T, conv(image))


def exact_wave(conv, step, frequency, y):
    """A hat of width h damps the wave cos(k·x) by sinc²(k h / 2) along each axis."""
    taps = step * torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)
    damping = torch.sinc(frequency * step / (2 * math.pi)).prod() ** 2
    return damping * ((y[:, None] + taps) @ frequency).cos() @ conv.weight.flatten() + conv.bias


def test_finer_grids_approach_the_closed_form_at_second_order():
    conv, frequency = nn.Conv2d(1, 1, 3), torch.tensor([7.0, 4.0])
    layer, y, errors = LocalConv.from_conv(conv, 0.1), torch.tensor([[0.4, 0.5], [0.6, 0.3]]), []
    for cells in (20, 40, 80):
        pos = torch.cartesian_prod(*[torch.arange(cells) / cells] * 2)
        weight = torch.full([len(pos)], cells**-2)
        out = layer((pos @ frequency).cos()[:, None], (pos, y), weight)
        errors.append((out[:, 0] - exact_wave(conv, 0.1, frequency, y)).norm().item())
    assert math.log2(errors[0] / errors[2]) / 2 == pytest.approx(2, abs=0.1)


def test_scattered_points_approach_the_closed_form():
    conv, frequency = nn.Conv2d(1, 1, 3, bias=True), torch.tensor([7.0, 4.0])
    layer, y, errors = LocalConv.from_conv(conv, 0.1), 0.3 + 0.4 * torch.rand(20, 2), []
    exact = exact_wave(conv, 0.1, frequency, y)
    for points in (500, 8000):
        data = pygno.from_points(torch.rand(points, 2))
        out = layer((data.pos @ frequency).cos()[:, None], (data.pos, y), data.quad_weight)
        errors.append((out[:, 0] - exact).norm() / (exact - conv.bias).norm())
    assert errors[1] < min(0.02, errors[0] / 8)


def test_it_passes_the_refinement_study():
    assert_converges(LocalConv.from_conv(nn.Conv2d(1, 2, 3), 0.15), min_order=1.5)


def test_at_a_source_the_derivative_is_the_central_difference():
    layer = LocalConv.from_conv(nn.Conv2d(1, 1, 3).double(), (0.1, 0.2))
    x, pos, weight = torch.randn(9, 1).double(), torch.rand(9, 2).double() / 2, torch.ones(9)
    y = pos.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda y: layer(x, (pos, y), weight), y, eps=1e-8)


def test_stored_matrices_know_the_spacing():
    conv, pos, weight = nn.Conv2d(1, 1, 3), torch.rand(9, 2), torch.ones(9)
    layer, other = LocalConv.from_conv(conv, (0.1, 0.2)), LocalConv.from_conv(conv, (0.2, 0.1))
    x, matrices = torch.randn(9, 1), layer.matrices(pos, weight)
    assert torch.equal(layer(x, pos, weight, matrices=matrices), layer(x, pos, weight))
    with pytest.raises(ValueError, match="differs in its basis"):
        other(x, pos, weight, matrices=matrices)


@pytest.mark.parametrize(
    ("conv", "options", "message"),
    [
        (nn.ConvTranspose1d(1, 1, 3), {}, "not ConvTranspose1d"),
        (nn.LazyConv1d(1, 3), {}, "lazy"),
        (nn.Conv1d(1, 1, 3, dtype=torch.cfloat), {}, "real weights"),
        (nn.Conv1d(1, 1, 3, padding=1, padding_mode="reflect"), {}, "padding_mode='reflect'"),
        (nn.Conv1d(1, 1, 3, padding=1, padding_mode="circular"), {}, "period must give"),
        (nn.Conv1d(1, 1, 3, padding=1), {"period": 1}, "with zeros"),
        (nn.Conv1d(1, 1, 3), {"period": 0.3}, "half the period"),
        (nn.Conv1d(1, 1, 3), {"spacing": (1, 1)}, "spacing"),
        (nn.Conv1d(1, 1, 3), {"spacing": 0}, "spacing"),
    ],
)
def test_what_has_no_meaning_is_refused(conv, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LocalConv.from_conv(conv, **{"spacing": 0.1, **options})
