"""The result of a refinement study, as text, JSON and a figure."""

import json
import math
import os
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from pygno.refinement.verdict import Evidence, Verdict, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Level:
    """One level of refinement. Distances are in L2, relative to the output on the finest level.

    Attributes:
        nodes: The number of nodes of the uniform mesh.
        norm: The size of the output, relative to that on level 0.
        change: The distance from the output on the level before.
        gap: The distance from the output on the graded mesh of this level.
        reach: The size of the receptive field, in the units of the coordinates.
    """

    nodes: int
    norm: float | None
    change: float | None
    gap: float | None
    reach: float | None


@dataclass(frozen=True, repr=False)
class RefinementReport:
    """What :func:`pygno.refinement_study` found. It prints as a table.

    Attributes:
        operator: The operator's name.
        verdict: ``"diverges"``, ``"collapses"``, ``"density-dependent"``, ``"converges"`` or
            ``"inconclusive"``.
        reason: The evidence in a sentence and, where one is needed, the remedy.
        order: The p for which the error falls as (cell size)^p. ``None`` if the outputs have no
            common limit, or agree to within rounding.
        error: The relative L2 distance from the output on the given mesh, with its own
            ``quad_weight``, to that limit, or ``None`` if there is none. An operator that
            collapses may still have one.
        num_nodes: The nodes that the given mesh uses. Level 0 has fewer if a part was studied.
        levels: The measurements, from the given mesh to the finest.
        notes: Where what was studied is not the given data: a part of it, or other weights.
        thinning_error: What :func:`pygno.nn.thin_sources` adds on the finest level, as a relative
            L2 distance, or ``None`` without it. All else is measured with every source.
    """

    operator: str
    verdict: Verdict
    reason: str
    order: float | None
    error: float | None
    num_nodes: int
    levels: tuple[Level, ...]
    notes: tuple[str, ...]
    thinning_error: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, with the ``format`` and ``version`` of this layout."""
        header = {"format": "pygno.refinement_study", "version": FORMAT_VERSION}
        lists = {"levels": [asdict(level) for level in self.levels], "notes": list(self.notes)}
        return header | asdict(self) | lists

    def to_json(self) -> str:
        """:meth:`to_dict` as strict JSON: a value that is not finite is ``null``."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draws the measurements against the level, and saves the figure if given a path."""
        from pygno.refinement.figure import plot_studies

        return plot_studies({self.operator: self}, path)

    def __repr__(self) -> str:
        rows = [
            [
                str(i),
                f"{at.nodes:,}",
                cell(at.norm),
                ratio(at.change),
                ratio(at.gap),
                cell(at.reach),
            ]
            for i, at in enumerate(self.levels)
        ]
        header = ["level", "nodes", "norm", "change", "graded gap", "reach"]
        notes = [self.reason]
        if self.error is not None:
            notes.append(f"The error on {place(self)} is about {percent(self.error)}.")
        if self.thinning_error is not None:
            added = percent(self.thinning_error)
            notes.append(f"That is with all sources: thinning adds {added} on the finest mesh.")
        notes += self.notes
        title = f"{self.operator}: {self.verdict}"
        return "\n".join([title, table(header, rows), paragraph(" ".join(notes))])


def place(report: RefinementReport) -> str:
    """What the report's error belongs to."""
    return "the part studied" if report.levels[0].nodes < report.num_nodes else "this mesh"


def report_of(
    evidence: Evidence, operator: str, num_nodes: int, notes: Sequence[str]
) -> RefinementReport:
    m = evidence.measurement
    verdict, reason = evidence.verdict()
    has_limit = verdict in ("converges", "collapses") and evidence.limit()[0] == "converges"
    columns = (
        (evidence.size / evidence.size[0]).tolist(),
        [math.nan, *evidence.change.tolist()],
        [math.nan, *evidence.gap.tolist()],
        evidence.reach.tolist(),
    )
    levels = tuple(
        Level(nodes, *(value if math.isfinite(value) else None for value in values))
        for nodes, *values in zip(m.nodes, *columns, strict=True)
    )
    order, error = (evidence.order, evidence.error) if has_limit else (None, None)
    if m.nodes[0] < num_nodes:
        narrow = ", a patch narrower than the ball: raise max_nodes" if m.narrow else ""
        notes = [f"Studied on {m.nodes[0]:,} of {num_nodes:,} nodes{narrow}.", *notes]
    added = math.nan if m.thinning is None else m.thinning / (float(evidence.size[-1]) or 1.0)
    rest = num_nodes, levels, (*notes,), added if math.isfinite(added) else None
    return RefinementReport(operator, verdict, reason, order, error, *rest)


def cell(value: float | None, spec: str = ".3g") -> str:
    return "-" if value is None else format(value, spec)


def ratio(value: float | None) -> str:
    return "-" if value is None else percent(value)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def paragraph(text: str) -> str:
    return textwrap.fill(text, 88, break_on_hyphens=False)
