import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pygno.datasets import Darcy, Elasticity
from pygno.datasets.synthetic.generated import random_problem
from pygno.datasets.synthetic.meshing import triangulate
from pygno.datasets.synthetic.solvers import POISSON_RATIO, solve_darcy, solve_elasticity
from pygno.transforms import AddBoundaryMask

DOMAIN, MATERIAL = random_problem(0, 0)


def levels(z, domain=DOMAIN):
    """For each hole, a polynomial that is zero on it and negative inside."""
    local = [((z - hole.center) / hole.direction, hole) for hole in domain.holes]
    return np.array([(w.real / h.a) ** 2 + (w.imag / h.b) ** 2 - 1 for w, h in local])


def zero_on_holes(z):
    return (levels(z) / (levels(z) + 10)).prod(0)


def dx(f, step=1e-4):
    return lambda z: (f(z + step) - f(z - step)) / (2 * abs(step))


def dy(f):
    return dx(f, 1e-4j)


def darcy(mesh):
    def u(z):
        return np.sin(np.pi * z.real) * np.sin(np.pi * z.imag) * zero_on_holes(z)

    def source(z):
        return -sum(d(lambda w, d=d: MATERIAL(w) * d(u)(w))(z) for d in (dx, dy))

    return solve_darcy(mesh, MATERIAL, source), u


def elasticity(mesh):
    def u(z):
        """Zero on the left, and flat at the free edges, so that they carry no stress."""
        return (z.real + 1j * z.real**2) * (z.imag * (1 - z.imag) * zero_on_holes(z)) ** 2

    def stress(z):
        """The forces on planes normal to x and to y, by Hooke's law."""
        ux, uy, nu = dx(u)(z), dy(u)(z), POISSON_RATIO
        shear = (1 - nu) / 2 * (uy.real + ux.imag)
        rows = [ux.real + nu * uy.imag + 1j * shear, shear + 1j * (uy.imag + nu * ux.real)]
        return MATERIAL(z) / (1 - nu**2) * np.array(rows)

    def force(z):
        return -dx(stress)(z)[0] - dy(stress)(z)[1]

    solution = solve_elasticity(mesh, MATERIAL, lambda z: stress(z)[0], force)
    return solution, lambda z: np.column_stack([u(z).real, u(z).imag])


@pytest.mark.parametrize("problem", [darcy, elasticity])
def test_a_manufactured_solution_converges_at_third_order(problem):
    probes = triangulate(DOMAIN, 4000, grading=2).nodes  # with some just outside the meshes
    widths, errors = [], []
    for nodes in (300, 1000, 3000):
        mesh = triangulate(DOMAIN, nodes)
        solution, exact = problem(mesh)
        widths.append(len(mesh.triangles) ** -0.5)
        errors.append(np.linalg.norm(solution(probes) - exact(probes)))
    assert np.polyfit(np.log(widths), np.log(errors), 1)[0] == pytest.approx(3, abs=0.15)
    assert errors[-1] < 1e-3 * np.linalg.norm(exact(probes))


@settings(max_examples=20)
@given(st.integers(0, 2**40), st.integers(200, 1200), st.floats(1, 10))
def test_any_mesh_fills_its_domain_with_good_triangles(seed, nodes, grading):
    domain, material = random_problem(seed, 0)
    mesh = triangulate(domain, nodes, grading)
    z, corners = mesh.nodes, mesh.nodes[mesh.triangles]
    first, second = np.roll(corners, -1, 1) - corners, np.roll(corners, -2, 1) - corners
    assert len(z) == pytest.approx(nodes, rel=0.05)
    assert np.degrees(np.angle(second / first)).min() > 7
    # The chords of a hole cut off at most what they do in a decagon: 7 % of it.
    holes = sum(np.pi * hole.a * hole.b for hole in domain.holes)
    assert 0.9 * holes < 1 - (first.conj() * second).imag[:, 0].sum() / 2 < holes
    for number, level in enumerate(levels(z, domain)):
        assert abs(level[mesh.curve == number]).max() < 1e-12 < level[mesh.curve != number].min()
    assert 2 < material(z).max() / material(z).min() < 10.5


@pytest.mark.parametrize("grading", [1, 3, 10])
def test_grading_is_the_ratio_of_the_widths(grading):
    mesh = triangulate(DOMAIN, 3000, grading)
    corners = mesh.nodes[mesh.triangles]
    width = abs(corners - np.roll(corners, 1, 1)).mean(1)
    width = width[abs(corners.mean(1) - DOMAIN.focus).argsort()]
    assert width[-20:].mean() / width[:20].mean() == pytest.approx(grading, rel=0.2)


def test_distance_is_that_to_the_true_boundary():
    rng = np.random.default_rng(0)
    angle, distance = rng.uniform(0, 2 * np.pi, 500), 10 ** rng.uniform(-6, 0, 500)
    for index in range(5):
        for hole in random_problem(0, index)[0].holes:
            normal = hole.direction * (hole.b * np.cos(angle) + 1j * hole.a * np.sin(angle))
            z = hole.at(angle) + distance * normal / abs(normal)
            np.testing.assert_allclose(hole.distance(z), distance, atol=1e-13, rtol=0)


@pytest.mark.parametrize(
    ("kind", "material", "unknown"),
    [(Darcy, "coefficient", "u"), (Elasticity, "stiffness", "displacement")],
)
def test_every_mesh_samples_the_same_problem(kind, material, unknown):
    own = kind(2, 400, grading=3, seed=5)[1]
    fine = kind(9, 400, grading=3, seed=5, solver_nodes=1200)[1]
    other = kind(3, 900, seed=5)[-2]
    assert list(own.point_fields()) == [material, "boundary_distance", unknown]
    assert own.pos.dtype == own[unknown].dtype == torch.float32
    assert torch.equal(own.pos, fine.pos)
    assert 0 < (own[unknown] - fine[unknown]).norm() < 0.01 * fine[unknown].norm()
    for name, field in own.point_fields().items():
        integrals = own.quad_weight @ field, other.quad_weight @ other[name]
        assert torch.dist(*integrals) < 0.04 * integrals[1].norm()
    boundary = AddBoundaryMask()(own).boundary_mask
    assert torch.equal(own.boundary_distance == 0, boundary)
    fixed = boundary if kind is Darcy else own.pos[:, 0] == 0
    for sample in (own, fine):
        assert torch.equal(sample[unknown].view(len(fixed), -1).norm(dim=1) == 0, fixed)


def test_seeds_share_no_problems():
    domains = {random_problem(seed, index)[0] for seed in range(4) for index in range(4)}
    assert len(domains) == 16
    assert {len(domain.holes) for domain in domains} == {1, 2, 3}


def test_the_cache_tells_all_arguments_apart(tmp_path):
    changes = [{}, {"seed": 1}, {"nodes": 201}, {"grading": 2}, {"solver_nodes": 200}]
    for change in changes:
        Darcy(1, **{"nodes": 200} | change, cache=tmp_path)[0]
    Elasticity(1, 200, cache=tmp_path)[0]
    kept = Darcy(7, 200, grading=1, cache=tmp_path)[-7]
    assert len(list(tmp_path.iterdir())) == 6
    torch.testing.assert_close(kept.to_dict(), Darcy(1, 200)[0].to_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "bad",
    [{"samples": 0}, {"nodes": 50}, {"grading": 0.5}, {"seed": -1}, {"solver_nodes": 1e4}],
    ids=str,
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Darcy(**{"samples": 1} | bad)


def test_without_scikit_fem_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "skfem", None)
    monkeypatch.delitem(sys.modules, "pygno.datasets.synthetic.solvers")
    dataset = Darcy(1, 200)
    with pytest.raises(ImportError, match=r"pip install 'pygno\[train\]'"):
        dataset[0]
