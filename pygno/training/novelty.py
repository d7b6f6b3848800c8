"""How unlike its training cases a case is. Every limit comes from the scatter of those cases."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.training.config import Config
from pygno.training.data.description import Description
from pygno.training.data.statistics import SAME_STEP, spacing

# The chance that a case like the training cases passes a limit, for each kind of limit.
_FALSE_ALARMS = 0.02
# What a new mesh of the same case may change, and the least margin:
_FIELD_SLACK = 0.05  # of a field's range
_BOX_SLACK = 0.02  # of the box's longest side
_MEASURE_SLACK = 0.05  # of its logarithm
_SHAPE_SLACK = 0.02  # of the numbers that describe a shape, which are of order one
_LEAST_DISTANCE = 4  # that is novel, in deviations or in slacks
_DECADES = 30  # Positive values within this factor of one another keep clear of zero.


class Limits(NamedTuple):
    """Of some numbers of a case: their range and median in training, and where novelty is one."""

    low: Tensor
    least: Tensor
    median: Tensor
    most: Tensor
    high: Tensor

    def novelty(self, values: Tensor) -> Tensor:
        limit = self.high.where(values > self.median, self.low)
        return ((values - self.median) / (limit - self.median)).nan_to_num(0).abs().clamp(max=1e6)


class Ellipsoid(NamedTuple):
    """The Mahalanobis distance from the training cases, in which no axis is under ``slack``."""

    center: Tensor
    slack: Tensor
    axes: Tensor
    limit: Tensor

    def novelty(self, values: Tensor) -> float:
        offset = (values - self.center) / self.slack
        square = offset.square().sum() - (self.axes @ offset).square().sum()
        return float(square.clamp(min=0).sqrt() / self.limit)


class TrainingRanges(NamedTuple):
    """The limits for each part of a ``Description``.

    Attributes:
        combination: The joint range of the inputs' means, which may each be in range and yet not go
            together.
    """

    inputs: Limits
    box: Limits
    log_measure: Limits
    combination: Ellipsoid | None
    shape: Ellipsoid | None


def fit_ranges(config: Config, cases: Sequence[Description]) -> TrainingRanges:
    inputs, boxes, log_measures, shapes = (torch.stack(part) for part in zip(*cases, strict=True))
    side = float((boxes[:, 1].amax(0) - boxes[:, 0].amin(0)).max())
    limits = _input_limits(config, inputs)
    means, span = inputs[:, 2], (limits.most - limits.least)[2]
    varies = limits.high[2].isfinite() & (span > 1e-6 * means.abs().amax(0))
    slack = (_FIELD_SLACK * span).where(varies, math.inf)
    return TrainingRanges(
        limits,
        _limits(boxes, _BOX_SLACK * side),
        _limits(log_measures, _MEASURE_SLACK),
        _ellipsoid(means, slack) if varies.sum() > 1 else None,
        _ellipsoid(shapes, torch.full_like(shapes[0], _SHAPE_SLACK)),
    )


def ranges_from_config(config: Config) -> TrainingRanges:
    """For a run that kept only the ranges over all its cases, and so needs wide margins."""

    def between(least: Tensor, most: Tensor, margin: Tensor | float) -> Limits:
        return Limits(least - margin, least, (least + most) / 2, most, most + margin)

    x, domain = config.x, config.domain
    least, most, low, high, measure = (
        torch.tensor(row, dtype=torch.float64)
        for row in (x.least, x.most, domain.low, domain.high, domain.measure)
    )
    margin = (most - least) / 2 + 1e-6 * least.abs().maximum(most.abs())
    counts = _counted(config) & (torch.arange(4) < 2)[:, None]
    return TrainingRanges(
        between(least.expand(4, -1), most.expand(4, -1), margin.where(counts, math.inf)),
        between(low.expand(2, -1), high.expand(2, -1), _BOX_SLACK * max(domain.size)),
        between(measure[0].log(), measure[1].log(), math.log(2)),
        None,
        None,
    )


def novelty_of(
    config: Config, familiar: TrainingRanges, case: Description
) -> tuple[float, list[str]]:
    """The greatest of the case's novelties, and a sentence for each cause of one above 1."""
    found = [*_of_inputs(config, familiar, case), extent_novelty(familiar, case)]
    # A cause that can be named says more than a distance does.
    named = any(value > 1 for value, _ in found)
    for ellipsoid, values, subject in (
        (familiar.combination, case.inputs[2], "its inputs do not go together as in"),
        (familiar.shape, case.shape, "its shape is unlike those of"),
    ):
        if ellipsoid is not None and len(values) == len(ellipsoid.center):
            found.append(
                (ellipsoid.novelty(values), "" if named else f"{subject} the training cases")
            )
    causes = [f"{cause} (novelty {value:.3g})." for value, cause in found if value > 1 and cause]
    return max(value for value, _ in found), causes


def resolution_faults(
    config: Config, radius: float | None, pos: Tensor, weight: Tensor, time_steps: Sequence[float]
) -> Iterator[str]:
    """A sentence if the mesh is too coarse for the model, and one if its time step differs."""
    domain, wide = config.domain, spacing(pos, weight)[0]
    limit = max(radius / 2, 1.25 * domain.spacing) if radius else 2 * domain.spacing
    if wide > limit:
        yield (
            f"the mesh is too coarse for {f'the radius {radius:.3g}' if radius else 'this model'}: "
            f"its nodes are up to {wide:.3g} apart, and should be within {limit:.3g}. Refine it."
        )
    step = domain.time_step
    if step and (odd := [dt for dt in time_steps if not 1 / SAME_STEP <= dt / step <= SAME_STEP]):
        yield f"it has a time step of {odd[0]:g}, and the model's is {step:g}."


def _of_inputs(
    config: Config, familiar: TrainingRanges, case: Description
) -> Iterator[tuple[float, str]]:
    limits, start = familiar.inputs, 0
    novelty = limits.novelty(case.inputs)
    for field in config.schema.reads:
        own = novelty[:, start : start + field.channels]
        column = start + int(own.amax(0).argmax())
        start += field.channels
        low, high = (f"{end:.3g}" for end in case.inputs[:2, column])
        row = int(novelty[:, column].argmax())
        found = f"is {low}" if low == high else f"runs from {low} to {high}"
        least, most = limits.least[0, column], limits.most[1, column]
        if novelty[:2, column].max() <= 1 and low != high:
            found = f"has a {('mean', 'deviation')[row % 2]} of {case.inputs[row, column]:.3g}"
            least, most = limits.least[row, column], limits.most[row, column]
        trained = f"outside the trained range of {least:.3g} to {most:.3g}"
        yield float(own.max()), f"{field.name!r} {found}, {trained}"


def extent_novelty(familiar: TrainingRanges, case: Description) -> tuple[float, str]:
    box, measure = familiar.box, familiar.log_measure
    of_box, of_measure = (
        float(box.novelty(case.box).max()),
        float(measure.novelty(case.log_measure)),
    )
    is_beyond = (case.box[0] < box.low[0]).any() or (case.box[1] > box.high[1]).any()
    cause = f"the mesh {'lies outside' if is_beyond else 'is unlike'} the trained domain: "
    if is_beyond or of_measure <= 1:
        cause += f"it spans {_box(*case.box)}, and the training meshes "
        cause += _box(box.least[0], box.most[1])
    else:
        cause += f"its measure is {case.log_measure.exp():.3g}, and that of the training meshes "
        cause += f"{measure.least.exp():.3g} to {measure.most.exp():.3g}"
    is_far_off = (case.log_measure - measure.median).abs() > math.log(10)
    return max(of_box, of_measure), cause + ", as if it were in other units" * bool(is_far_off)


def _counted(config: Config) -> Tensor:
    """Which of the four statistics of each input can be novel, ``[4, c]``.

    A linear load cannot, nor a label. What is computed is the shape, and the mean of what lies on
    the walls shrinks with the cells. A series may be started from any of its states.
    """
    schema, rows = config.schema, []
    for field in schema.reads:
        is_free = field.role != "linear" and field.labels is None and not field.computed
        has_mean = is_free and field.role != "wall" and not schema.is_series
        rows += [[is_free, is_free, has_mean, has_mean and field.role == "field"]] * field.channels
    return torch.tensor(rows, dtype=torch.bool).view(-1, 4).T


def _input_limits(config: Config, inputs: Tensor) -> Limits:
    counted, least, most = _counted(config), inputs[:, 0].amin(0), inputs[:, 1].amax(0)
    is_field = (inputs[:, 1] - inputs[:, 0]).amax(0) > 1e-9 * (most - least)
    slack = _FIELD_SLACK * (most - least) * is_field + 1e-6 * least.abs().maximum(most.abs())
    # The four statistics of a parameter are one number.
    tails = 2 * int(counted.sum(0).where(is_field, counted[0]).sum())
    limits = _limits(inputs, slack, tails)

    is_clear = (limits.least > 0) & (limits.most < _DECADES * limits.least)
    in_ratio = _limits(inputs.clamp(min=1e-300).log(), math.log(2), tails).low.exp()
    low = limits.low.maximum(in_ratio).where(is_clear, limits.low)
    # The logarithm that a model reads levels off below the least value.
    spans_decades = [f.is_logarithmic for f in config.schema.reads for _ in range(f.channels)]
    low[0, spans_decades] = least[spans_decades] / 2
    # Only the least of a field can be too low, and only its greatest too high.
    row = torch.arange(4)[:, None]
    return limits._replace(
        low=low.where(counted & (row != 1), -math.inf),
        high=limits.high.where(counted & (row != 0), math.inf),
    )


def _limits(values: Tensor, slack: Tensor | float, tails: int | None = None) -> Limits:
    """From a row for each case. A margin is at least ``slack``, and else at most half the range."""
    tails = 2 * values[0].numel() if tails is None else tails
    least, most = values.aminmax(dim=0)
    # A bounded range ends abruptly, so its limit is to stay clear of the outermost case.
    chance = min(_FALSE_ALARMS / max(1, tails), 1 / (3 * len(values)))
    margins = least + _seldom_passed(-values, chance), _seldom_passed(values, chance) - most
    below, above = (margin.minimum((most - least) / 2).clamp(min=slack) for margin in margins)
    return Limits(least - below, least, values.median(0).values, most, most + above)


def _seldom_passed(values: Tensor, chance: float) -> Tensor:
    """The level that a new row exceeds with this chance, if the tail is exponential.

    Its scale is the mean excess of the k greatest rows over the next. That is so uncertain that
    the excess of a new row follows Lomax's distribution.
    """
    count = len(values)
    k = min(count - 1, math.ceil(math.sqrt(count)))
    top, odds = values.topk(k + 1, dim=0).values, (k + 1) / ((count + 1) * chance)
    return top[k] + (top[:k] - top[k]).sum(0) * (odds ** (1 / max(1, k)) - 1)


def _ellipsoid(values: Tensor, slack: Tensor) -> Ellipsoid:
    """Its limit is set by the distance of each case from all the others."""
    count, center = len(values), values.mean(0)
    scores, singular, axes = torch.linalg.svd((values - center) / slack, full_matrices=False)
    explained = singular.square() / (singular.square() + count)
    inflation = count / max(1, count - 1)
    leverage = inflation * scores.square() @ explained
    distances = (count * inflation * leverage / (1 - leverage).clamp(min=1e-12)).sqrt()
    limit = _seldom_passed(distances, _FALSE_ALARMS).clamp(min=_LEAST_DISTANCE)
    return Ellipsoid(center, slack, (explained.sqrt()[:, None] * axes)[explained > 1e-3], limit)


def _box(low: Tensor, high: Tensor) -> str:
    return " x ".join(f"[{a:.6g}, {b:.6g}]" for a, b in zip(low, high, strict=True))
