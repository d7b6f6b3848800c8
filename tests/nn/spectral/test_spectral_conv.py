import itertools
import math
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box

import pygno
from pygno.nn import SpectralConv
from pygno.quadrature import tensor_grid


@pytest.fixture(params=[True, False], ids=["fft", "matrices"])
def by_fft(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("pygno.nn.bases.boxes._FFT_MODES", 1)
    return request.param


def grid(shape, size=1.0):
    data = tensor_grid(shape, (0, size), "midpoint", dtype=torch.float64)
    return data.pos, data.quad_weight


def brute_force(layer, x, pos, weight, query):
    """The sum over both halves of the spectrum, one wave at a time."""
    length = torch.tensor(layer.size).double() + torch.tensor(layer.padding).double()
    matrices, out = torch.view_as_complex(layer.weight), 0
    for k in itertools.product(*(range(1 - modes, modes) for modes in layer.modes)):
        sign = -1 if k[-1] < 0 else 1
        at = [sign * a + modes - 1 for a, modes in zip(k, layer.modes, strict=True)]
        matrix = matrices[(*at[:-1], abs(k[-1]))]
        phase = 2j * math.pi * ((query[:, None] - pos) / length * torch.tensor(k)).sum(-1)
        out = out + phase.exp() * weight @ (x + 0j) @ (matrix if sign > 0 else matrix.conj())
    return out.real / length.prod()


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.sampled_from([0, 0.25]))
def test_on_scattered_points_it_is_the_fourier_sum(modes, padding):
    dim = len(modes)
    layer = SpectralConv(2, 3, dim, modes, size=1.5, padding=padding).double()
    x, pos, weight, query = (torch.rand(s).double() for s in [(2, 9, 2), (9, dim), 9, (4, dim)])
    expected = brute_force(layer, x, pos, weight, query)
    torch.testing.assert_close(layer(x, (pos, query), weight), expected)


@pytest.mark.parametrize(("modes", "n"), [(5, 16), (64, 130)])
def test_on_a_line_it_is_algorithm_2(modes, n):
    layer, x = SpectralConv(3, 2, 1, modes).double(), torch.randn(4, n, 3).double()
    spectrum = torch.fft.rfft(x, dim=1, norm="forward")[:, :modes]
    mixed = torch.einsum("bmi,mio->bmo", spectrum, torch.view_as_complex(layer.weight))
    expected = torch.fft.irfft(mixed, n, dim=1, norm="forward")
    torch.testing.assert_close(layer(x, *grid([n]), shape=[n]), expected)


@pytest.mark.parametrize(
    ("shape", "padding", "ffts"),
    [
        ((12,), 0.5, 1),
        ((8, 12), 0, 2),
        ((8, 6), (0.25, 1), 2),
        ((4, 6, 8), 0.5, 3),
        ((8, 6), 0.3, 0),  # no whole number of cells
        ((8, 3), 0, 1),  # one axis is too coarse for the modes
        ((8, 1), 0, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:the grid is too coarse")
def test_a_grid_gives_the_sums_and_their_gradients(monkeypatch, by_fft, shape, padding, ffts):
    layer = SpectralConv(2, 3, len(shape), 3, padding=padding).double()
    pos, weight = grid(shape)
    batch = torch.arange(2).repeat_interleave(len(pos))
    x = torch.randn(3, len(batch), 2, dtype=torch.float64, requires_grad=True)
    call = x, torch.cat([pos, pos + 0.3]), torch.cat([weight, torch.rand_like(weight)]), batch
    expected = layer(*call)
    monkeypatch.setattr(layer.basis, "_matrix", None)  # No wave is evaluated at every point.
    with patch("torch.fft.rfft", wraps=torch.fft.rfft) as fft:
        out = layer(*call, shape=shape)
    assert fft.call_count == ffts * by_fft
    torch.testing.assert_close(out, expected)
    for leaf in (x, layer.weight):
        gradients = (
            torch.autograd.grad(f.sin().sum(), leaf, retain_graph=True) for f in (out, expected)
        )
        torch.testing.assert_close(*gradients)


@pytest.mark.extensions
@pytest.mark.parametrize("shape", [(16,), (15,), (12, 9), (8, 12), (8, 6, 7)])
def test_on_a_grid_it_is_neuraloperators(by_fft, shape):
    """Not where a leading axis is odd: there neuraloperator 2.0 shifts its spectrum by one."""
    peers = pytest.importorskip("neuralop.layers.spectral_convolution")
    layer, x = SpectralConv(3, 2, len(shape), 3), torch.randn(4, 3, *shape)
    peer = peers.SpectralConv(3, 2, [5] * len(shape), bias=False)
    peer.weight.tensor.data = torch.view_as_complex(layer.weight).movedim((-2, -1), (0, 1))
    out = layer(x.flatten(2).mT, *grid(shape), shape=shape)
    torch.testing.assert_close(out, peer(x).flatten(2).mT, rtol=0, atol=2e-6)


def test_the_padding_is_a_length_so_that_grids_approach_one_limit_at_second_order():
    layer, query = SpectralConv(1, 1, 1, 4, padding=0.25).double(), torch.tensor([[0.0], [0.6]])
    outs = [layer(pos.exp(), (pos, query), w) for pos, w in (grid([n]) for n in (32, 64, 128))]
    ratio = (outs[0] - outs[1]).norm() / (outs[1] - outs[2]).norm()
    assert ratio.log2().item() == pytest.approx(2, abs=0.1)


def test_the_study_says_converges():
    layer = SpectralConv(2, 2, 2, 3, padding=0.3)
    pygno.testing.assert_converges(layer, box("triangle", 10, jitter=0.3), levels=2, min_order=1.8)


@pytest.mark.parametrize("shape", [None, (6, 6)])
def test_half_precision_is_computed_in_float32(by_fft, shape):
    layer, x = SpectralConv(2, 2, 2, 2), torch.randn(36, 2)
    expected = layer(x, *grid([6, 6]))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(x, *grid([6, 6]), shape=shape), expected)
    out = layer.bfloat16()(x.bfloat16(), *grid([6, 6]), shape=shape)
    torch.testing.assert_close(out, expected.bfloat16(), rtol=0, atol=0.03)


@pytest.mark.parametrize("shape", [(6, 4), (4, 5), (24,)])
def test_points_that_are_not_that_grid_are_refused(shape):
    with pytest.raises(ValueError, match="not a regular grid"):
        SpectralConv(1, 1, 2, 2)(torch.ones(24, 1), *grid([4, 6]), shape=shape)


@pytest.mark.parametrize("option", [{"modes": 0}, {"size": (1, 2, 3)}, {"padding": -1}])
def test_bad_arguments_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        SpectralConv(1, 1, 2, **option)
