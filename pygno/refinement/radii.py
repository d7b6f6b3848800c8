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

from pygno.ops.search import count_neighbors
from pygno.quadrature.cells import cell_weights
from pygno.quadrature.subdivision import Mesh
from pygno.refinement.domain import cell_widths, mesh_of, sample_nodes
from pygno.refinement.report import FORMAT_VERSION, RefinementReport, cell, paragraph, ratio, table
from pygno.refinement.study import refinement_study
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
        problems: Why the mesh does not support a radius, for each one that it does not.
        tol: The largest relative error that counts as supported.
    """

    studies: dict[float, RefinementReport]
    edges: dict[float, int]
    problems: dict[float, str]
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
            "studies": [
                {"radius": r, "edges": self.edges[r], "problem": self.problems.get(r)}
                | study.to_dict()
                for r, study in self.studies.items()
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
        header, *rows = self._table()
        notes = map(paragraph, [*self.problems.values(), self._summary()])
        return "\n".join([table(header, rows), "", *notes])

    def _table(self) -> list[list[str]]:
        rows = [["radius", "verdict", "order", "error", "edges", "supported"]]
        for r, study in self.studies.items():
            numbers = cell(study.order, ".1f"), ratio(study.error), f"{self.edges[r]:,}"
            rows.append([f"{r:g}", study.verdict, *numbers, "no" if r in self.problems else "yes"])
        return rows

    def _summary(self) -> str:
        best, within = self.smallest_radius, f"to within {percent(self.tol)}"
        if best is None:
            return f"This mesh supports none of these radii {within}."
        return (
            f"The smallest of these radii that this mesh supports {within} is {best:g}, "
            f"which costs {self.edges[best]:,} edges."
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

    Args:
        make_operator: Builds the operator for a radius. Torch's generator is seeded for each
            call, so that the operators differ only in their radius.
        data: A mesh or cloud.
        radii: The radii to try.
        tol: The largest acceptable relative L2 error.
        in_channels, levels, max_nodes, seed: As in :func:`pygno.refinement_study`.
    """
    radii = sorted({float(radius) for radius in radii})
    if not radii or not all(0 < radius < math.inf for radius in radii):
        raise ValueError(f"radii must be one or more positive, finite numbers, not {radii}.")
    if not 0 < tol < 1:
        raise ValueError(f"tol is a fraction and must be between 0 and 1, not {tol}.")
    mesh = mesh_of(data)
    studies, edges, problems = {}, {}, {}
    for radius in radii:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            operator = make_operator(radius)
        studies[radius] = refinement_study(
            operator, data, in_channels=in_channels, levels=levels, max_nodes=max_nodes, seed=seed
        )
        counts = neighbor_counts(data.pos, radius, getattr(operator, "period", None))
        edges[radius] = round(float(counts.double().mean()) * len(data.pos))
        if problem := _problem(studies[radius], mesh, radius, tol):
            problems[radius] = f"Radius {radius:g} {problem}"
    return RadiusReport(studies, edges, problems, tol)


def neighbor_counts(pos: Tensor, radius: float, period: Any = None) -> Tensor:
    """The number of points in the ball around each point, or around each of a random sample."""
    pos = pos.detach().cpu()
    sample = torch.randperm(len(pos), generator=torch.Generator().manual_seed(0))
    return count_neighbors((pos, pos[sample[: _sample_size(pos)]]), radius, period=period)


def _starved_share(mesh: Mesh, radius: float) -> float:
    """The fraction of the domain in which the ball holds too few nodes to span a cell."""
    weight = cell_weights(mesh.pos, mesh.cells)
    nodes, share = sample_nodes(weight, _sample_size(mesh.pos), torch.Generator().manual_seed(0))
    return float(share[count_neighbors((mesh.pos, mesh.pos[nodes]), radius) <= mesh.dim].sum())


def _sample_size(pos: Tensor) -> int:
    return max(256, _MAX_PAIRS // len(pos))


def _problem(study: RefinementReport, mesh: Mesh, radius: float, tol: float) -> str | None:
    starved = _starved_share(mesh, radius)
    if starved > tol:
        widest = cell_widths(mesh).max()
        return (
            f"is too small for this mesh, whose cells are up to {widest:.2g} wide: in "
            f"{percent(starved)} of the domain the ball holds fewer than {mesh.dim + 1} nodes."
        )
    if study.verdict != "converges" or study.error is None:
        return f"gives the verdict {study.verdict!r}. {study.reason}"
    if study.error > tol:
        return f"has an error of {percent(study.error)} on this mesh, which is too coarse for it."
    return None
