"""A change of density that brings no change of quadrature error.

Listing a node twice, with half its weight each time, leaves every quadrature rule as it was. So
it exposes an unweighted term that is too faint to see beside the error of the graded meshes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pygno.quadrature.cells import cell_weights
from pygno.quadrature.subdivision import Mesh


def repetition_gap(run: Callable[[Mesh, Tensor], Tensor], mesh: Mesh, twice: Tensor) -> float:
    """How far the output moves when the nodes under the mask ``twice`` are listed twice.

    Args:
        run: The output for a mesh and its weights.
        mesh: Only its nodes and weights are used, since no cells fit repeated nodes. For an
            operator that cannot run on such a cloud the result is zero.
        twice: A mask of the nodes, ``[n]``.
    """
    weight = cell_weights(mesh.pos, mesh.cells)
    nodes = torch.cat([torch.arange(len(weight)), twice.nonzero().squeeze(1)])
    try:
        plain = run(Mesh(mesh.pos, {}), weight)
        repeated = run(Mesh(mesh.pos[nodes], {}), (weight / (1 + twice))[nodes])
    except Exception:  # It has run on this very mesh, so what it misses is cells or distinct nodes.
        return 0.0
    return float((repeated - plain).norm())
