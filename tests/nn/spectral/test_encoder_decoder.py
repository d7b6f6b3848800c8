import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box, saddle
from torch import nn

import pygno
from pygno.nn import (
    Basis,
    BasisConv,
    EncoderDecoder,
    FourierBasis,
    GridNetwork,
    InnerProductEncoder,
    LearnedBasis,
    LeastSquaresEncoder,
    LinearDecoder,
    LowRankConv,
    NomadConv,
    NomadDecoder,
    PolynomialBasis,
    SensorEncoder,
    WaveletBasis,
)
from pygno.quadrature import tensor_grid

F64 = {"dtype": torch.float64}


class Monomials(Basis):
    def __init__(self, size=3):
        super().__init__(1, size)

    def forward(self, pos):
        return pos ** torch.arange(3)


def random_call(points=12, channels=3):
    return (torch.rand(shape, **F64) for shape in [(2, points, channels), (points, 2), points])


def test_inner_products_are_the_moments_of_each_sample():
    line = tensor_grid([4], rule="gauss", **F64)
    pos, batch = line.pos.repeat(2, 1), torch.tensor([0] * 4 + [2] * 4)
    f = pos ** (1 + batch[:, None])
    found = InnerProductEncoder(1, Monomials())(f, pos, line.quad_weight.repeat(2), batch)
    expected = [[1 / 2, 1 / 3, 1 / 4], [0, 0, 0], [1 / 4, 1 / 5, 1 / 6]]
    torch.testing.assert_close(found[..., 0], torch.tensor(expected, **F64))


@given(st.lists(st.integers(20, 90), min_size=1, max_size=4), st.booleans())
def test_least_squares_undoes_a_linear_decoder_on_any_points(sizes, is_vector):
    basis = LearnedBasis(2, 4, channels=3).double() if is_vector else PolynomialBasis(2, (3, 2))
    encoder, decoder = LeastSquaresEncoder(3, basis, tolerance=1e-6), LinearDecoder(3, basis)
    _, pos, weight = random_call(sum(sizes))
    batch = torch.repeat_interleave(torch.tensor(sizes))
    coefficients = torch.randn(2, len(sizes), *decoder.coefficient_shape, **F64)
    f = decoder(coefficients, 0.7 * pos, batch)
    torch.testing.assert_close(encoder(f, 0.7 * pos, weight, batch), coefficients)


def test_least_squares_finds_the_nearest_line_to_a_parabola():
    line = box("line", 200, grading=3, **F64)
    basis = PolynomialBasis(1, 2)
    layer = EncoderDecoder(LeastSquaresEncoder(1, basis), LinearDecoder(1, basis), nn.Identity())
    out = layer(line.pos**2, line.pos, line.quad_weight)
    torch.testing.assert_close(out, line.pos - 1 / 6, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", [FourierBasis, PolynomialBasis, WaveletBasis])
@pytest.mark.parametrize(("shape", "rule"), [((8, 10), "midpoint"), ((5, 7, 6), "trapezoid")])
def test_a_grid_gives_what_scattered_points_give(monkeypatch, kind, shape, rule):
    monkeypatch.setattr("pygno.nn.bases.boxes._FFT_MODES", 1)
    basis, grid = kind(len(shape), 2, bounds=(-1, 1)), tensor_grid(shape, rule=rule, **F64)
    layer = EncoderDecoder(InnerProductEncoder(3, basis), LinearDecoder(2, basis), (8,)).double()
    pos, batch = (
        torch.cat([grid.pos, grid.pos - 0.3]),
        torch.arange(2).repeat_interleave(len(grid.pos)),
    )
    call = torch.randn(4, len(pos), 3, **F64), pos, grid.quad_weight.repeat(2), batch
    torch.testing.assert_close(layer(*call, shape=shape), layer(*call))


def test_the_low_rank_operator_is_the_integral_of_its_kernel():
    layer, (f, pos, weight) = LowRankConv(3, 2, 2, 5).double(), random_call()
    query = torch.rand(4, 2, **F64)
    kernel = torch.einsum("jok,ick->jioc", layer.decoder.basis(query), layer.encoder.basis(pos))
    expected = torch.einsum("jioc,bic,i->bjo", kernel, f, weight)
    torch.testing.assert_close(layer(f, (pos, query), weight), expected)


def test_nomad_conv_is_algorithm_4():
    layer, (f, pos, weight) = NomadConv(3, 2, 2, 5).double(), random_call()
    query, decoder = torch.rand(4, 2, **F64), layer.decoder
    products = ((layer.encoder.basis(pos) * f[..., None]).sum(2) * weight[:, None]).sum(1)
    latent = layer.latent(products[..., None]).mT.expand(-1, 4, -1)
    read = torch.cat([latent, decoder.of_pos._features(query, f.dtype).expand(2, -1, -1)], -1)
    (first,) = decoder.of_pos.mlp
    matrix = torch.cat([decoder.of_coefficients.weight, first.weight], 1)
    expected = decoder.rest(read @ matrix.T + first.bias)
    torch.testing.assert_close(layer(f, (pos, query), weight), expected)


def test_sensors_interpolate_and_follow_a_mesh_that_changes_in_place():
    mesh, points = box("triangle", 4, jitter=0.3, **F64), torch.tensor([[0.3, 0.6], [2, 0.5]])
    encoder = SensorEncoder(2, points)
    for nearest in ([1, 0.5], [1.5, 0.5]):
        expected = torch.stack([points[0], torch.tensor(nearest)]).double()[None]
        with torch.inference_mode():
            torch.testing.assert_close(encoder(mesh.pos, mesh.pos, mesh.quad_weight), expected)
        f = mesh.pos.clone().requires_grad_()
        encoder(f, mesh.pos, mesh.quad_weight).sum().backward()
        assert f.grad.sum().item() == pytest.approx(4)
        mesh.pos.numpy()[:, 0] *= 1.5
    assert not copy.deepcopy(encoder)._stencils._entries


def test_a_sensor_in_the_middle_of_a_gap_reads_the_same_side_however_the_mesh_is_numbered():
    encoder, found = SensorEncoder(1, [[2.5]]), set()
    for nodes in ([0.0, 1, 4, 5], [5.0, 4, 1, 0]):
        lines = torch.tensor(nodes).argsort().view(2, 2)
        for cells in (lines, lines.flip(0)):
            mesh = pygno.from_cells(torch.tensor(nodes)[:, None], {"line": cells})
            found.add(encoder(mesh.pos, mesh.pos, mesh.quad_weight, mesh=mesh).item())
    assert found in ({1}, {4})


def test_with_the_mesh_a_sensor_in_a_hole_reads_its_rim():
    mesh = pygno.from_cells([[0.0], [1], [4], [5]], {"line": [[0, 1], [2, 3]]})
    layer = GridNetwork(1, 1, nn.Identity(), [6], bounds=(0, 5))
    call = mesh.pos, (mesh.pos, torch.tensor([[2.0]])), mesh.quad_weight
    assert (layer(*call).item(), layer(*call, mesh=mesh).item()) == pytest.approx((2, 1))


@pytest.mark.parametrize(
    ("rule", "options", "atol"),
    [
        ("trapezoid", {}, 1e-12),
        ("midpoint", {"centered": True}, 1e-12),
        ("periodic", {"period": 3}, 1e-4),  # A fit passes through the values only nearly.
    ],
)
def test_on_its_own_grid_a_network_gives_what_it_gave(rule, options, atol):
    network, grid = nn.Conv2d(3, 2, 3, padding=1).double(), tensor_grid((9, 8), (1, 4), rule, **F64)
    layer, x = (
        GridNetwork(3, 2, network, (9, 8), bounds=(1, 4), **options),
        torch.randn(5, 3, 9, 8, **F64),
    )
    out = layer(x.flatten(2).mT, grid.pos, grid.quad_weight)
    torch.testing.assert_close(out, network(x).flatten(2).mT, rtol=0, atol=atol)


def test_a_networks_output_is_interpolated_as_grid_sample_does():
    grid, query = tensor_grid((4, 5), **F64), 1.4 * torch.rand(30, 2, **F64) - 0.2
    x = torch.randn(1, 3, 4, 5, **F64)
    out = GridNetwork(3, 3, nn.Identity(), (4, 5))(
        x.flatten(2).mT, (grid.pos, query), grid.quad_weight
    )
    at = 2 * query.flip(1)[None, None] - 1
    expected = nn.functional.grid_sample(x, at, padding_mode="border", align_corners=True)
    torch.testing.assert_close(out, expected[:, :, 0].mT)


def test_a_periodic_grid_is_read_and_answers_across_its_seam():
    fine, query = tensor_grid((128, 128), rule="periodic", **F64), torch.tensor([[0.9375, -2]])
    layer = GridNetwork(1, 1, nn.Identity(), (8, 8), period=1)
    out = layer(torch.sin(2 * math.pi * fine.pos[:, :1]), (fine.pos, query), fine.quad_weight)
    assert out.item() == pytest.approx(-math.sqrt(0.5) / 2)


def test_least_squares_amplifies_noise_by_no_more_than_the_tolerance_allows():
    line = tensor_grid([12], (0, 0.3), **F64)
    noise = torch.randn(50, 12, 1, **F64)
    loose, tight = (
        LeastSquaresEncoder(1, PolynomialBasis(1, 8), tolerance=t)(
            noise, line.pos, line.quad_weight
        )
        for t in (0.01, 1e-6)
    )
    size = (noise[..., 0].square() @ line.quad_weight).sqrt()
    assert (loose.flatten(1).norm(dim=1) / size).max() < 101 < tight.norm() / size.norm()


def test_the_state_of_a_wrapped_network_is_the_networks_alone():
    assert [*GridNetwork(1, 1, nn.Conv1d(1, 1, 1), [4]).state_dict()] == [
        "latent.weight",
        "latent.bias",
    ]


@pytest.mark.parametrize(
    ("layer", "outcome", "message"),
    [
        (lambda: GridNetwork(1, 1, nn.Identity(), [8]), ValueError, "outside the bounds"),
        (lambda: BasisConv(1, 1, PolynomialBasis(1, 2)), ValueError, "outside the bounds"),
        (lambda: BasisConv(1, 1, FourierBasis(1, 3, bounds=(0, 2))), UserWarning, "so they alias"),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_points_that_do_not_suit_the_box_are_named(layer, outcome, message):
    line = tensor_grid([4], (0, 2), "periodic")
    with pytest.raises(outcome, match=message):
        layer()(line.pos, line.pos, line.quad_weight, shape=[4])


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(5, dtype=torch.complex64))

    def forward(self, x):
        return torch.fft.irfft(torch.fft.rfft(x) * self.weight, 8)


def test_a_network_with_complex_parameters_learns_a_shift():
    layer, line = GridNetwork(1, 1, Spectral(), [8]), tensor_grid([8])
    optimizer, x = torch.optim.SGD(layer.parameters(), 1.5), torch.randn(32, 8, 1)
    for _ in range(50):
        optimizer.zero_grad()
        (layer(x, line.pos, line.quad_weight) - x.roll(1, 1)).square().mean().backward()
        optimizer.step()
    expected = torch.exp(-2j * math.pi * torch.arange(5) / 8)
    torch.testing.assert_close(layer.latent.weight.data, expected, rtol=0, atol=1e-4)


def projection():
    basis = FourierBasis(2, 2, bounds=(0, 1.3))
    return EncoderDecoder(LeastSquaresEncoder(2, basis), NomadDecoder(1, 2, 4))


@pytest.mark.parametrize(
    "make", [lambda: LowRankConv(2, 2, 2), lambda: NomadConv(2, 2, 2), projection]
)
def test_the_study_says_converges_at_second_order(make):
    pygno.testing.assert_converges(make(), box("triangle", 16, jitter=0.3), levels=2, min_order=1.7)


@pytest.mark.parametrize("radius", [None, 0.3])
def test_the_study_says_that_a_wrapped_network_converges(radius):
    layer = GridNetwork(1, 2, nn.Conv2d(1, 2, 3, padding=1), (5, 5), centered=True, radius=radius)
    pygno.testing.assert_converges(layer, box("triangle", 8, jitter=0.3), levels=2)


def test_a_learned_basis_gets_its_gradient_under_functional_call_on_many_points():
    layer, mesh = LowRankConv(300, 1, 3, 1, hidden=(2,)), saddle(64)
    call = torch.randn(len(mesh.pos), 300), mesh.pos, mesh.quad_weight
    other = LowRankConv(300, 1, 3, 1, hidden=(2,))
    out = torch.func.functional_call(layer, dict(other.named_parameters()), call)
    found, expected = (
        torch.autograd.grad(f.sum(), [*other.parameters()]) for f in (out, other(*call))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: EncoderDecoder(nn.Linear(1, 1), LinearDecoder(1, Monomials())), "encoder and"),
        (lambda: InnerProductEncoder(1, torch.sin), "pygno.nn.Basis"),
        (lambda: InnerProductEncoder(1, LearnedBasis(1, 2, channels=3)), "3 channels, not of 1"),
        (lambda: InnerProductEncoder(1, Monomials(4)), r"real values \[5, 4\]"),
        (lambda: InnerProductEncoder(2, Monomials()), r"x must be \[\.\.\., 5, 2\]"),
        (lambda: SensorEncoder(1, [0.2, 0.4]), r"\[k, dim\]"),
        (lambda: SensorEncoder(1, [[0.2, 0.4]]), r"pos must be \[n, 2\]"),
        (lambda: GridNetwork(1, 1, nn.Conv1d(1, 1, 3), [4]), r"must give \[1, 1, 4\]"),
        (lambda: GridNetwork(1, 1, nn.Identity(), 4), "shape must list"),
        (lambda: LowRankConv(1, 1, 1, hidden=64), "hidden must list"),
        (lambda: LinearDecoder(1, Monomials())(torch.ones(2, 3, 1), torch.ones(1, 1)), "just one"),
        (
            lambda: EncoderDecoder(
                InnerProductEncoder(1, Monomials()), NomadDecoder(1, 1, 2), nn.Identity()
            ),
            r"latent gave \[1, 3, 1\]",
        ),
    ],
)
def test_bad_input_is_named(make, message):
    line = tensor_grid([5])
    with pytest.raises((ValueError, TypeError), match=message):
        make()(line.pos, line.pos, line.quad_weight)
