"""The radius-refinement test: which radii a mesh supports, and what they cost."""

import json
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh.subdivision import Mesh
from pygno.ops.graph.search import count_neighbors
from pygno.quadrature.cells.weights import cell_weights
from pygno.refinement.domain import cell_widths, mesh_of, sample_nodes
from pygno.refinement.report import (
    FORMAT_VERSION,
    RefinementReport,
    cell,
    paragraph,
    place,
    ratio,
    table,
)
from pygno.refinement.study import check_options, study
from pygno.refinement.subject import Operator
from pygno.refinement.verdict import percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Neighbours are counted at a sample of the nodes where there are more pairs than this.
_MAX_PAIRS = 1 << 29


@dataclass(frozen=True, repr=False)
class RadiusReport:
    """What :func:`pygno.radius_study` found. It prints as a table.

    Attributes:
        studies: The refinement study of each radius, from the smallest radius to the largest.
        edges: The size of the radius graph on the given mesh, with self loops. Beyond 23,000
            nodes it is estimated from a sample.
        problems: Why a radius is not shown to be supported, for each one that is not.
        undecided: Those of them that were studied on a patch narrower than their ball.
        tol: The largest relative error that counts as supported.
    """

    studies: dict[float, RefinementReport]
    edges: dict[float, int]
    problems: dict[float, str]
    undecided: tuple[float, ...]
    tol: float

    @property
    def smallest_radius(self) -> float | None:
        """The smallest of the radii that the mesh supports, or ``None``."""
        return min(self.studies.keys() - self.problems.keys(), default=None)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with the ``format`` and ``version`` of this layout."""
        return {
            "format": "pygno.radius_study",
            "version": FORMAT_VERSION,
            "tol": self.tol,
            "smallest_radius": self.smallest_radius,
            "undecided": list(self.undecided),
            "studies": [
                {"radius": r, "edges": self.edges[r], "problem": self.problems.get(r)}
                | report.to_dict()
                for r, report in self.studies.items()
            ],
        }

    def to_json(self) -> str:
        """:meth:`to_dict` as strict JSON: a value that is not finite is ``null``."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draws every radius's measurements, and saves the figure if given a path."""
        from pygno.refinement.figure import plot_studies

        return plot_studies({f"radius {r:g}": s for r, s in self.studies.items()}, path)

    def __repr__(self) -> str:
        header, *rows = table_of(self)
        notes = map(paragraph, [*remarks_on(self), summary_of(self)])
        return "\n".join([table(header, rows), "", *notes])


def table_of(report: RadiusReport) -> list[list[str]]:
    """The header, and a row for each radius."""
    rows = [["radius", "verdict", "order", "error", "edges", "supported"]]
    for r, found in report.studies.items():
        numbers = cell(found.order, ".1f"), ratio(found.error), f"{report.edges[r]:,}"
        supported = "unknown" if r in report.undecided else "no" if r in report.problems else "yes"
        rows.append([f"{r:g}", found.verdict, *numbers, supported])
    return rows


def remarks_on(report: RadiusReport) -> list[str]:
    """The problems, and each of the studies' notes once."""
    radii: dict[str, list[str]] = {}
    for r, found in report.studies.items():
        for note in found.notes:
            radii.setdefault(note, []).append(f"{r:g}")
    notes = (
        note if len(names) == len(report.studies) else f"At radius {', '.join(names)}: {note}"
        for note, names in radii.items()
    )
    return [*report.problems.values(), *notes]


def summary_of(report: RadiusReport) -> str:
    best, within = report.smallest_radius, f"to within {percent(report.tol)}"
    supports = "is shown to support" if report.undecided else "supports"
    if best is None:
        return f"This mesh {supports} none of these radii {within}."
    return (
        f"The smallest of these radii that this mesh {supports} {within} is {best:g}, "
        f"which costs {report.edges[best]:,} edges."
    )


def radius_study(
    make_operator: Callable[[float], Operator],
    data: Data,
    radii: Iterable[float],
    *,
    tol: float = 0.05,
    in_channels: int = 1,
    levels: int = 3,
    max_nodes: int | None = None,
    seed: int = 0,
) -> RadiusReport:
    """Finds the smallest of some radii that a mesh supports, by a refinement study of each.

    A radius is supported if the operator converges, its error on the given mesh is at most
    ``tol``, and in all but that fraction of the domain its ball holds a cell's worth of nodes.
    It is undecided if ``max_nodes`` leaves room only for a patch narrower than its ball.

    Args:
        make_operator: Builds the operator for a radius. Torch's generator is seeded for each
            call, so that the operators differ only in their radius.
        data: A mesh or cloud.
        radii: The radii to try.
        tol: The largest acceptable relative L2 error.
        in_channels, levels, max_nodes, seed: As in :func:`pygno.refinement_study`.
    """
    if isinstance(make_operator, torch.nn.Module) or not callable(make_operator):
        raise TypeError(
            "make_operator must build an operator from a radius, as lambda r: GNOConv(1, 8, 2, r) "
            "does. To test one operator, use refinement_study."
        )
    if isinstance(radii, str) or not isinstance(radii, Iterable) or getattr(radii, "ndim", 1) != 1:
        raise TypeError(f"radii must list the radii to try, as in [0.1, 0.2], not {radii!r}.")
    options = check_options(in_channels, levels, max_nodes, seed)
    radii = sorted({float(radius) for radius in radii})
    if not radii or not all(0 < radius < math.inf for radius in radii):
        raise ValueError(f"radii must be one or more positive, finite numbers, not {radii}.")
    if not 0 < tol < 1:
        raise ValueError(f"tol is a fraction and must be between 0 and 1, not {tol}.")
    mesh = mesh_of(data)
    studies, edges, problems, undecided = {}, {}, {}, []
    for radius in radii:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(options.seed)
            operator = make_operator(radius)
        studies[radius], narrow = study(operator, data, options, radius)
        counts = neighbor_counts(data.pos, radius, getattr(operator, "period", None))
        edges[radius] = round(float(counts.double().mean()) * len(data.pos))
        problem = _too_small(mesh, radius, tol)
        if narrow and not problem:
            undecided.append(radius)
            problem = "cannot be judged on a patch narrower than its ball. Raise max_nodes."
        if problem := problem or _inaccurate(studies[radius], tol):
            problems[radius] = f"Radius {radius:g} {problem}"
    return RadiusReport(studies, edges, problems, tuple(undecided), tol)


def neighbor_counts(pos: Tensor, radius: float, period: Any = None) -> Tensor:
    """The number of points in the ball around each point, or around each of a random sample."""
    pos = pos.detach().cpu()
    sample = torch.randperm(len(pos), generator=torch.Generator().manual_seed(0))
    return count_neighbors((pos, pos[sample[: _sample_size(pos)]]), radius, period=period)


def _starved_fraction(mesh: Mesh, radius: float) -> float:
    """The fraction of the domain in which the ball holds too few nodes to span a cell."""
    weight = cell_weights(mesh.pos, mesh.cells)
    nodes, fraction = sample_nodes(weight, _sample_size(mesh.pos), torch.Generator().manual_seed(0))
    return float(fraction[count_neighbors((mesh.pos, mesh.pos[nodes]), radius) <= mesh.dim].sum())


def _sample_size(pos: Tensor) -> int:
    return max(256, _MAX_PAIRS // len(pos))


def _too_small(mesh: Mesh, radius: float, tol: float) -> str | None:
    starved = _starved_fraction(mesh, radius)
    if starved > tol:
        widest = cell_widths(mesh).max()
        return (
            f"is too small for this mesh, whose cells are up to {widest:.2g} wide: in "
            f"{percent(starved)} of the domain the ball holds fewer than {mesh.dim + 1} nodes."
        )
    return None


def _inaccurate(report: RefinementReport, tol: float) -> str | None:
    if report.verdict != "converges" or report.error is None:
        return f"gives the verdict {report.verdict!r}. {report.reason}"
    if report.error > tol:
        error = percent(report.error)
        return f"has an error of {error} on {place(report)}, which is too coarse for it."
    return None
