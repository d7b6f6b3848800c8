"""Sequences of nested meshes that all cover the same domain."""

import math

import torch
from torch import Generator, Tensor

from pygno.refinement.subdivision import Mesh, halve, join
from pygno.refinement.waves import Waves

_ZOOM_LEVELS = 12


def families(mesh: Mesh, levels: int, generator: Generator) -> tuple[list[Mesh], list[Mesh]]:
    """The uniform and the graded family, both of which start with ``mesh``.

    Uniform level l halves every cell l times. Graded level l does so in a fixed half of the
    cells, and one time less in the others. So the cells of both shrink at the same rate, while
    the densities of their nodes never come to agree.
    """
    mask = _pattern(mesh, generator)
    dense, sparse = mesh.select(mask), mesh.select(~mask)
    uniform, graded = [mesh], [mesh]
    for _ in range(levels):
        graded.append(join(*halve(dense), sparse))
        dense, sparse = halve(dense, sparse)
        uniform.append(join(dense, sparse))
    return uniform, graded


def zoom(mesh: Mesh, nodes: Tensor) -> Mesh:
    """The mesh with cells thousands of times smaller at a few nodes, for little more cost."""
    for _ in range(_ZOOM_LEVELS):
        away = mesh.least(torch.ones(len(mesh.pos)).index_fill(0, nodes, 0)) > 0
        mesh = join(*halve(mesh.select(~away)), mesh.select(away))
    return mesh


def _pattern(mesh: Mesh, generator: Generator) -> Tensor:
    """Half of the cells, in patches of every size from a few cells to half the domain, ``[m]``.

    An operator notices a change of density only within its receptive field, of unknown size.
    """
    centroids = mesh.centroids()
    octaves = max(1, round(math.log2(mesh.num_cells) / mesh.dim))
    wavelengths = 2 * mesh.extent / 2.0 ** torch.arange(octaves)
    field = sum(Waves(centroids, float(length), 1, generator)(centroids) for length in wavelengths)
    return torch.as_tensor(field).squeeze(1).argsort().argsort() < mesh.num_cells // 2
