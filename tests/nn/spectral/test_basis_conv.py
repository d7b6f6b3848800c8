import math

import pytest
import torch
from refinement.meshes import box, saddle, sphere
from torch_geometric.data import Batch

import pygno
from pygno.nn import (
    BasisConv,
    LaplaceBasis,
    LaplaceConv,
    LearnedBasis,
    PolynomialBasis,
    SphericalConv,
    WaveletConv,
)
from pygno.quadrature import sphere_grid

F64 = {"dtype": torch.float64}


def test_it_is_equation_34():
    layer = WaveletConv(3, 2, 2, 2).double()
    f, pos, weight, query = (torch.rand(s, **F64) for s in [(9, 3), (9, 2), 9, (4, 2)])
    kernel = torch.einsum("jk,kco,ik->jico", layer.basis(query), layer.weight, layer.basis(pos))
    expected = torch.einsum("jico,ic,i->jo", kernel, f, weight)
    torch.testing.assert_close(layer(f, (pos, query), weight), expected)


def test_on_the_sphere_each_degree_has_one_matrix_and_higher_ones_are_dropped():
    layer, data = SphericalConv(1, 2, 3).double(), sphere_grid((8, 16), **F64)
    x, y, z = data.pos.split(1, 1)
    degrees = [torch.ones_like(x), x - 2 * z, x * y + 3 * z**2 - 1, x * y * z]
    expected = sum(f @ matrix for f, matrix in zip(degrees, layer.weight, strict=False))
    torch.testing.assert_close(layer(sum(degrees), data.pos, data.quad_weight), expected)


def test_on_the_sphere_it_commutes_with_rotations_on_any_points():
    layer, turn = SphericalConv(2, 2, 7).double(), torch.linalg.qr(torch.randn(3, 3, **F64)).Q
    f, weight = torch.randn(40, 2, **F64), torch.rand(40, **F64)
    pos = torch.nn.functional.normalize(torch.randn(40, 3, **F64))
    torch.testing.assert_close(layer(f, pos @ turn, weight), layer(f, pos, weight))


def laplace(layer, data, modes=20):
    return layer(data.x, data.pos, data.quad_weight, basis=LaplaceBasis(data, modes))


def test_an_eigenfunction_is_multiplied_by_the_filter():
    layer, line = LaplaceConv(1, 1, 0.25, filters=2).double(), box("line", 400, grading=1.5, **F64)
    line.x = torch.cos(3 * math.pi * line.pos) + torch.cos(9 * math.pi * line.pos)
    t, (a, b) = 0.25 * 3 / 2, layer.weight.flatten().tolist()
    slow, fast = math.cos(math.pi * t / 2), math.cos(3 * math.pi * t / 2)
    expected = slow * (a * slow + b * fast) * torch.cos(3 * math.pi * line.pos)
    torch.testing.assert_close(laplace(layer, line, 10), expected, rtol=0, atol=1e-3)


def test_signs_rotations_and_the_count_of_the_eigenfunctions_do_not_matter():
    layer, mesh = LaplaceConv(2, 3, 2.0).double(), sphere(2, torch.float64)
    mesh.x = torch.randn(len(mesh.pos), 2, **F64)
    basis = LaplaceBasis(mesh, 11)  # It holds two of the seven functions of degree 3.
    turns = (torch.linalg.qr(torch.randn(n, n, **F64)).Q for n in (1, 3, 5, 2))
    basis.values = basis.values @ torch.block_diag(*turns)
    out = layer(mesh.x, mesh.pos, mesh.quad_weight, basis=basis)
    torch.testing.assert_close(out, laplace(layer, mesh, 30))


@pytest.mark.parametrize("gap", [0, 0.001])
def test_it_does_not_reach_across_a_crack(gap):
    half = box("line", 20, **F64)
    lines, pos = half.cells()["line"], torch.cat([half.pos, 1 + gap + half.pos, half.pos[:1]])
    mesh = pygno.from_cells(pos, {"line": torch.cat([lines, 21 + lines])})  # with an unused node
    mesh.x = (torch.arange(43) < 21).double()[:, None]
    layer, batch = LaplaceConv(1, 1, 0.5).double(), Batch.from_data_list([mesh, mesh])
    out = layer(batch.x, batch.pos, batch.quad_weight, batch.batch, basis=LaplaceBasis(mesh, 20))
    torch.testing.assert_close(out, layer.weight.sum() * batch.x)


@pytest.mark.parametrize(
    ("scale", "shift", "message"), [(0.5, 0, "add up"), (1, 0.5, "off the mesh")]
)
def test_the_basis_of_another_domain_is_refused(scale, shift, message):
    line = box("line", 20)
    with pytest.raises(ValueError, match=message):
        LaplaceConv(1, 1, 0.5)(
            line.pos,
            scale * line.pos + shift,
            scale * line.quad_weight,
            basis=LaplaceBasis(line, 8),
        )


def test_a_batch_collects_the_bases_of_its_samples():
    layer, samples = LaplaceConv(3, 2, 0.8), [saddle(5), saddle(7, seed=1)]
    for data in samples:
        data.x, data.basis = torch.randn_like(data.pos), LaplaceBasis(data, 20)
    batch = Batch.from_data_list(samples)
    out = layer(batch.x, batch.pos, batch.quad_weight, batch.batch, basis=batch.basis)
    torch.testing.assert_close(out, torch.cat([laplace(layer, data) for data in samples]))
    with pytest.raises(ValueError, match="lists 1 samples"):
        layer(batch.x, batch.pos, batch.quad_weight, batch.batch, basis=batch.basis[:1])


def test_a_basis_that_ends_too_soon_is_refused():
    with pytest.raises(ValueError, match="more than 3 modes"):
        laplace(LaplaceConv(1, 1, 0.5), box("line", 9).update({"x": torch.ones(10, 1)}), 3)


def test_a_basis_of_vectors_is_refused():
    with pytest.raises(ValueError, match="holds vectors"):
        BasisConv(2, 2, LearnedBasis(2, 4, channels=2))


@pytest.mark.parametrize(
    ("make", "mesh"),
    [
        (lambda: BasisConv(1, 2, PolynomialBasis(2, 4)), lambda: box("quad", 12, jitter=0.3)),
        (lambda: WaveletConv(1, 2, 2, 2), lambda: box("triangle", 16, jitter=0.3)),
        (lambda: SphericalConv(1, 2, 4), lambda: sphere(2)),
    ],
)
def test_the_study_says_converges_at_second_order(make, mesh):
    pygno.testing.assert_converges(make(), mesh(), levels=2, min_order=1.7)


def test_the_study_says_converges_when_each_mesh_has_its_own_eigenfunctions():
    layer = LaplaceConv(1, 2, 0.7, filters=3)
    pygno.testing.assert_converges(
        lambda data: laplace(layer, data, 14), saddle(8), levels=2, min_order=1.7
    )
