import math

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box, cloud, sphere
from torch_geometric.data import Batch

import pygno
from pygno.nn import (
    FourierBasis,
    LaplaceBasis,
    PCABasis,
    PolynomialBasis,
    SphericalBasis,
    WaveletBasis,
)
from pygno.quadrature import sphere_grid, tensor_grid

F64 = {"dtype": torch.float64}


def assert_orthonormal(basis, data, atol=1e-12):
    values = basis(data.pos).view(len(data.pos), -1, basis.size)
    gram = torch.einsum("n,nci,ncj->ij", data.quad_weight, values, values)
    torch.testing.assert_close(gram, torch.eye(basis.size, **F64), rtol=0, atol=atol)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3))
@pytest.mark.parametrize(("kind", "rule"), [(FourierBasis, "periodic"), (PolynomialBasis, "gauss")])
def test_a_basis_is_orthonormal_on_its_box(kind, rule, modes):
    basis = kind(len(modes), modes, bounds=(-1, 2))
    assert_orthonormal(basis, tensor_grid([8] * len(modes), (-1, 2), rule, **F64))


def test_the_polynomials_are_legendres():
    x = torch.linspace(-1, 1, 9, **F64)[:, None]
    expected = np.polynomial.legendre.legvander(x[:, 0].numpy(), 6) * np.sqrt(np.arange(7) + 0.5)
    torch.testing.assert_close(PolynomialBasis(1, 7, bounds=(-1, 1))(x), torch.tensor(expected))


@pytest.mark.parametrize(("moments", "atol"), [(2, 2e-5), (3, 2e-6), (4, 1e-6), (10, 1e-6)])
def test_the_wavelets_are_orthonormal(moments, atol):
    basis = WaveletBasis(1, 4, moments=moments, bounds=(1, 3))
    assert_orthonormal(basis, tensor_grid([2**15], (1, 3), "periodic", **F64), atol)


@pytest.mark.parametrize("moments", [2, 3, 5])
def test_just_so_many_moments_of_a_wavelet_vanish(moments):
    line = tensor_grid([2**13], rule="periodic", **F64)
    wavelet = WaveletBasis(1, 5, moments=moments)(line.pos)[:, 16]  # the first of sixteen
    found = (wavelet * line.quad_weight) @ (16 * line.pos) ** torch.arange(moments + 1)
    assert found[:-1].abs().max() < 1e-8 < 0.01 < found[-1].abs()


def test_the_spherical_harmonics_are_scipys_and_orthonormal():
    basis, data = SphericalBasis(9), sphere_grid((19, 20), rule="equiangular", **F64)
    assert_orthonormal(basis, data)
    x, y, z = data.pos.T.numpy()
    for degree, order in [(0, 0), (1, -1), (1, 0), (1, 1), (5, 3), (8, -7), (8, 0)]:
        m = abs(order)
        norm = (2 * degree + 1) / (4 * math.pi) / math.perm(degree + m, 2 * m) * (2 if m else 1)
        around = (np.sin if order < 0 else np.cos)(m * np.arctan2(y, x))
        expected = (-1) ** m * math.sqrt(norm) * scipy.special.lpmv(m, degree, z) * around
        found = basis(data.pos)[:, degree**2 + degree + order]
        torch.testing.assert_close(found, torch.tensor(expected))


def test_harmonics_of_a_high_degree_add_up_as_they_must_also_at_a_pole():
    pos = torch.tensor([[0, 0, 1], [0.6, 0, 0.8], [0.01, 0.02, -1]], **F64)
    total = SphericalBasis(256)(pos).square().sum(1)
    torch.testing.assert_close(total, torch.full([3], 256**2 / (4 * math.pi), **F64))


@pytest.mark.parametrize(
    ("kind", "cells", "squares"),
    [
        ("line", 20, [0, 1, 4, 9]),
        ("triangle", 10, [0, 1, 1, 2, 4, 4]),
        ("quad", 10, [0, 1, 1, 2, 4, 4]),
        ("hexahedron", 5, [0, 1, 1, 1, 2, 2, 2]),
    ],
)
def test_the_eigenvalues_of_a_box_converge_at_second_order(kind, cells, squares):
    exact = math.pi**2 * torch.tensor(squares)
    coarse, fine = (
        (LaplaceBasis(box(kind, n, **F64), len(squares)).eigenvalues - exact).norm()
        for n in (cells, 2 * cells)
    )
    assert (coarse / fine).log2().item() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
def test_on_a_sphere_every_copy_of_an_eigenvalue_is_found(scale):
    unit = sphere(3, torch.float64)
    mesh = pygno.from_cells(scale * unit.pos, unit.cells())
    basis, degree = LaplaceBasis(mesh, 25), torch.arange(25.0).sqrt().floor().double()
    expected = degree * (degree + 1)
    torch.testing.assert_close(scale**2 * basis.eigenvalues, expected, rtol=0.03, atol=1e-9)
    assert_orthonormal(basis, mesh, 1e-10)


def test_fixed_nodes_give_the_sines_of_a_graded_square_between_the_nodes_too():
    mesh = box("triangle", 24, grading=1.5, **F64)
    basis = LaplaceBasis(mesh, 1, fixed=((mesh.pos == 0) | (mesh.pos == 1)).any(1))
    pos = torch.rand(30, 2, **F64)
    expected = 2 * torch.sin(math.pi * pos).prod(1)
    torch.testing.assert_close(basis(pos)[:, 0].abs(), expected, rtol=0, atol=0.02)
    assert basis.wavelength == pytest.approx(math.sqrt(2), rel=0.01)


def two_waves(mesh, a, b):
    """The second, in its own channel, is larger but lives where a graded mesh has few nodes."""
    x = mesh.pos[:, 0]
    return mesh.clone().update({"x": torch.stack([a * (1 - x) ** 2, 1.5 * b * x**2], 1)})


@pytest.mark.parametrize("remesh", [False, True])
def test_principal_components_follow_the_norm_and_not_the_nodes(remesh):
    meshes = [box("line", 60 + 7 * k * remesh, grading=3, **F64) for k in range(4)]
    heights = [(1, 0), (-1, 0), (0, 1), (0, -1)]
    samples = [two_waves(mesh, *pair) for mesh, pair in zip(meshes, heights, strict=True)]
    basis = PCABasis(1, 2, channels=2).double().fit([Batch.from_data_list(samples)])
    assert_orthonormal(basis, meshes[0])
    x = torch.tensor([[0.9]], **F64)
    expected = math.sqrt(5) * torch.tensor([[[0, 0.01], [0.81, 0]]], **F64)
    torch.testing.assert_close(basis(x).abs(), expected, rtol=0, atol=0.01)
    torch.testing.assert_close(basis.variance.tolist(), [0.225, 0.1], rtol=0.01, atol=0)


def test_a_node_without_weight_may_hold_nan():
    mesh = pygno.from_cells([[0.0], [1.0], [7.0]], {"line": [[0, 1]]})
    mesh.x = torch.tensor([[2.0], [2.0], [torch.nan]])
    assert PCABasis(1, 1).fit(mesh)(mesh.pos).abs().flatten().tolist() == pytest.approx([1, 1, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FourierBasis(2, 0), "modes must be"),
        (lambda: PolynomialBasis(2, 3)(torch.rand(4, 3)), r"pos must be \[n, 2\]"),
        (lambda: WaveletBasis(1, 2, moments=1), "moments must be"),
        (lambda: SphericalBasis(3)(6371 * torch.eye(3)), "unit sphere"),
        (lambda: SphericalBasis(10**6), "at most"),
        (lambda: LaplaceBasis(cloud(20, 2), 3), "no cells"),
        (lambda: LaplaceBasis(box("line", 3), 5), "only 4 free nodes"),
        (lambda: LaplaceBasis(box("line", 3), 2, fixed=torch.tensor([0, 3])), "mask"),
        (lambda: LaplaceBasis(Batch.from_data_list([box("line", 3)] * 2), 2), "one mesh"),
        (lambda: PCABasis(1, 2)(torch.rand(3, 1)), "Call fit"),
        (lambda: PCABasis(1, 2).fit([box("line", 3)]), "only 1 samples"),
        (lambda: PCABasis(1, 1).fit([box("line", 3)]), r"data.x must be \[4, 1\]"),
        (lambda: PCABasis(1, 1, channels=2).fit(two_waves(box("line", 3), math.nan, 1)), "NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
