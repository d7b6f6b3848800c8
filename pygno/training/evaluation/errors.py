"""A surrogate's errors on solved cases."""

import math
import os
import statistics
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pygno.training.config import Config
from pygno.training.data.sample import Sample, on_targets, solved
from pygno.training.data.schema import CASE, NODES, Field
from pygno.training.data.study import Source, Study, raise_faults
from pygno.training.surrogate import Surrogate

Errors = list[float | None]


@dataclass(frozen=True)
class Evaluation:
    """Relative L2 errors, by the weights of each target's own location.

    The error of a target of the whole case, such as lift, is relative to its root mean square over
    the training cases, and its centred error to its standard deviation there.

    Attributes:
        names: Of the samples: their files, or their numbers.
        errors: For each target, that of each sample. It is None where the truth is zero
            everywhere, and infinite where the prediction is not finite.
        centered_errors: The same, relative to the truth less its mean over the sample. These tell
            more of a target with a large mean, such as an absolute pressure.
    """

    names: list[str]
    errors: dict[str, Errors]
    centered_errors: dict[str, Errors]

    @property
    def error(self) -> float | None:
        """The mean over the samples and the targets."""
        known = [error for row in self.errors.values() for error in row if error is not None]
        return statistics.fmean(known) if known else None

    def to_dict(self) -> dict[str, Any]:
        """For strict JSON, in which an infinite error is the largest float."""
        kinds = {"relative_l2": self.errors, "centered_l2": self.centered_errors}
        return {
            "format": "pygno.evaluation",
            "version": 1,
            "mean_relative_l2": _finite(self.error),
            "targets": {
                target: {kind: _summary(errors[target]) for kind, errors in kinds.items()}
                for target in self.errors
            },
            "samples": [
                {"name": name}
                | {kind: {t: _finite(e[t][i]) for t in e} for kind, e in kinds.items()}
                for i, name in enumerate(self.names)
            ],
        }


@torch.no_grad()
def evaluate(
    model: Surrogate, data: Source, *, table: str | os.PathLike[str] | None = None
) -> Evaluation:
    """The errors of a trained model on a folder of solved cases, or on a data set.

    A time series is run from its first state to its end, and its norms are over space and time.
    There is one warning if cases are unlike the training data. ``table`` is as in :func:`train`.
    """
    if not isinstance(model, Surrogate):
        raise TypeError(
            f"model must come from train or load_model, not be a {type(model).__name__}."
        )
    schema = model._config.schema
    study = Study(data, table, schema.is_series, model.dim)
    rows, unlike, faults = [], [], []
    for index, name in enumerate(study.names):
        try:
            with study.opened(index, model.inputs + model.targets, model.dim) as case:
                sample = model._with_walls(solved(case, schema), case)
                if schema.is_series and sample.y.shape[2] < 2:
                    raise ValueError("it has 1 time step(s), and 2 are needed.")
                if found := model._check(case, case.columns(schema.reads, NODES)):
                    unlike.append(f"{name}: {' '.join(found)}")
                sample = sample.to(next(model.parameters()).device)
                rows.append(errors_of(model._config, sample, *model._network.beside_truth(sample)))
        except ValueError as error:
            faults.append(str(error))
    raise_faults(faults, len(study))
    if unlike:
        others = f" {len(unlike) - 1:,} more case(s) are unlike the training data."
        warnings.warn(unlike[0] + others * (len(unlike) > 1), stacklevel=2)
    plain, centered = (
        {target: [row[kind][k] for row in rows] for k, target in enumerate(model.targets)}
        for kind in (0, 1)
    )
    return Evaluation(study.names, plain, centered)


def errors_of(config: Config, sample: Sample, out: Tensor, truth: Tensor) -> list[Errors]:
    """The plain and the centred error of each target, for one case."""
    weight = sample.weight[..., None] * on_targets(sample, config.schema)
    weight = weight / weight.sum(1, keepdim=True)
    widths = weight.new_tensor([field.channels for field in config.targets]).long()
    mean = (weight.repeat_interleave(widths, 2) * truth.mean(2)).sum(1)
    error, size, variation = (
        (weight * squares(f, config.targets)).masked_fill(weight == 0, 0).sum(1)[0]
        for f in (out - truth, truth, truth - mean)
    )
    is_scalar, typical, variance = usual_sizes(config, out)
    size, variation = typical.where(is_scalar, size), variance.where(is_scalar, variation)
    error, rounding = error.nan_to_num(math.inf, math.inf), 1e-24 * size
    return [
        [
            math.sqrt(e / s) if s > r else None
            for e, s, r in zip(error, scale, rounding, strict=True)
        ]
        for scale in (size, variation)
    ]


def squares(f: Tensor, fields: list[Field]) -> Tensor:
    """The squared length of each field in ``[b, n, times, c]``, as a mean over time."""
    return _per_field((f * f).mean(2), fields)


def usual_sizes(config: Config, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each target: whether it is of the whole case, its mean square in training, and the
    variance of what the model has to learn of it."""
    values, targets = config.x if config.schema.is_series else config.y, config.targets
    mean, std = like.new_tensor([values.mean, values.std])[:, -len(config.y.mean) :]
    return (
        like.new_tensor([field.location == CASE for field in targets], dtype=torch.bool),
        _per_field(mean.square() + std.square(), targets),
        _per_field(like.new_tensor(config.y.std).square(), targets),
    )


def _per_field(values: Tensor, fields: list[Field]) -> Tensor:
    """Sums each field's channels."""
    owner = [k for k, field in enumerate(fields) for _ in range(field.channels)]
    sums = values.new_zeros(*values.shape[:-1], len(fields))
    return sums.index_add(-1, torch.tensor(owner, device=values.device), values)


def _summary(errors: Errors) -> dict[str, float | None]:
    known = [error for error in errors if error is not None]
    if not known:
        return dict.fromkeys(("mean", "median", "max"))
    found = {"mean": statistics.fmean(known), "median": statistics.median(known), "max": max(known)}
    return {name: _finite(error) for name, error in found.items()}


def _finite(error: float | None) -> float | None:
    return error and min(error, torch.finfo(torch.float64).max)
