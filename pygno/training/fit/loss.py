"""What training minimises."""

import torch
from torch import Tensor

from pygno.training.config import Config
from pygno.training.data.sample import Sample, on_targets
from pygno.training.data.schema import by_field
from pygno.training.evaluation.errors import squares, usual_sizes

# Beside the relative error of a field:
_SCALAR_WEIGHT = 0.2  # of a number for the whole case
_PEAK_WEIGHT = 0.2  # of the relative error of the field's peak
_DECADES_WEIGHT = 0.5  # of the error of the natural logarithm, if a target spans decades

_NEAR_PEAK = 0.8  # of a peak's height
_TINY = 1e-30  # under a root, whose slope is infinite at zero


def training_loss(
    config: Config, sample: Sample, out: Tensor, truth: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss of each case, ``[b]``; and the mean relative error over the cases and targets.

    Each target counts in units of what there is to learn of it. A large mean would otherwise hide
    a pressure beside a velocity.
    """
    is_own = on_targets(sample, config.schema)
    weight = sample.importance[..., None] * is_own
    weight = weight / weight.sum(1, keepdim=True)
    is_scalar, usual_square, variance = usual_sizes(config, out)
    size_over_spread = (usual_square / variance).where(variance > 0, 0).sqrt()

    error, size = ((weight * squares(f, config.targets)).sum(1) for f in (out - truth, truth))
    # An unloaded case, whose truth is zero or nearly so, must not swamp the others.
    least = out.new_tensor([link.least_size**2 + 1e-300 for link in config.links])
    size = size.where((size > 0) & ~is_scalar, usual_square).clamp(min=least)
    relative = (error / size + _TINY).sqrt()

    loss = relative * size_over_spread
    if not config.schema.is_series:
        loss = loss + _PEAK_WEIGHT * _peak_error(config, out, truth, is_own, size) * ~is_scalar
    if any(link.floor for link in config.links):
        loss = loss + _DECADES_WEIGHT * _log_error(config, out, truth, weight)
    loss = loss.where(~is_scalar, _SCALAR_WEIGHT * loss)
    return loss.mean(1), relative.detach().mean()


def _peak_error(config: Config, out: Tensor, truth: Tensor, is_own: Tensor, size: Tensor) -> Tensor:
    """Least squares alone rounds a peak off, and so puts a stress on the unsafe side."""
    level = out.new_tensor([shift for link in config.links for shift in link.shift])
    found, wanted = (squares(f - level, config.targets) * is_own for f in (out, truth))
    peak = wanted.amax(1)
    # A peak that is too low must rise where the true one is, and not wherever it is now.
    counts = (wanted >= _NEAR_PEAK**2 * peak[:, None]) | (found > peak[:, None])
    found = (found * counts).max(1).values
    size = size.clamp(min=1e-200)  # A target may be zero everywhere.
    return ((found + _TINY * size).sqrt() - peak.sqrt()).abs() / peak.maximum(size).sqrt()


def _log_error(config: Config, out: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    errors = weight.new_zeros(len(weight), len(config.links))
    pairs = by_field(torch.stack([out, truth]), config.targets)
    for k, (link, pair) in enumerate(zip(config.links, pairs, strict=True)):
        if link.floor:
            found, wanted = (pair[..., 0, 0] / link.floor).asinh()
            errors[:, k] = ((weight[..., k] * (found - wanted).square()).sum(1) + _TINY).sqrt()
    return errors
