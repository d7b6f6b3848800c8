"""Sequences of nested meshes that all cover the same domain."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from pygno.mesh.subdivision import Mesh, halve, join
from pygno.refinement.waves import RandomWaves

_ZOOM_LEVELS = 12


def families(mesh: Mesh, levels: int, generator: Generator) -> tuple[list[Mesh], list[Mesh]]:
    """The uniform and the graded family, both of which start with ``mesh``.

    Uniform level l halves every cell l times. Graded level l does so in a fixed half of the
    cells, and one time less in the others. So the cells of both shrink at the same rate, while
    the densities of their nodes never come to agree.
    """
    rank = patchwork(mesh, generator)(mesh.centroids()).argsort().argsort()
    mask = rank < mesh.num_cells // 2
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


def patchwork(mesh: Mesh, generator: Generator) -> Callable[[Tensor], Tensor]:
    """A random function of points ``[n, d]`` that varies on every scale down to the cells.

    Its level sets make regions of every size. An operator notices a change of density only within
    its receptive field, whose size is unknown.
    """
    octaves = max(1, round(math.log2(mesh.num_cells) / mesh.dim))
    scales = [RandomWaves(mesh.pos, 2 * mesh.extent / 2**k, 1, generator) for k in range(octaves)]
    return lambda pos: torch.cat([waves(pos) for waves in scales], dim=1).sum(1)
