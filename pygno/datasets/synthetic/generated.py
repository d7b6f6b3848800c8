"""Data sets of random problems on a square with holes, solved when they are asked for."""

import abc
import numbers
import os
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch_geometric.data import Dataset

from pygno.checks import check_count
from pygno.data import MeshData
from pygno.datasets.cache import cache_folder, cached
from pygno.datasets.synthetic.domain import HoledSquare, LogNormal
from pygno.datasets.synthetic.meshing import INSIDE, Triangulation, triangulate
from pygno.datasets.synthetic.solution import Solution
from pygno.io.importing import restore
from pygno.quadrature import from_cells

# Raise this when the problems, the meshes or the solvers come to give other numbers.
_VERSION = 1
_LEAST_NODES = 200
_MOST_GRADING = 20


class _Generated(Dataset, abc.ABC):
    """A subclass names its two fields, and gives its solver and where the solution is zero."""

    _material: ClassVar[str]
    _unknown: ClassVar[str]

    def __init__(
        self,
        samples: int,
        nodes: int = 1000,
        *,
        grading: float = 1.0,
        seed: int = 0,
        solver_nodes: int | None = None,
        cache: str | os.PathLike[str] | None = None,
        transform: Callable[[MeshData], Any] | None = None,
    ) -> None:
        if not (isinstance(grading, float | numbers.Real) and 1 <= grading <= _MOST_GRADING):
            raise ValueError(
                "grading is the ratio of the largest cell width to the smallest, and must be "
                f"from 1 to {_MOST_GRADING}, not {grading!r}."
            )
        if solver_nodes is not None:
            solver_nodes = check_count(solver_nodes, "solver_nodes", _LEAST_NODES)
        self._samples = check_count(samples, "samples")
        self._nodes = check_count(nodes, "nodes", _LEAST_NODES)
        self._seed = check_count(seed, "seed", 0)
        self._grading, self._solver_nodes = float(grading), solver_nodes
        self._cache = cache_folder(cache)
        super().__init__(transform=transform)

    def len(self) -> int:
        return self._samples

    def get(self, idx: int) -> MeshData:
        index = range(self._samples)[idx]
        if self._cache is None:
            return self._make(index)
        meshes = self._nodes, self._grading, self._solver_nodes
        key = self._unknown, _VERSION, self._seed, index, meshes
        return cached(self._cache, key, lambda: self._make(index))

    def _make(self, index: int) -> MeshData:
        domain, material = random_problem(self._seed, index)
        mesh = triangulate(domain, self._nodes, self._grading)
        z = mesh.nodes
        if self._solver_nodes is None:
            values = self._solve(mesh, material).values[: len(z)]
        else:
            values = self._solve(triangulate(domain, self._solver_nodes), material)(z)
            values[self._is_fixed(mesh)] = 0
        fields = {
            self._material: material(z),
            "boundary_distance": np.where(mesh.curve == INSIDE, domain.distance(z), 0),
            self._unknown: values,
        }
        pos = np.column_stack([z.real, z.imag])
        sample = from_cells(pos, {"triangle": mesh.triangles}, point_fields=fields)
        return restore(sample, torch.float32, dim=2, center=False)

    @abc.abstractmethod
    def _solve(self, mesh: Triangulation, material: LogNormal) -> Solution:
        """The solution on this mesh."""

    @abc.abstractmethod
    def _is_fixed(self, mesh: Triangulation) -> np.ndarray:
        """The nodes at which the solution is zero."""


def random_problem(seed: int, index: int) -> tuple[HoledSquare, LogNormal]:
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[index]))
    return HoledSquare.random(rng), LogNormal.random(rng)


class Darcy(_Generated):
    r"""Darcy flow in the unit square with one to three random elliptic holes.

    .. math:: -\nabla \cdot (a \nabla u) = 1, \qquad u = 0 \text{ on the boundary}

    Each sample is a mesh of triangles with the point fields ``coefficient`` (:math:`a`, smooth
    and log-normal), ``boundary_distance`` and ``u``. Problem ``i`` depends only on ``seed`` and
    ``i``, so data sets that differ in their other arguments hold the same problems.

    Args:
        samples: The number of problems.
        nodes: About how many nodes each mesh has, at least 200.
        grading: The ratio of the largest cell width to the smallest, from 1 to 20.
        seed: Chooses the problems.
        solver_nodes: Solve on a uniform mesh of this size, and not on the sample's own.
        cache: A folder that keeps the samples. Without one, each access solves again.
        transform: Applied to a sample at each access.
    """

    _material, _unknown = "coefficient", "u"

    def _solve(self, mesh: Triangulation, material: LogNormal) -> Solution:
        from pygno.datasets.synthetic.solvers import solve_darcy

        return solve_darcy(mesh, material, source=lambda z: np.ones(z.shape))

    def _is_fixed(self, mesh: Triangulation) -> np.ndarray:
        return mesh.curve != INSIDE


class Elasticity(_Generated):
    r"""A plate with holes in plane stress, clamped on the left and pulled on the right.

    .. math:: \nabla \cdot \sigma = 0, \qquad \sigma = \frac{E}{1 - \nu^2}
        \big((1 - \nu)\, \varepsilon(u) + \nu \operatorname{tr} \varepsilon(u)\, I\big)

    The traction on the right edge is (1, 0), the other edges and the holes are free, and
    :math:`\nu = 0.3`. The point fields are ``stiffness`` (:math:`E`), ``boundary_distance`` and
    ``displacement`` (:math:`u`, ``[n, 2]``). The arguments and domains are those of :class:`Darcy`.
    """

    _material, _unknown = "stiffness", "displacement"

    def _solve(self, mesh: Triangulation, material: LogNormal) -> Solution:
        from pygno.datasets.synthetic.solvers import solve_elasticity

        return solve_elasticity(mesh, material, traction=np.ones_like, body_force=np.zeros_like)

    def _is_fixed(self, mesh: Triangulation) -> np.ndarray:
        return mesh.nodes.real == 0
