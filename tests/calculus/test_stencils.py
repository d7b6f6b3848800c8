"""Derivatives and interpolants of values on meshes and clouds."""

import math
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import DIMS, box, saddle
from scipy.spatial import ConvexHull
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from transforms.samples import KINDS, polygon, unit_box

import pygno
from pygno import calculus
from pygno.calculus import Stencils, differentiate

PARTS = ("value", "gradient", "hessian")
METHODS = ("least_squares", "barycentric")


def wave(pos):
    return (pos @ pos.new_tensor([2.0, -1.5, 1.0])[: pos.shape[1], None] + 0.3).sin()


def polynomial(dim, degree):
    slopes = torch.randn(dim, 2, dtype=torch.float64)
    return lambda pos: (1 + pos @ slopes) ** degree


def graded(kind, cells):
    """Irregular, and with cells that are seven times as long at one end as at the other."""
    mesh = box(kind, cells, jitter=0.3, dtype=torch.float64)
    return pygno.from_cells((2 * mesh.pos).expm1() / math.expm1(2), mesh.cells())


def sphere(n):
    k = torch.arange(n, dtype=torch.float64)
    z, angle = (
        1 - 2 * ((k + 0.5) / n).mul(1.5).expm1() / math.expm1(1.5),
        k * math.pi * (3 - 5**0.5),
    )
    pos = torch.stack([(1 - z * z).sqrt() * angle.cos(), (1 - z * z).sqrt() * angle.sin(), z], 1)
    return pygno.from_cells(pos, {"triangle": ConvexHull(pos.numpy()).simplices})


def assert_reproduces(f, data, query=None, order=2, tolerance=1e-8, **options):
    found = differentiate(f(data.pos), Stencils(data, query, **options), order)
    exact = differentiate(f, data.pos if query is None else query, order)
    for part in PARTS[: order + 1]:
        assert_close(getattr(found, part), getattr(exact, part), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", DIMS)
@pytest.mark.parametrize("has_cells", [True, False])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_polynomials_are_reproduced_up_to_the_boundary(kind, has_cells, degree):
    mesh = box(kind, 5, jitter=0.3, dtype=torch.float64)
    data, f = mesh if has_cells else Data(pos=mesh.pos), polynomial(DIMS[kind], degree)
    for query in (None, torch.rand(20, DIMS[kind]).double()):
        assert_reproduces(f, data, query, min(degree, 2), degree=degree)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_linear_functions_are_reproduced_on_every_kind_of_cell(name, method):
    mesh = unit_box(name)
    dim = mesh.pos.shape[1]
    for query in (None, torch.rand(50, dim).double()):
        assert_reproduces(polynomial(dim, 1), mesh, query, 1, method=method)


@pytest.mark.parametrize(
    ("kind", "cells"), [("line", 64), ("triangle", 20), ("quad", 20), ("tetra", 7)]
)
@pytest.mark.parametrize("has_cells", [True, False])
@pytest.mark.parametrize(
    "options", [{"degree": 1}, {"degree": 2}, {"degree": 3}, {"method": "barycentric"}], ids=str
)
def test_the_declared_orders_on_graded_meshes(kind, cells, has_cells, options):
    query, errors = torch.rand(600, DIMS[kind]).double(), []
    for mesh in (graded(kind, cells), graded(kind, 2 * cells)):
        stencils = Stencils(mesh if has_cells else mesh.pos, query, **options)
        order = min(stencils.degree, 2)
        found, exact = differentiate(wave(mesh.pos), stencils, order), differentiate(wave, query, 2)
        errors.append(
            [(getattr(found, p) - getattr(exact, p)).abs().mean() for p in PARTS[: order + 1]]
        )
    for k, (coarse, fine) in enumerate(zip(*errors, strict=True)):
        slack = 0.7 if kind == "tetra" else 0.3  # Most of so coarse a cube is near its boundary.
        assert (coarse / fine).log2() > stencils.degree + 1 - k - slack


@pytest.mark.parametrize(("method", "order"), [("least_squares", 2), ("barycentric", 1)])
def test_the_largest_error_at_the_nodes_falls_at_that_order_too(method, order):
    def error(mesh):
        found = calculus.gradient(wave(mesh.pos), Stencils(mesh, method=method))
        return (found - calculus.gradient(wave, mesh)).abs().max().item()

    assert (
        math.log2(error(graded("triangle", 16)) / error(graded("triangle", 64))) / 2 > order - 0.2
    )


@pytest.mark.parametrize("has_cells", [True, False])
def test_a_spherical_harmonic_is_an_eigenfunction_of_the_surface_laplacian(has_cells):
    def errors(mesh):
        x, y, _ = mesh.pos.split(1, 1)
        stencils = Stencils(mesh) if has_cells else Stencils(mesh.pos, manifold_dim=2)
        f = differentiate(x * y, stencils, 2)
        tangential = torch.cat([y, x, 0 * x], 1) - 2 * x * y * mesh.pos
        spin = differentiate(torch.cat([-y, x, 0 * x], 1), stencils)
        vorticity = (spin.curl * mesh.pos).sum(1) - 2 * mesh.pos[:, 2]
        gaps = f.gradient[:, 0] - tangential, vorticity, f.laplacian + 6 * x * y
        return torch.stack([gap.abs().mean() for gap in gaps])

    coarse, fine = errors(sphere(500)), errors(sphere(8000))
    assert ((coarse / fine).log2() / 2 > torch.tensor([1.8, 1.8, 0.9])).all()
    assert fine.max() < 0.02


def test_the_laplacian_of_position_is_the_curvature():
    circle = polygon(400)
    assert_close(calculus.laplacian(circle.pos, circle), -circle.pos, rtol=0, atol=1e-3)


def test_a_curved_boundary_layer_with_cells_ten_thousand_times_as_long_as_thick():
    mesh = box("quad", 24, dtype=torch.float64)
    angle, radius = mesh.pos[:, :1], 1 + 1e-4 * mesh.pos[:, 1:]
    mesh = pygno.from_cells(radius * torch.cat([angle.cos(), -angle.sin()], 1), mesh.cells())
    assert_reproduces(polynomial(2, 1), mesh, order=1, tolerance=1e-6)
    found, exact = calculus.gradient(wave(mesh.pos), mesh), calculus.gradient(wave, mesh)
    assert (found - exact).abs().mean() < 0.02 * exact.abs().mean()


@pytest.mark.parametrize("kind", ["triangle", "quad"])
def test_the_orders_hold_at_a_wall_whose_cells_grow_ever_thinner(kind):
    def errors(cells):
        mesh = box(kind, cells, dtype=torch.float64)
        mesh = pygno.from_cells(mesh.pos**2, mesh.cells())
        found, exact = differentiate(wave(mesh.pos), mesh, 2), differentiate(wave, mesh, 2)
        gaps = found.gradient - exact.gradient, found.laplacian - exact.laplacian
        return torch.stack([gap.abs().max() for gap in gaps])

    assert ((errors(24) / errors(48)).log2() > torch.tensor([1.7, 0.8])).all()


def test_stencils_built_without_gradients_serve_several_steps():
    pos, x = torch.rand(30, 2).double().requires_grad_(), torch.rand(30, 1, requires_grad=True)
    with torch.no_grad():
        stencils = Stencils(pos)
    for _ in range(2):
        calculus.gradient(x, stencils).sum().backward()
    assert pos.grad is None


@pytest.mark.parametrize("method", METHODS)
def test_cells_keep_the_two_sides_of_a_thin_wall_apart(method):
    half = box("triangle", 4, dtype=torch.float64)
    cells = torch.cat([half.face.T, half.face.T + 25])
    mesh = pygno.from_cells(
        torch.cat([half.pos, half.pos + torch.tensor([1.001, 0])]), {"triangle": cells}
    )
    step = (torch.arange(50) >= 25).double()[:, None]
    assert calculus.gradient(step, Stencils(mesh, method=method)).abs().max() < 1e-9


def test_barycentric_values_are_the_nodes_own_and_stay_within_them_outside():
    mesh, f = box("hexahedron", 3, jitter=0.3, dtype=torch.float64), polynomial(3, 1)
    x, outside = torch.randn(64, 1).double(), 3 * torch.rand(40, 3).double() - 1
    assert_close(differentiate(x, Stencils(mesh, mesh.pos + 0, method="barycentric"), 0).value, x)
    found = differentiate(f(mesh.pos), Stencils(mesh, outside, method="barycentric"), 0)
    assert_close(found.value, f(outside.clamp(0, 1)))


@given(st.integers(0, 100))
def test_barycentric_values_are_continuous_across_the_sides_of_solids(seed):
    mesh = box(("hexahedron", "wedge", "pyramid")[seed % 3], 2, dtype=torch.float64)
    order = torch.randperm(len(mesh.pos), generator=torch.Generator().manual_seed(seed))
    mesh = pygno.from_cells(
        mesh.pos[order], {k: order.argsort()[v] for k, v in mesh.cells().items()}
    )
    x, query = torch.randn(len(order), 1).double(), torch.rand(30, 3).double()
    sides = [query.index_fill(1, torch.tensor(0), 0.5 + gap) for gap in (-1e-9, 1e-9)]
    assert_close(
        *(differentiate(x, Stencils(mesh, q, method="barycentric"), 0).value for q in sides)
    )


def test_a_period_joins_the_ends():
    pos = torch.arange(32.0, dtype=torch.float64)[:, None] / 32 - 3
    x = (2 * math.pi * pos).sin()
    found = calculus.laplacian(x, Stencils(pos, period=1))
    assert_close(found, x * (found * x).sum() / x.square().sum())  # Every stencil is the same.
    assert_close(found, -4 * math.pi**2 * x, rtol=0.05, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_of_a_solid_a_surface_and_a_cloud_gives_what_each_gives_alone(method):
    samples = [box("wedge", 3, jitter=0.3), saddle(5), pygno.from_points(torch.rand(90, 3))]
    queries = [torch.rand(k, 3) for k in (4, 5, 6)]
    batch = Batch.from_data_list(samples)
    query_batch = torch.repeat_interleave(torch.tensor([4, 5, 6]))

    def gradient(data, *query):
        return calculus.gradient(wave(data.pos), Stencils(data, *query, method=method))

    assert_close(gradient(batch), torch.cat([gradient(data) for data in samples]))
    alone = [gradient(*pair) for pair in zip(samples, queries, strict=True)]
    assert_close(gradient(batch, torch.cat(queries), query_batch), torch.cat(alone))


@pytest.mark.parametrize("method", METHODS)
def test_a_node_that_no_cell_uses_is_not_read(method):
    mesh = box("triangle", 4)
    mesh = pygno.from_cells(torch.cat([mesh.pos, torch.tensor([[0.4, 0.4]])]), mesh.cells())
    x = mesh.pos[:, :1].index_fill(0, torch.tensor(25), torch.nan)
    for data in (mesh, Data(pos=mesh.pos, quad_weight=mesh.quad_weight)):
        assert_close(
            calculus.gradient(x, Stencils(data, method=method)), torch.eye(2)[:1].expand(26, 1, 2)
        )


@pytest.mark.parametrize("method", METHODS)
def test_gradients_reach_the_values_and_the_positions(backend, method):
    with torch.device("cpu"):
        mesh = box("triangle", 3, jitter=0.3, dtype=torch.float64)
    mesh = mesh.to(torch.get_default_device())

    def derivatives(x, pos, query):
        data = Data(pos=pos, face=mesh.face)
        stencils = Stencils(data, method=method), Stencils(data, query, method=method)
        return calculus.gradient(x, stencils[0]), differentiate(x, stencils[1], 0).value

    leaves = torch.randn(2, 16, 1).double(), mesh.pos, 0.1 + 0.8 * torch.rand(3, 2).double()
    leaves = [leaf.requires_grad_() for leaf in leaves]
    assert torch.autograd.gradcheck(derivatives, leaves, fast_mode=True, nondet_tol=1e-12)


def test_a_mesh_one_cell_thick_has_a_gradient_and_refuses_its_hessian():
    flat = box("quad", 6, jitter=0.3, dtype=torch.float64)
    pos = torch.cat([torch.column_stack([flat.pos, flat.pos.new_full([49], z)]) for z in (0, 0.1)])
    quads = flat.cells()["quad"]
    mesh = pygno.from_cells(pos, {"hexahedron": torch.cat([quads, quads + 49], 1)})
    with warnings.catch_warnings(action="error"):
        assert_reproduces(polynomial(3, 1), mesh, order=1)
    with pytest.raises(ValueError, match="98 of 98 points have too few neighbours"):
        calculus.hessian(pos, mesh)


def test_a_real_airfoil_mesh_reproduces_quadratics(shared):
    mesh = pygno.read(shared / "meshes/mesh_NACA0012_inv.su2", dtype=torch.float64)
    assert_reproduces(polynomial(2, 2), mesh, tolerance=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stencils(sphere(400).pos), "manifold_dim"),
        (lambda: Stencils(box("quad", 2), method="cells"), "'barycentric'"),
        (lambda: Stencils(box("quad", 2), method="barycentric", period=1), "no period"),
        (lambda: Stencils(torch.full((3, 2), torch.nan)), "finite"),
        (lambda: Stencils(Batch.from_data_list([box("quad", 2)]), torch.rand(1, 2)), "query_batch"),
        (lambda: calculus.gradient(torch.ones(9), box("quad", 2)), "unsqueeze"),
        (
            lambda: calculus.hessian(torch.ones(9, 1), Stencils(box("quad", 2), degree=1)),
            "degree=2",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
