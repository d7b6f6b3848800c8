"""A surrogate's errors on solved samples."""

import math
import statistics
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pygno.calculus.integrals import Measure
from pygno.training.config import Field
from pygno.training.doubts import doubts
from pygno.training.examples import Example, Examples, Samples, Source
from pygno.training.surrogate import Surrogate

Errors = list[float | None]


@dataclass(frozen=True)
class Evaluation:
    """Relative L2 errors, by each sample's own weights.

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


def evaluate(model: Surrogate, data: Source) -> Evaluation:
    """The errors of a trained model on a folder of mesh files, or on a data set.

    A time series is run from its first state to its end, and its norms are over space and time.
    There is one warning if samples are unlike the training data.
    """
    if not isinstance(model, Surrogate):
        raise TypeError(
            f"model must come from train or load_model, not be a {type(model).__name__}."
        )
    config = model._config
    samples = Samples(data, config.is_series, model.dim)
    examples, rows, unlike = Examples(samples, config.inputs, config.targets, model.dim), [], []
    for index, name in enumerate(examples.names):
        example = examples.read(index)
        rows.append(errors_on(model, example))
        x = torch.cat([example.x, example.y], -1)[..., : model.in_channels]
        mesh, steps = example.mesh, example.time_steps
        if found := [*doubts(config, model.radius, mesh.pos, mesh.quad_weight, x, steps)]:
            unlike.append(f"{name}: {' '.join(found)}")
    if unlike:
        others = f" There are doubts of {len(unlike) - 1:,} more sample(s)." * (len(unlike) > 1)
        warnings.warn(unlike[0] + others, stacklevel=2)
    plain, centered = (
        {target: [row[kind][k] for row in rows] for k, target in enumerate(model.targets)}
        for kind in (0, 1)
    )
    return Evaluation(examples.names, plain, centered)


@torch.no_grad()
def errors_on(model: Surrogate, example: Example) -> list[Errors]:
    """The plain and the centred error of each target."""
    data = example.as_data().to(next(model.parameters()).device)
    (out, truth), measure = model._beside_truth(data), Measure(data.quad_weight, None)
    error, size, variation = (
        mean_squares(f, measure, model._config.targets)[0]
        for f in (out - truth, truth, truth - measure.mean(truth.mean(1)))
    )
    error, rounding = error.nan_to_num(math.inf, math.inf), 1e-24 * size
    return [
        [
            math.sqrt(e / s) if s > r else None
            for e, s, r in zip(error, scale, rounding, strict=True)
        ]
        for scale in (size, variation)
    ]


def mean_squares(f: Tensor, measure: Measure, fields: list[Field]) -> Tensor:
    """Of each field in ``[n, times, c]``, over time and each domain: ``[samples, fields]``."""
    return per_field(measure.mean(f.square().mean(1).masked_fill(measure.weight == 0, 0)), fields)


def per_field(values: Tensor, fields: list[Field]) -> Tensor:
    """Sums each field's channels."""
    return torch.stack(
        [part.sum(-1) for part in values.split([f.channels for f in fields], -1)], -1
    )


def _summary(errors: Errors) -> dict[str, float | None]:
    known = [error for error in errors if error is not None]
    if not known:
        return dict.fromkeys(("mean", "median", "max"))
    found = {"mean": statistics.fmean(known), "median": statistics.median(known), "max": max(known)}
    return {name: _finite(error) for name, error in found.items()}


def _finite(error: float | None) -> float | None:
    return error and min(error, torch.finfo(torch.float64).max)
