"""The errors that people decide on, each beside that of a trivial baseline."""

import math
import statistics
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from scipy.stats import spearmanr
from torch import Tensor

from pygno.training.config import Config
from pygno.training.data.sample import Sample, by_target
from pygno.training.data.schema import CASE, Field, by_field

Kind = Literal["field", "peak", "number"]

_FLAT = 1e-3  # of a field's usual deviation: one that varies less in a case is constant there
_NEGLIGIBLE = 0.01  # What never varies, such as a given wall value, has a perfect baseline.
_LEAST_CASES = 3  # for a correlation


class CaseScore(NamedTuple):
    """One score of one case.

    Attributes:
        within_two: The fraction of its errors that lie within two deviations.
        predicted, truth, std: The values of a number or a peak.
    """

    name: str
    target: str
    kind: Kind
    patch: str | None
    error: float | None
    baseline: float | None
    within_two: float | None = None
    predicted: float | None = None
    truth: float | None = None
    std: float | None = None


@dataclass(frozen=True)
class Score:
    """How well one thing is predicted. Each list has an item for each case, or None if it lacks it.

    The error of a field is its root mean square over the nodes or cells, which all count alike, so
    a far field counts as little as it does in the mesh. It is relative to the truth's deviation
    within the case. On a patch of the domain, the mean is over that patch's length or area.
    The error of a peak, the greatest magnitude, is relative to the true one, and that of a number
    to its deviation over the training cases.

    Attributes:
        name: Such as ``p``, ``p on wall``, ``peak of p`` or ``CL``.
        kind: ``"field"``, ``"peak"`` or ``"number"``.
        patch: That on which a field of the domain is scored, if any.
        baselines: The errors of the training cases' mean, or in a time series of the first state.
        within_two: The fraction of the errors that lie within two standard deviations.
        predicted, truth, std: The values of a peak or a number.
    """

    name: str
    target: str
    kind: Kind
    patch: str | None
    errors: list[float | None]
    baselines: list[float | None]
    within_two: list[float | None]
    predicted: list[float | None]
    truth: list[float | None]
    std: list[float | None]

    @property
    def error(self) -> float | None:
        """The mean over the cases."""
        return mean_of(self.errors)

    @property
    def baseline(self) -> float | None:
        return mean_of(self.baselines)

    @property
    def is_trivial(self) -> bool:
        """Whether the model is over 1 % off, and not even a tenth better than the baseline."""
        error, baseline = self.error, self.baseline
        return (
            error is not None and baseline is not None and error >= max(0.9 * baseline, _NEGLIGIBLE)
        )

    def summary(self) -> dict[str, Any]:
        """For strict JSON. ``bias`` is the mean signed error: below zero, a peak is too low."""
        errors = [error for error in self.errors if error is not None]
        figures = {
            "error": self.error,
            "worst": max(errors, default=None),
            "baseline": self.baseline,
            "within_two": mean_of(self.within_two),
        }
        rows = zip(self.errors, self.predicted, self.truth, strict=True)
        known = [(e, p, t) for e, p, t in rows if e is not None and p is not None and t is not None]
        if known:
            _, predicted, truth = zip(*known, strict=True)
            figures |= {
                "bias": sum(math.copysign(e, p - t) for e, p, t in known) / len(known),
                "too_low": sum(p < t for _, p, t in known) / len(known),
                "mean_absolute_error": sum(abs(p - t) for _, p, t in known) / len(known),
            } | _correlations(predicted, truth)
        about = {
            key: getattr(self, key) for key in ("name", "target", "kind", "patch", "is_trivial")
        }
        return about | {key: finite(value) for key, value in figures.items()}


def scores_of(cases: Sequence[Sequence[CaseScore]]) -> list[Score]:
    """In the order of the targets."""
    by_key = [{entry[:4]: entry for entry in case} for case in cases]
    keys = list(dict.fromkeys(key for case in by_key for key in case))
    targets = [target for _, target, *_ in keys]
    scores = []
    for key in sorted(keys, key=lambda key: targets.index(key[1])):
        rows = [case[key][4:] if key in case else [None] * 6 for case in by_key]
        scores.append(Score(*key, *map(list, zip(*rows, strict=True))))
    return scores


def overall(scores: Sequence[Score]) -> tuple[float | None, float | None]:
    """The mean error of the targets as wholes, and that of their baselines."""
    wholes = [score for score in scores if score.kind != "peak" and score.patch is None]
    return mean_of([s.error for s in wholes]), mean_of([s.baseline for s in wholes])


def entries_of(
    config: Config,
    sample: Sample,
    regions: Mapping[str | None, Tensor],
    out: Tensor,
    truth: Tensor,
    std: Tensor | None = None,
) -> list[CaseScore]:
    """Of one case, from values ``[1, n, times, c]`` and the weights of ``regions_of``."""
    schema, width = config.schema, len(config.y.mean)
    usual = config.x if schema.is_series else config.y
    trivial = sample.y[:, :, :1] if schema.is_series else out.new_tensor(config.y.mean)
    stacked = torch.stack(
        torch.broadcast_tensors(out, truth, trivial, out * math.nan if std is None else std), 2
    )
    spreads = by_field(out.new_tensor(usual.std[-width:]), schema.targets)
    entries: list[CaseScore] = []
    for field, (own, values), spread, peak in zip(
        schema.targets, by_target(sample, schema, stacked), spreads, config.peaks, strict=True
    ):
        if field.location == CASE:
            entries += _of_number(field, values[0, :, 0], spread)
            continue
        weights = {k: w.to(out)[own] for k, w in regions.items() if k is None or field.in_domain}
        entries += _of_field(field, values, weights, float(spread.norm()))
        if not schema.is_series:
            found, wanted = values[weights[None] > 0, :2, 0].norm(dim=2).amax(0).tolist()
            errors = _relative(found - wanted, wanted), peak and _relative(peak - wanted, wanted)
            entries.append(
                CaseScore(
                    f"peak of {field.name}", field.name, "peak", None, *errors, None, found, wanted
                )
            )
    return entries


def _of_field(
    field: Field, values: Tensor, weights: Mapping[str | None, Tensor], spread: float
) -> Iterator[CaseScore]:
    """``values`` is ``[n, 4, times, c]``: prediction, truth, baseline and deviation."""
    out, truth, trivial, std = values.unbind(1)

    def mean(f: Tensor, weight: Tensor) -> Tensor:
        return weight[weight > 0] @ f[weight > 0].double().mean(1) / weight.sum()

    def rms(f: Tensor, weight: Tensor) -> float:
        return float(mean(f.square(), weight).sum().sqrt())

    variation = rms(truth - mean(truth, weights[None]), weights[None])
    scale = variation if variation > _FLAT * spread else spread
    varies = (std > 0).any((0, 1))  # A constant channel is exact, and would flatter the count.
    for patch, weight in weights.items():
        if weight.any():
            errors = (_relative(rms(f - truth, weight), scale) for f in (out, trivial))
            is_within = ((out - truth).abs() <= 2 * std)[..., varies]
            within = float(mean(is_within, weight).mean()) if varies.any() else None
            name = field.name if patch is None else f"{field.name} on {patch}"
            yield CaseScore(name, field.name, "field", patch, next(errors), next(errors), within)


def _of_number(field: Field, values: Tensor, spreads: Tensor) -> Iterator[CaseScore]:
    """Each component by itself."""
    for k, ((out, truth, trivial, std), spread) in enumerate(
        zip(values.T.tolist(), spreads.tolist(), strict=True)
    ):
        name = field.name if field.channels == 1 else f"{field.name}[{k}]"
        errors = _relative(out - truth, spread), _relative(trivial - truth, spread)
        within = float(abs(out - truth) <= 2 * std) if std > 0 else None
        yield CaseScore(
            name, field.name, "number", None, *errors, within, out, truth, std if std > 0 else None
        )


def _relative(error: float, scale: float) -> float | None:
    if not math.isfinite(error):
        return math.inf
    return abs(error) / scale if scale > 0 else None


def _correlations(predicted: Sequence[float], truth: Sequence[float]) -> dict[str, float | None]:
    if len(truth) < _LEAST_CASES or not (variance := statistics.pvariance(truth)):
        return {}
    with warnings.catch_warnings(action="ignore"):  # of a constant prediction, which has no ranks
        rank = float(spearmanr(predicted, truth).statistic)
    square = sum((p - t) * (p - t) for p, t in zip(predicted, truth, strict=True)) / len(truth)
    return {"r2": 1 - square / variance, "rank_correlation": rank}


def mean_of(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def finite(value: float | None) -> float | None:
    """For strict JSON: infinity is the largest float, and NaN is None."""
    if value is None or math.isnan(value):
        return None
    return max(-sys.float_info.max, min(value, sys.float_info.max))
