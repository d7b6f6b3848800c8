"""What the cases of a study have in common: their statistics and their scales."""

import dataclasses
import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor

from pygno.calculus.integrals import Measure
from pygno.losses.standardizer import moments, pooled
from pygno.mesh.cells import dim_of
from pygno.models.parts.walls import Walls
from pygno.quadrature.coarsening import coarsen
from pygno.training.config import Domain, Link, Statistics
from pygno.training.data.case import Case
from pygno.training.data.linearity import Summary, check_linearity, summary_of
from pygno.training.data.roles import narrowest, roles_of
from pygno.training.data.sample import Sample, by_target
from pygno.training.data.sampling.drawing import drawn, systematic
from pygno.training.data.schema import NODES, Field, Role, Schema, by_field
from pygno.training.links import Sizes, choose_links, sizes_of

SAME_STEP = 1.05  # the most that the ratio of two time steps may be
_DECADES, _CROWDED = 30, 0.35  # an input's greatest over its least, and its mean over its greatest
_PROBES = 512  # nodes at which the spacing is measured
_SHAPES, _SHAPE_POINTS = 8, 2**14  # the cases that decide the cell size, and the points of each


@dataclass(frozen=True)
class StudyStatistics:
    """What the training cases say of the model that suits them.

    Attributes:
        schema: With the roles of the inputs.
        cases: How many are trained on.
        cell: The side of the cells of a lattice that sums up a case in a few hundred points.
        grading: How many times finer the finest tenth of the nodes is than most of the domain.
        body: The corners of the box around the bodies, if they are small beside the domain.
        wall_spacing: That of the nodes at the walls, or None if the walls are not read.
        peaks: The mean of each target's greatest magnitude in a case.
        fingerprint: Numbers that change if any case does.
    """

    schema: Schema
    cases: int
    x: Statistics
    y: Statistics
    links: list[Link]
    domain: Domain
    cell: float
    grading: float
    body: list[list[float]] | None
    wall_spacing: float | None
    peaks: list[float | None]
    fingerprint: list[float]


class _Row(NamedTuple):
    x: Tensor
    y: Tensor
    box: Tensor
    measure: Tensor
    spacing: Tensor
    peaks: Tensor


class StatisticsCollector:
    """Is shown each case once. Statistics and scales are those of the training cases."""

    def __init__(self, schema: Schema, training_cases: int, reads_walls: bool) -> None:
        self.schema, self.reads_walls = schema, reads_walls
        self._stride = math.ceil(training_cases / _SHAPES)
        any_role: list[Role] = ["field", "parameter", "wall"] if reads_walls else ["field"]
        self._roles: list[set[Role]] = [
            {"linear"} if field.role == "linear" else set(any_role) for field in schema.inputs
        ]
        self._rows: list[_Row] = []
        self._held_out: list[Tensor] = []
        self._sizes: list[list[Sizes]] = [[] for _ in schema.targets]
        self._summaries: list[Summary] = []
        self._shapes: list[tuple[Tensor, Tensor]] = []
        self._bodies: list[Tensor | None] = []
        self._wall_spacings: list[float] = []
        self._steps: dict[float, str] = {}
        self._cell_dim: int | None = None
        self._cloud: str | None = None
        self._moment = 0.0  # tells where in their meshes the values lie

    def add(self, case: Case, sample: Sample, name: str, is_held_out: bool) -> None:
        cell_dim = dim_of(case.data)
        check_cell_dim(cell_dim, self._cell_dim, "the cases before it")
        self._cell_dim = cell_dim or self._cell_dim
        self._steps |= dict.fromkeys(time_steps(case), name)
        for field, roles in zip(self.schema.inputs, self._roles, strict=True):
            if roles != {"field"}:
                found = roles_of(case, field, case.columns([field], NODES))
                if not roles & found:
                    raise ValueError(
                        f"{field.name!r} varies within it, and linear_in takes only parameters."
                    )
                roles &= found
        if self.schema.linear_columns:
            self._summaries.append(summary_of(name, sample, self.schema))
        self._cloud = self._cloud or (None if cell_dim else name)
        self.reads_walls = self.reads_walls and case.walls is not None
        place = (sample.pos[0] - sample.pos[0].amin(0)).double().sum(1)
        self._moment += float(place @ sample.y[0].double().abs().flatten(1).sum(1)) / len(place)
        if is_held_out:
            self._held_out.append(
                torch.stack([part.abs().mean() for part in (sample.pos, sample.y)])
            )
            return
        if len(self._rows) % self._stride == 0:
            sources = drawn(sample, [_SHAPE_POINTS], 1)
            self._shapes.append((sources.pos[0], sources.weight[0]))
        self._rows.append(_row(case, sample, self.schema))
        for sizes, (own, values) in zip(
            self._sizes, by_target(sample, self.schema, sample.y), strict=True
        ):
            sizes.append(sizes_of(values, sample.importance[0, own]))
        if self.reads_walls and case.walls is not None:
            self._bodies.append(_body(case.walls))
            gaps = torch.tensor([_face_sizes(case.walls).quantile(0.1), self._rows[-1].spacing[1]])
            self._wall_spacings += gaps[gaps > 0].sort().values[:1].tolist()

    def stats(self) -> StudyStatistics:
        if self._cloud and self._cell_dim:
            raise ValueError(
                f"{self._cloud} is a cloud among meshes, so no model can read the walls of any "
                "case. Give its mesh, or leave it out."
            )
        if self._summaries:
            check_linearity(self._summaries, self.schema)
        x_moments, y_moments, box, measure, spacings, peaks = map(
            torch.stack, zip(*self._rows, strict=True)
        )
        low, high = box[:, 0].amin(0), box[:, 1].amax(0)
        if (side := float((high - low).max())) == 0:
            raise ValueError("all the nodes lie at one point.")
        wide, fine = spacings.median(0).values.tolist()
        cell = min(max(_cell(self._shapes, low, side), 1.25 * wide), side / 4)
        domain = Domain(
            low.tolist(),
            high.tolist(),
            [float(measure.min()), float(measure.max())],
            float(spacings[:, 0].max()),
            _occupied(self._shapes, low, cell) * (cell / side) ** len(low),
            _time_step(self._steps),
            self._cell_dim,
        )
        bodies = [body for body in self._bodies if body is not None]
        body = None
        if 2 * len(bodies) > len(self._rows):
            body = torch.stack(torch.cat(bodies).aminmax(dim=0)).tolist()
        x, y = _pooled(x_moments), _pooled(y_moments)
        schema = dataclasses.replace(self.schema, inputs=self._inputs(x))
        held_out = torch.stack(self._held_out).sum(0).tolist() if self._held_out else []
        numbers = x.mean, x.std, y.mean, y.std, domain.measure, domain.low, held_out, [self._moment]
        return StudyStatistics(
            schema,
            len(self._rows),
            x,
            y,
            choose_links(schema, x, y, self._sizes),
            domain,
            cell,
            max(1.0, wide / fine) if fine else 1.0,
            body,
            statistics.median(self._wall_spacings or [cell]) if self.reads_walls else None,
            peaks.mean(0).tolist(),
            [number for row in numbers for number in row],
        )

    def _inputs(self, x: Statistics) -> list[Field]:
        rows = torch.tensor([x.least, x.mean, x.most], dtype=torch.float64)
        inputs = []
        for field, roles, (least, mean, most) in zip(
            self.schema.inputs, self._roles, by_field(rows, self.schema.reads), strict=False
        ):
            # Values that are uniform in their logarithm crowd at the low end of their range.
            spans_decades = (least > 0) & (most > _DECADES * least) & (mean < _CROWDED * most)
            role = narrowest(roles)
            is_free = role in ("field", "parameter") and not field.computed
            is_logarithmic = is_free and bool(spans_decades.all())
            inputs.append(dataclasses.replace(field, role=role, is_logarithmic=is_logarithmic))
        return inputs


def check_cell_dim(own: int, expected: int | None, others: str, advice: str = "") -> None:
    kinds = {1: "a curve", 2: "a surface", 3: "a solid"}
    if own and expected and own != expected:
        raise ValueError(f"it is {kinds[own]}, and each of {others} is {kinds[expected]}.{advice}")


def time_steps(case: Case) -> list[float]:
    """Of a series whose times are known."""
    if not case.is_series or "time" not in case.data:
        return []
    steps = case.data.time.flatten().diff()
    return steps.tolist() if steps.any() else []


def spacing(pos: Tensor, quad_weight: Tensor) -> tuple[float, float]:
    """The distance between nodes that 90 % of the domain stays below, and 10 % of the nodes.

    It is that to a node's 2 d nearest, in d dimensions, so a row of close nodes does not hide
    the gap to the next row.
    """
    pos, weight = pos[quad_weight > 0].detach().cpu(), quad_weight[quad_weight > 0].detach().cpu()
    sizes = weight.double(), torch.ones_like(weight, dtype=torch.float64)
    probes = torch.stack([systematic(size, _PROBES) for size in sizes])
    tree = KDTree(pos.numpy(), balanced_tree=False, compact_nodes=False)
    distance, _ = tree.query(pos[probes].numpy(), [min(2 * pos.shape[1] + 1, len(pos))])
    wide, fine = torch.from_numpy(distance)
    return float(wide.quantile(0.9)), float(fine.quantile(0.1))


def _time_step(steps: dict[float, str]) -> float | None:
    """From the name of a sample for each step that occurs."""
    if not steps:
        return None
    if (long := max(steps)) > SAME_STEP * (short := min(steps)):
        raise ValueError(
            f"the time steps differ, from {short:g} in {steps[short]} to {long:g} in "
            f"{steps[long]}, and a model takes steps of one length. Write them at one interval."
        )
    return statistics.median(steps)


def _row(case: Case, sample: Sample, schema: Schema) -> _Row:
    x, y, importance, is_source = sample.x, sample.y, sample.importance[0], sample.location[0] == 0
    if schema.is_series:
        x, y = torch.cat([x, y], -1), y.diff(dim=2)
    targets = list(by_target(sample, schema, y))
    pos, weight = (part.detach() for part in case.points(NODES))
    return _Row(
        _moments(x[0, is_source], importance[is_source]),
        torch.cat([_moments(values, importance[own]) for own, values in targets], 1),
        torch.stack(pos[weight > 0].aminmax(dim=0)),
        weight.sum(),
        torch.tensor(spacing(pos, weight), dtype=torch.float64),
        torch.stack([values.norm(dim=2).max() for _, values in targets]),
    )


def _moments(values: Tensor, quad_weight: Tensor) -> Tensor:
    """The mean, variance, least and greatest of each channel over space and time, ``[4, c]``."""
    at_each_time = moments(values.transpose(0, 1), Measure(quad_weight, None))
    mean, std = pooled(*(part[:, 0] for part in at_each_time))
    present = values[quad_weight > 0]
    return torch.stack([mean, std.square(), present.amin((0, 1)), present.amax((0, 1))])


def _pooled(rows: Tensor) -> Statistics:
    """Each case counts once."""
    means, variances, least, most = rows.unbind(1)
    (mean, std), least, most = pooled(means, variances), least.amin(0), most.amax(0)
    return Statistics(*(row.tolist() for row in (mean.clamp(least, most), std, least, most)))


def _face_sizes(walls: Walls) -> Tensor:
    low, high = walls.corners.detach().aminmax(dim=1)
    return (high - low).norm(dim=1)


def _body(walls: Walls) -> Tensor | None:
    """The box around the finely meshed walls, if they are many and small beside a far field."""
    corners, size = walls.corners.detach(), _face_sizes(walls)
    ordered = size.sort().values
    area = (ordered ** (corners.shape[1] - 1)).cumsum(0)
    is_fine = 5 * size < ordered[torch.searchsorted(area, area[-1] / 2)]
    if 4 * is_fine.sum() < len(size):
        return None
    box, whole = (torch.stack(c.flatten(0, 1).aminmax(dim=0)) for c in (corners[is_fine], corners))
    return box if 3 * box.diff(dim=0).max() <= whole.diff(dim=0).max() else None


def _cell(shapes: list[tuple[Tensor, Tensor]], low: Tensor, side: float) -> float:
    """By counting cells, which suits solids, surfaces and thin parts alike."""
    wanted, cell = 256 if len(low) < 3 else 512, side / 4
    while cell > side / 64 and _occupied(shapes, low, cell / 1.1) <= 1.1 * wanted:
        cell /= 1.1
    return cell


def _occupied(shapes: list[tuple[Tensor, Tensor]], low: Tensor, cell: float) -> float:
    clouds = (coarsen(pos - low, weight, cell) for pos, weight in shapes)
    return statistics.mean(int(cloud.quad_weight.count_nonzero()) for cloud in clouds)
