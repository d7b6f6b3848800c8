"""The mean and the standard deviation of a data set, over its domains."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.integrals import Measure
from pygno.checks import check_count
from pygno.nn.base import WideBuffers
from pygno.ops.dtypes import floating_dtype


class Standardizer(WideBuffers):
    r"""Gives each channel the mean 0 and the variance 1 (equation 16 of arXiv 2506.10973).

    The statistics are buffers. Make this a part of the model, and they are saved with it.

    Args:
        channels: The channels of the function.

    Attributes:
        mean, std: ``[channels]``. The ``std`` of a constant channel is 1.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels, self._is_fitted = check_count(channels, "channels"), False
        for name in ("mean", "std"):
            self.register_buffer(name, torch.full([self.channels], torch.nan))

    @torch.no_grad()
    def fit(self, samples: Data | Iterable[Data], key: str = "x") -> Self:
        """Take the statistics of ``data[key]`` in one pass. Each sample counts once.

        Args:
            samples: A data set, a loader, or one ``Data`` or ``Batch``, with ``quad_weight``.
            key: The attribute, ``[n, channels]``.
        """
        means, variances = [], []
        for data in [samples] if isinstance(samples, Data) else samples:
            if not isinstance(data, Data) or key not in data or "quad_weight" not in data:
                raise TypeError(f"each sample must be a Data with {key} and quad_weight.")
            measure = Measure(data.quad_weight, data.batch)
            x = measure.values(self._checked(data[key]), f"data.{key}")
            mean, variance = moments(x, measure)
            has_weight = measure.integral(torch.ones_like(measure.weight))[:, 0] > 0
            means.append(mean[has_weight])
            variances.append(variance[has_weight])
        if not sum(map(len, means)):
            raise ValueError("samples is empty, or has no weight.")
        mean, std = pooled(torch.cat(means), torch.cat(variances))
        if not std.isfinite().all():
            raise ValueError(f"data.{key} is NaN or infinite at a point that has weight.")
        self.mean.copy_(mean)
        self.std.copy_(std.where(std > 0, 1))
        self._is_fitted = True
        return self

    def forward(self, x: Tensor) -> Tensor:
        """``(x - mean) / std``, for ``[..., channels]``."""
        self._require_fit()
        return ((self._checked(x) - self.mean) / self.std).to(floating_dtype(x))

    def inverse(self, x: Tensor) -> Tensor:
        """Back to the units of the data."""
        self._require_fit()
        return self._checked(x) * self.std + self.mean

    def _require_fit(self) -> None:
        if not self._is_fitted:  # The statistics may have been loaded since.
            if self.std.isnan().any():
                raise ValueError("this Standardizer has no statistics. Call fit, or load them.")
            self._is_fitted = True

    def _checked(self, x: Any) -> Tensor:
        if not isinstance(x, Tensor) or x.dim() == 0 or x.shape[-1] != self.channels:
            found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"the values must be [..., {self.channels}], not {found}.")
        return x

    def extra_repr(self) -> str:
        return f"{self.channels}"


def moments(x: Tensor, measure: Measure) -> tuple[Tensor, Tensor]:
    """The mean and the variance of ``[..., n, c]`` over each sample, ``[..., samples, c]``."""
    mean = measure.mean(x)
    return mean, measure.mean((x - mean[..., measure.batch, :]).square())


def pooled(means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation of several samples that count alike, from ``[samples, c]``."""
    mean = means.mean(0)
    std = (variances + (means - mean).square()).mean(0).sqrt()
    # Averaging a constant leaves rounding, which standardising would blow up.
    return mean, std.masked_fill(std <= 1e-12 * mean.abs(), 0)
