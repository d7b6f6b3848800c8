"""Finite-element solvers, on quadratic triangles whose sides follow the holes.

Only this module imports scikit-fem, and it is itself imported when a problem is first solved.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import bmat, spmatrix
from scipy.sparse.linalg import splu

from pygno.datasets.synthetic.meshing import Triangulation
from pygno.datasets.synthetic.solution import Solution

try:
    from skfem import Basis, BilinearForm, ElementTriP2, LinearForm, MeshTri1, MeshTri2
    from skfem.helpers import dot, grad
except ModuleNotFoundError as error:
    raise ImportError(
        "Solving this data set's problems needs scikit-fem: pip install 'pygno[train]'"
    ) from error

POISSON_RATIO = 0.3

# Takes complex points. A vector's components are its real and imaginary parts.
Function = Callable[[np.ndarray], np.ndarray]


def solve_darcy(mesh: Triangulation, coefficient: Function, source: Function) -> Solution:
    """−∇·(a ∇u) = f, with u = 0 on the boundary."""
    basis = _basis(mesh)
    a, f = coefficient(_points(basis)), source(_points(basis))
    matrix = BilinearForm(lambda u, v, _: a * dot(grad(u), grad(v))).assemble(basis)
    return _solution(basis, _solve(matrix, _load(basis, f), basis.get_dofs().all()))


def solve_elasticity(
    mesh: Triangulation, stiffness: Function, traction: Function, body_force: Function
) -> Solution:
    """−∇·σ = f in plane stress, clamped at x = 0, with σn given at x = 1 and zero elsewhere."""
    basis, nu = _basis(mesh), POISSON_RATIO
    young = stiffness(_points(basis))
    lam, mu = young * nu / (1 - nu**2), young / (2 + 2 * nu)

    def block(i: int, j: int) -> spmatrix:
        """σ(u eⱼ) : ε(v eᵢ). Scalar blocks assemble several times faster than vector elements."""
        return BilinearForm(
            lambda u, v, _: (
                lam * grad(u)[j] * grad(v)[i]
                + mu * (grad(u)[i] * grad(v)[j] + (i == j) * dot(grad(u), grad(v)))
            )
        ).assemble(basis)

    coupling = block(0, 1)
    matrix = bmat([[block(0, 0), coupling], [coupling.T, block(1, 1)]])
    load = _load(basis, body_force(_points(basis))) + _load_on_right(basis, traction)
    left = np.flatnonzero(basis.doflocs[0] < 1e-12)
    u = _solve(matrix, np.append(load.real, load.imag), np.append(left, left + basis.N))
    return _solution(basis, u.reshape(2, -1).T)


def _basis(mesh: Triangulation) -> Basis:
    corners = np.array([mesh.nodes.real, mesh.nodes.imag])
    straight = MeshTri1(corners, np.ascontiguousarray(mesh.triangles.T))
    middle, ends = mesh.nodes[straight.facets].mean(0), mesh.curve[straight.facets]
    for number, hole in enumerate(mesh.domain.holes):
        on = (ends == number).all(0)
        middle[on] = hole.at(hole.angle_of(middle[on]))
    curved = MeshTri2(np.hstack([corners, [middle.real, middle.imag]]), straight.t)
    return Basis(curved, ElementTriP2(), intorder=4)


def _points(basis: Basis) -> np.ndarray:
    """The quadrature points of each cell."""
    x, y = np.asarray(basis.global_coordinates())
    return x + 1j * y


def _load(basis: Basis, f: np.ndarray) -> np.ndarray:
    return LinearForm(lambda v, _: f * v, dtype=f.dtype).assemble(basis)


def _load_on_right(basis: Basis, traction: Function) -> np.ndarray:
    """∫ t v along x = 1, by Simpson's rule, whose points are the nodes of each side."""
    z = basis.doflocs[0] + 1j * basis.doflocs[1]
    right = np.flatnonzero(z.real > 1 - 1e-12)
    right = right[z[right].imag.argsort()]
    sides = np.array([right[:-2:2], right[1::2], right[2::2]])
    weight = abs(z[sides[2]] - z[sides[0]]) * np.array([[1], [4], [1]]) / 6
    return np.bincount(sides.ravel(), weight.ravel(), basis.N) * traction(z)


def _solve(matrix: spmatrix, load: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """The matrix is positive definite, so it needs no pivoting, which would slow it manyfold."""
    free, u = np.setdiff1d(np.arange(len(load)), fixed), np.zeros(len(load))
    factors = splu(
        matrix.tocsr()[free][:, free].tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        panel_size=2,  # twice as fast as the defaults on a planar mesh
        relax=1,
        options={"SymmetricMode": True},
    )
    u[free] = factors.solve(load[free])
    return u


def _solution(basis: Basis, values: np.ndarray) -> Solution:
    return Solution(basis.doflocs[0] + 1j * basis.doflocs[1], basis.element_dofs, values)
