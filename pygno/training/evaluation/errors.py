"""A surrogate's errors on solved cases."""

import contextlib
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pygno.training.config import Config
from pygno.training.data.case import Case
from pygno.training.data.sample import Sample, by_target
from pygno.training.data.schema import CASE, by_field
from pygno.training.data.study import Study
from pygno.training.evaluation.scores import Score, finite, mean_of
from pygno.training.inference.predictor import Predictor

Errors = list[float | None]


@dataclass(frozen=True)
class Evaluation:
    """A model's errors on some solved cases.

    Attributes:
        names: The names of the samples: their files, or their numbers.
        errors: For each target, the relative L2 error of each sample, by the quadrature weights of
            its location. It is None where the truth is zero everywhere, and infinite where the
            prediction is not finite. That of a number, such as lift, is relative to its root mean
            square over the training cases.
        centered_errors: The same, relative to the truth less its mean over the sample, or to the
            number's deviation over the training cases.
        scores: By name, what to judge the model by: each field in the domain and on each patch,
            each peak and each number. A far field flatters ``errors``, but not these.
        novelty: The novelty of each sample. Above 1, it is unlike the training cases.
    """

    names: list[str]
    errors: dict[str, Errors]
    centered_errors: dict[str, Errors]
    scores: dict[str, Score]
    novelty: list[float]

    @property
    def error(self) -> float | None:
        """The mean of ``errors`` over the samples and the targets."""
        return mean_of([error for row in self.errors.values() for error in row])

    def to_dict(self) -> dict[str, Any]:
        """For strict JSON, in which an infinite error is the largest float."""
        kinds = {"relative_l2": self.errors, "centered_l2": self.centered_errors}
        each = kinds | {"scores": {name: score.errors for name, score in self.scores.items()}}
        return {
            "format": "pygno.evaluation",
            "version": 1,
            "mean_relative_l2": finite(self.error),
            "targets": {
                target: {kind: _summary(errors[target]) for kind, errors in kinds.items()}
                for target in self.errors
            },
            "scores": [score.summary() for score in self.scores.values()],
            "samples": [
                {"name": name, "novelty": self.novelty[i]}
                | {kind: {t: finite(e[t][i]) for t in e} for kind, e in each.items()}
                for i, name in enumerate(self.names)
            ],
        }


@contextlib.contextmanager
def opened(predictor: Predictor, study: Study, index: int) -> Iterator[Case]:
    """A solved case that the model can be scored on."""
    schema = predictor.schema
    names = [field.name for field in schema.inputs + schema.targets]
    with study.opened(index, names, schema.dim) as case:
        if (surface := predictor.case(case.data, None, case.row)).is_surface:
            if len(predictor.targets_of(surface)) < len(schema.targets):
                raise ValueError("it is a surface, and some targets lie in the domain's cells.")
            case = surface
        predictor.check_kind(case)
        yield case


def l2_errors(config: Config, sample: Sample, out: Tensor, truth: Tensor) -> list[Errors]:
    """For each target of one case, the plain and the centred error."""
    schema, errors = config.schema, []
    usual = by_field(out.new_tensor([config.y.mean, config.y.std]), schema.targets)
    pairs = by_target(sample, schema, torch.stack([out, truth], 2))
    for field, (own, pair), (mean, std) in zip(schema.targets, pairs, usual, strict=True):
        weight = sample.weight[0, own]
        (found, wanted), weight = pair[weight > 0].unbind(1), weight[weight > 0] / weight.sum()
        parts = found - wanted, wanted, wanted - weight @ wanted.mean(1)
        error, size, variation = (weight @ f.square().sum(2).mean(1) for f in parts)
        if field.location == CASE:
            size, variation = (mean.square() + std.square()).sum(), std.square().sum()
        error = error.nan_to_num(math.inf, math.inf)
        errors.append(
            [math.sqrt(error / s) if s > 1e-24 * size else None for s in (size, variation)]
        )
    return errors


def _summary(errors: Errors) -> dict[str, float | None]:
    known = [error for error in errors if error is not None]
    if not known:
        return dict.fromkeys(("mean", "median", "max"))
    found = {"mean": statistics.fmean(known), "median": statistics.median(known), "max": max(known)}
    return {name: finite(error) for name, error in found.items()}
