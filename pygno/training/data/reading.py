"""The one pass over a study, which checks each case, takes its statistics and stores it."""

import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pygno.training.data.case import Case
from pygno.training.data.description import Description, describe
from pygno.training.data.outliers import find_outliers, sizes_of
from pygno.training.data.sample import Sample, regions_of, solved
from pygno.training.data.sampling.drawing import favouring_walls, one_pass, rounds_of
from pygno.training.data.schema import CASE, NODES, Schema, channels
from pygno.training.data.splitting import Split
from pygno.training.data.statistics import StatisticsCollector, StudyStatistics
from pygno.training.data.store import Store, StoredTensor
from pygno.training.data.study import Solid, raise_faults
from pygno.training.data.surface import body_faces

Report = Callable[[float, str], None]
"""Is told the fraction that is done, and of what."""

POOL = 2**15  # points of a location that are kept of a small case, in several rounds
_MOST_ROUNDS = 8
_MOST_POINTS = 2**17  # of a location, in one round
_TRIES = 3  # cases in which the names are sought
_OUTLIER_ADVICE = (
    " Did the solver diverge, or is it in other units? Mend it, or pass --outliers skip or "
    "--outliers keep."
)


class Request(NamedTuple):
    """What to read. A run that is resumed has its ``schema``, and a new one only the names.

    Attributes:
        steps: The least that a time series must hold after its first state.
        power: The power of a point's weight, which gives its importance.
        points: The most that a step will ask of a location.
        outliers: What to do with cases that stand far apart from the others.
    """

    inputs: list[str]
    targets: list[str]
    linear_in: list[str]
    schema: Schema | None
    steps: int
    power: float
    points: int
    reads_walls: bool
    outliers: str


class StoredCase(NamedTuple):
    """What is kept of a case.

    Attributes:
        rounds: A ``Sample``.
        walls: Its ``Walls``, the inputs at their corners, and which faces are the body's.
        regions: If it is held out, the weights by which it is scored.
    """

    rounds: list[StoredTensor]
    walls: list[StoredTensor]
    regions: dict[str | None, StoredTensor]
    description: Description


@dataclass(frozen=True)
class Reading:
    """``example`` is the first case that is held out, or else the first that is trained on."""

    stats: StudyStatistics
    cases: dict[int, StoredCase]
    training: list[int]
    held_out: list[int]
    example: tuple[int, Case]


def read_study(split: Split, request: Request, store: Store, report: Report) -> Reading:
    """Raises one error for all faulty cases. Cases are flattened only if all of them can be."""
    dim = request.schema.dim if request.schema else None
    try:
        return _read(split, request, dim, store, report)
    except Solid:
        return _read(split, request, 3, store, report)


def _read(split: Split, request: Request, dim: int | None, store: Store, report: Report) -> Reading:
    training, held_out, count = (
        [*split.training],
        [*split.held_out],
        len(split.training + split.held_out),
    )
    collector, example = None, None
    cases: dict[int, StoredCase] = {}
    faults: dict[int, str] = {}
    sizes: dict[int, dict[str, float]] = {}
    labels: set[tuple[str, str]] = set()
    may_be_solid, opened = False, 0
    for done, index in enumerate([*training, *held_out]):
        report(done / count, "Reading")
        study, place = split.cases[index]
        try:
            with study.opened(place, request.inputs + request.targets, dim) as case:
                opened += 1
                if collector is None:
                    schema = request.schema or _described(case, request)
                    collector = StatisticsCollector(schema, len(training), request.reads_walls)
                    may_be_solid, dim = dim is None and study.has_flattened, schema.dim
                # A label must be trained on, or the model would answer for it at random.
                if (new := _learn_labels(case, collector.schema, labels)) and index in held_out:
                    if split.is_fixed:
                        raise ValueError(f"it is held out, and no training case has {new}.")
                    held_out.remove(index)
                    training.append(index)
                name, is_held_out = split.name(index), index in held_out
                sample = solved(case, collector.schema, request.power)
                sizes[index] = sizes_of(case, sample, collector.schema)
                cases[index] = _stored(case, sample, name, is_held_out, collector, request, store)
        except ValueError as error:
            if isinstance(error, Solid) and may_be_solid:
                raise
            faults[index] = str(error)
            if collector is None and opened == min(_TRIES, count):  # most likely a typo
                tried = f" All {len(faults)} cases that were tried are faulty." * (len(faults) > 1)
                raise ValueError(faults[min(faults)] + tried) from error
        else:
            if example is None or held_out[:1] == [index]:
                example = index, case
    advice = ""
    if cases and 2 * len(faults) > count:
        advice = (
            f" They are compared with {split.name(next(iter(cases)))}, which may be the odd one."
        )
    raise_faults([faults[index] for index in sorted(faults)], count, advice)
    assert collector is not None
    assert example is not None
    if request.outliers != "keep" and (odd := find_outliers(sizes, collector.schema)):
        causes = [f"{split.name(index)}: {odd[index]}." for index in sorted(odd)]
        if request.outliers == "refuse":
            raise_faults(causes, count, _OUTLIER_ADVICE)
        warnings.warn(f"skipped {' '.join(causes)}", stacklevel=1)
        return read_study(split.without(odd), request._replace(outliers="keep"), store, report)
    return Reading(collector.stats(), cases, training, held_out, example)


def _described(case: Case, request: Request) -> Schema:
    inputs = [case.describe(name, is_input=True) for name in request.inputs]
    targets = [case.describe(name, is_input=False) for name in request.targets]
    for k, field in enumerate(inputs):
        if field.name in request.linear_in:
            if field.labels is not None:
                raise ValueError(f"{field.name!r} holds labels, and linear_in takes only numbers.")
            inputs[k] = dataclasses.replace(field, role="linear")
    if case.is_series:
        if apart := [f.name for f in targets if f.patch is not None or f.location == CASE]:
            raise ValueError(
                f"the targets of a time series are its state, so they must be fields of the whole "
                f"domain, which {apart[0]!r} is not."
            )
        if any(field.location == NODES for field in targets):
            targets = [dataclasses.replace(field, support="nodes") for field in targets]
    return Schema(inputs, targets, case.dim, case.is_series)


def _learn_labels(case: Case, schema: Schema, seen: set[tuple[str, str]]) -> str:
    """Adds the case's labels to their fields, and names those that are the first of their kind."""
    new = []
    for field in schema.inputs:
        if field.labels is not None:
            label = case.label(field.name)
            new += [f"the {field.name} {label!r}"] * ((field.name, label) not in seen)
            seen.add((field.name, label))
            field.labels.extend({label} - {*field.labels})
    return " and ".join(new)


def _stored(
    case: Case,
    sample: Sample,
    name: str,
    is_held_out: bool,
    collector: StatisticsCollector,
    request: Request,
    store: Store,
) -> StoredCase:
    schema = collector.schema
    if schema.is_series and (times := sample.y.shape[2]) <= request.steps:
        raise ValueError(f"it has {times} time step(s), and {request.steps + 1} are needed.")
    collector.add(case, sample, name, is_held_out)
    if collector.reads_walls:
        sample = favouring_walls(case, sample, schema)
    regions = {}
    if is_held_out:
        index, factor = one_pass(sample, schema, POOL)
        rounds = sample.take(index, factor)
        # The peaks have no weight, but must count as points of the case.
        counted = factor[0].clamp(min=1e-30)
        regions = {k: weight[index[0]] * counted for k, weight in regions_of(case, schema).items()}
    else:
        moves = any(location.support == "nodes" for location in schema.locations[:1])
        count = min(_MOST_ROUNDS, POOL // sample.pos.shape[1]) if moves else 1
        rounds = rounds_of(case, sample, schema, max(_MOST_POINTS, request.points), max(count, 1))
    nodal, walls = case.columns(schema.reads, NODES), []
    if collector.reads_walls and case.walls is not None:
        inputs = case.at_wall_corners(nodal[:, 0, : channels(schema.inputs)])
        walls = [*case.walls, inputs, body_faces(case, schema)]
    return StoredCase(
        store.write(rounds),
        store.write(walls),
        dict(zip(regions, store.write(regions.values()), strict=True)),
        describe(*case.points(NODES), nodal),
    )
