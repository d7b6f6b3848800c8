"""Assertions for the tests of your own layers and models."""

import itertools
import math

import torch
from torch_geometric.data import Data

from pygno.data import MeshData
from pygno.quadrature import from_cells
from pygno.refinement import RefinementReport, refinement_study
from pygno.refinement.subject import Operator

__all__ = ["assert_converges"]


def assert_converges(
    operator: Operator,
    data: Data | None = None,
    *,
    allow_pointwise: bool = False,
    min_order: float | None = None,
    in_channels: int = 1,
    levels: int = 3,
    max_nodes: int | None = None,
    seed: int = 0,
) -> RefinementReport:
    """Fails, with the report as its message, unless the refinement study says "converges".

    Args:
        operator: A layer, or any callable from ``Data`` to one row per node.
        data: A mesh or cloud. By default an irregular mesh of the unit box, in the operator's
            ``dim`` dimensions (or two) and fine enough for its ``radius``, where it has those.
        allow_pointwise: Also accept a receptive field that shrinks to a point, as that of a
            derivative or an interpolant should, if the outputs still approach one limit.
        min_order: Also fail if the fitted order is lower than this.
        in_channels, levels, max_nodes, seed: As in :func:`pygno.refinement_study`.

    Returns:
        The report, for further checks.

    Example:
        >>> def test_my_model():
        ...     assert_converges(MyModel(), in_channels=3)
    """
    __tracebackhide__ = True
    if data is None:
        data = _mesh_for(operator)
    report = refinement_study(
        operator, data, in_channels=in_channels, levels=levels, max_nodes=max_nodes, seed=seed
    )
    if report.verdict == "collapses" and allow_pointwise:
        if report.error is None:
            raise AssertionError(f"The operator becomes pointwise, but has no limit.\n{report}")
    elif report.verdict != "converges":
        raise AssertionError(f"The operator is not shown to converge.\n{report}")
    if min_order is not None and report.order is not None and report.order < min_order:
        raise AssertionError(f"The order is below {min_order:g}.\n{report}")
    return report


def _mesh_for(operator: Operator) -> MeshData:
    dim, radius = getattr(operator, "dim", None), getattr(operator, "radius", None)
    dim = dim if isinstance(dim, int) else 2
    if dim not in (1, 2, 3):
        raise ValueError(f"there is no default mesh in {dim} dimensions. Pass data.")
    least, most = ((16, 4096), (8, 256), (4, 32))[dim - 1]
    wanted = math.ceil(2 / radius) if isinstance(radius, int | float) and radius > 0 else least
    return _unit_box(dim, min(max(wanted, least), most))


def _unit_box(dim: int, cells: int) -> MeshData:
    """Simplices on a lattice with its inner nodes moved, so that no errors cancel by symmetry."""
    lattice = torch.cartesian_prod(*[torch.arange(cells + 1)] * dim).view(-1, dim)
    stride = (cells + 1) ** torch.arange(dim).flip(0)
    origins = (lattice < cells).all(1).nonzero()
    simplices = []
    for axes in itertools.permutations(range(dim)):
        path = [0, *stride[list(axes)].cumsum(0).tolist()]
        if sum(a > b for a, b in itertools.combinations(axes, 2)) % 2:
            path[0], path[2] = path[2], path[0]
        simplices.append(origins + torch.tensor(path))
    shift = torch.rand(lattice.shape, generator=torch.Generator().manual_seed(0)) - 0.5
    pos = (lattice + 0.3 * shift * (lattice % cells > 0)) / cells
    return from_cells(pos, {("line", "triangle", "tetra")[dim - 1]: torch.cat(simplices)})
