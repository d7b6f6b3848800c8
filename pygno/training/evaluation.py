"""A surrogate's errors on solved samples."""

import math
import statistics
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.integrals import Measure
from pygno.training.config import Field
from pygno.training.doubts import doubts
from pygno.training.examples import Example, Examples, Samples, Source
from pygno.training.surrogate import Surrogate


@dataclass(frozen=True)
class Evaluation:
    """Relative L2 errors, by each sample's own weights.

    Attributes:
        names: Of the samples: their files, or their numbers.
        errors: For each target, that of each sample. It is None where the truth is zero
            everywhere, and infinite where the prediction is not finite.
    """

    names: list[str]
    errors: dict[str, list[float | None]]

    @property
    def error(self) -> float | None:
        """The mean over the samples and the targets."""
        return _summary([error for row in self.errors.values() for error in row])["mean"]

    def to_dict(self) -> dict[str, Any]:
        """For strict JSON, in which an infinite error is the largest float."""
        return {
            "format": "pygno.evaluation",
            "version": 1,
            "mean_relative_l2": _finite(self.error),
            "targets": {
                target: {key: _finite(value) for key, value in _summary(row).items()}
                for target, row in self.errors.items()
            },
            "samples": [
                {"name": name, "relative_l2": {k: _finite(v[i]) for k, v in self.errors.items()}}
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
        if found := [*doubts(config, model.radius, example.mesh.pos, example.mesh.quad_weight, x)]:
            unlike.append(f"{name}: {' '.join(found)}")
    if unlike:
        others = f" There are doubts of {len(unlike) - 1:,} more sample(s)." * (len(unlike) > 1)
        warnings.warn(unlike[0] + others, stacklevel=2)
    return evaluation_of(model, examples.names, rows)


def evaluation_of(model: Surrogate, names: list[str], rows: list[list[float | None]]) -> Evaluation:
    return Evaluation(names, {t: [row[k] for row in rows] for k, t in enumerate(model.targets)})


@torch.no_grad()
def errors_on(model: Surrogate, example: Example) -> list[float | None]:
    """One for each target."""
    data = example.as_data().to(next(model.parameters()).device)
    out, truth = model._beside_truth(data)
    error, size = (mean_squares(f, data, model._config.targets)[0] for f in (out - truth, truth))
    pairs = zip(error.nan_to_num(math.inf, math.inf).tolist(), size.tolist(), strict=True)
    return [math.sqrt(error / size) if size else None for error, size in pairs]


def mean_squares(f: Tensor, data: Data, fields: list[Field]) -> Tensor:
    """Of each field in ``[n, times, c]``, over time and each domain: ``[samples, fields]``."""
    squares = f.square().mean(1).masked_fill((data.quad_weight == 0).unsqueeze(1), 0)
    return per_field(Measure(data.quad_weight, data.batch).mean(squares), fields)


def per_field(values: Tensor, fields: list[Field]) -> Tensor:
    """Sums each field's channels."""
    return torch.stack(
        [part.sum(-1) for part in values.split([f.channels for f in fields], -1)], -1
    )


def _summary(errors: list[float | None]) -> dict[str, float | None]:
    known = [error for error in errors if error is not None]
    if not known:
        return dict.fromkeys(("mean", "median", "max"))
    return {"mean": statistics.fmean(known), "median": statistics.median(known), "max": max(known)}


def _finite(error: float | None) -> float | None:
    return error and min(error, torch.finfo(torch.float64).max)
