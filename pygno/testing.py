"""Assertions for the tests of your own layers and models."""

import copy
import itertools
import math
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.data import MeshData
from pygno.models import Model
from pygno.nn import Geometry
from pygno.nn.thinning import ball_layers
from pygno.ops import use_backend
from pygno.quadrature import from_cells
from pygno.refinement import RefinementReport, refinement_study
from pygno.refinement.subject import Operator

__all__ = ["assert_converges", "assert_obeys_laws"]


def assert_obeys_laws(
    layer: torch.nn.Module, data: Data | None = None, *, reads_point_values: bool = False
) -> None:
    """Fails, and names the law, unless a layer obeys the five exact laws of the manual.

    It runs a copy in float64 and eval mode, on random functions, also stacked and prepared.

    Args:
        layer: A module with ``in_channels`` that is called as ``(x, pos, quad_weight, batch)``.
        data: A mesh or cloud of the size that the layer's radius is meant for. By default that of
            :func:`assert_converges`.
        reads_point_values: Exempts a derivative or an interpolant from the law of splitting.
    """
    __tracebackhide__ = True
    if not hasattr(layer, "in_channels") or isinstance(layer, Model):
        raise TypeError("this takes a layer with in_channels, as pygno.nn.Layer is, and no model.")
    if any(part._thinning and part._thinning.method == "sample" for part in ball_layers(layer)):
        raise ValueError("a layer that samples its sources obeys the laws only in expectation.")
    layer, data = copy.deepcopy(layer).cpu().double().eval(), data or _mesh_for(layer)
    pos, weight, n = data.pos.cpu().double(), data.quad_weight.cpu().double(), len(data.pos)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(n, cast(int, layer.in_channels), generator=generator, dtype=torch.float64)
    order = torch.randperm(n, generator=generator)
    some, split = order[: n * 2 // 3], torch.cat([torch.arange(n), order[: n // 3]])
    is_kept = torch.isin(torch.arange(n), some)

    def on(index: Tensor, x: Tensor = x, weight: Tensor = weight, batch: Any = None) -> Tensor:
        return layer(x[index], pos[index], weight[index], batch, None)

    def with_gradient() -> Tensor:
        leaf = x.clone().requires_grad_()
        out = on(order, leaf)
        return torch.cat([out, *torch.autograd.grad(out.sin().sum(), leaf)], 1).detach()

    with use_backend("reference"):
        reference = with_gradient()
    laws = {"Every back end gives what the reference gives": (with_gradient(), reference)}
    with torch.no_grad():
        whole, part, everything = on(torch.arange(n)), on(some), torch.arange(n)
        if not reads_point_values:
            halved = on(split, weight=weight / split.bincount())
            laws["Splitting a point in two changes nothing"] = halved, whole[split]
        for value in (1e6, math.nan):
            out = on(everything, x.where(is_kept[:, None], value), weight * is_kept)
            laws[f"A source of weight zero has no influence, even at {value:g}"] = out[some], part
        laws["Permuting the points permutes the output"] = on(order), whole[order]
        stacked = layer(torch.stack([x, x.flip(0)]), pos, weight, None, None)
        laws["Leading dimensions are functions of their own"] = stacked[0], whole
        prepared = Geometry(pos, weight).apply(layer, x)
        laws["What prepare gives changes nothing"] = prepared, whole
        batch = torch.repeat_interleave(torch.tensor([n, len(some)]))
        together = on(torch.cat([everything, some]), batch=batch)
        laws["A batch gives what its samples give alone"] = together, torch.cat([whole, part])
    errors = {
        law: (a - b).abs().max() / b.abs().max().clamp(min=1e-300) for law, (a, b) in laws.items()
    }
    if broken := [f"{law}: off by {e:.1e}." for law, e in errors.items() if not e < 1e-9]:
        raise AssertionError("\n".join([f"{type(layer).__name__} breaks these laws:", *broken]))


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
    parts = [*operator.modules()] if isinstance(operator, torch.nn.Module) else [operator]
    dim, radii = getattr(operator, "dim", None), getattr(operator, "radii", None)
    radii = radii or [getattr(part, "radius", None) for part in parts]
    radius = min((r for r in radii if isinstance(r, int | float) and r > 0), default=None)
    dim = dim if isinstance(dim, int) else 2
    if dim not in (1, 2, 3):
        raise ValueError(f"there is no default mesh in {dim} dimensions. Pass data.")
    least, most = ((16, 4096), (8, 256), (4, 32))[dim - 1]
    wanted = math.ceil(2 / radius) if radius else least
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
