"""A change of density that brings no change of quadrature error.

Listing a node twice, with half its weight each time, leaves every quadrature rule as it was. So
it exposes an unweighted term that is too faint to see beside the error of the graded meshes.
"""

import contextlib
import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from pygno.mesh.subdivision import Mesh
from pygno.quadrature.cells.weights import cell_weights
from pygno.refinement.subject import StudiedOperator
from pygno.refinement.waves import RandomWaves

_COPIES = (1, 2, 32, 64)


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


def counting_effect(
    subject: StudiedOperator, mesh: Mesh, waves: RandomWaves, channels: int, size: float
) -> float:
    """The relative change of the output on a single point, as that is listed more often.

    Every mean, softmax, maximum and interpolation ignores this, and a sum without weights has too
    few terms to hide behind a saturated activation. ``size`` is that of the output on the mesh.
    """
    measure, point = cell_weights(mesh.pos, mesh.cells).sum(), mesh.centroids()[:1]
    effects = [0.0]
    for scale in (1, 1 / len(mesh.pos)):
        outputs, rounding = [], 0.0
        for count in _COPIES:
            pos = point.expand(count, -1)
            functions = scale * torch.stack(waves(pos).split(channels, dim=1))
            # A norm over one point amplifies rounding. Slightly unequal weights show by how much.
            tilts = torch.zeros(count), 1e-3 * (torch.arange(count) - (count - 1) / 2) / count
            with contextlib.suppress(Exception):  # It may need cells, or more neighbours.
                out, tilted = (
                    subject(
                        Mesh(pos, {}),
                        functions,
                        torch.tensor([0]),
                        0,
                        measure / count * (1 + t.double()),
                    )
                    for t in tilts
                )
                outputs.append(out)
                rounding = max(rounding, float((out - tilted).norm().nan_to_num(0)))
        for few, many in itertools.pairwise(outputs):
            change = (many - few).norm() - 4 * rounding
            effects.append(
                float((change / max(few.norm(), many.norm(), scale * size)).nan_to_num(0))
            )
    return max(effects)
