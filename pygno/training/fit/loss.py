"""What training minimises."""

from collections.abc import Callable

import torch
from torch import Tensor

from pygno.ops.constants import constant
from pygno.training.config import Config
from pygno.training.data.sample import Sample, on_targets
from pygno.training.data.schema import CASE, by_field

Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""``loss(out, truth, quad_weight, batch)``, as in :mod:`pygno.losses`."""

# Beside the relative error of a field:
_SCALAR_WEIGHT = 0.2  # of a number for the whole case
_PEAK_WEIGHT = 0.2  # of the relative error of the field's peak
_DECADES_WEIGHT = 0.5  # of the error of the natural logarithm, if a target spans decades

_NEAR_PEAK = 0.8  # of a peak's height
_TINY = 1e-30  # under a root, whose slope is infinite at zero


class Objective:
    """The loss of a batch, and its mean error relative to the targets' deviations.

    Each target counts in units of what there is to learn of it. A large mean would otherwise hide
    a pressure beside a velocity. A user's ``loss`` takes the place of the default one.
    """

    def __init__(self, config: Config, loss: Loss | None) -> None:
        self.config, self.schema, self.loss = config, config.schema, loss
        targets, links = config.targets, config.links
        self._owner = [k for k, field in enumerate(targets) for _ in range(field.channels)]
        self._sums = torch.eye(len(targets))[self._owner].tolist()
        self._shift, self._scale = (
            [v for link in links for v in getattr(link, key)] for key in ("shift", "scale")
        )
        state = config.x if self.schema.is_series else config.y
        rows = [row[-len(self._owner) :] for row in (state.mean, state.std, config.y.std)]
        mean, variance, to_learn = self._per_target(
            torch.tensor(rows, dtype=torch.float64).square()
        )
        self._constants = torch.stack(
            [
                mean + variance,
                # An unloaded case, whose truth is zero or nearly so, must not swamp the others.
                mean.new_tensor([link.least_size**2 + 1e-300 for link in links]),
                ((mean + variance) / to_learn).where(to_learn > 0, 0).sqrt(),
                ((mean + variance) / variance).where(variance > 0, 0).sqrt(),
                mean.new_tensor([field.location == CASE for field in targets]),
            ]
        ).tolist()

    def __call__(self, sample: Sample, out: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """For values ``[b, n, times, c]``."""
        usual_square, least, size_over_change, size_over_spread, scalar = constant(
            self._constants, out
        )
        is_own, is_scalar = on_targets(sample, self.schema), scalar > 0
        weight = _normalized(sample.importance, is_own)
        # Off its own location a target is zero, so one integral serves all.
        out = out * (is_own.to(out) @ constant(self._sums, out).T)[:, :, None]
        error, size = (
            self._per_target((weight[:, None] @ f.square().mean(2))[:, 0])
            for f in ((out - truth).where(weight[..., None, None] > 0, 0), truth)
        )
        size = size.where((size > 0) & ~is_scalar, usual_square).clamp(min=least)
        relative = (error / size + _TINY).sqrt()
        reported = (relative.detach() * size_over_spread).mean()
        if self.loss is not None:
            return self._users_loss(self.loss, sample, out, truth, is_own), reported

        loss = relative * size_over_change
        if not self.schema.is_series:
            loss = loss + _PEAK_WEIGHT * self._peak_error(out, truth, is_own, size) * ~is_scalar
        if any(link.kind == "logarithm" for link in self.config.links):
            loss = loss + _DECADES_WEIGHT * self._log_error(out, truth, weight[..., None] * is_own)
        return loss.where(~is_scalar, _SCALAR_WEIGHT * loss).mean(), reported

    def _users_loss(
        self, loss: Loss, sample: Sample, out: Tensor, truth: Tensor, is_own: Tensor
    ) -> Tensor:
        """Its mean over the locations, on values that are scaled to order one."""
        shift, scale = constant([self._shift, [scale or 1 for scale in self._scale]], out)
        out, truth = (_as_functions((f - shift) / scale).squeeze(0) for f in (out, truth))
        weight = _normalized(sample.weight, is_own).flatten()
        batch, losses = _batch_of(sample.weight), []
        for number, location in enumerate(self.schema.locations):
            columns = [self.schema.targets[k].location == location for k in self._owner]
            if any(columns):
                rows = sample.location.flatten() == number
                own = (f[..., rows, :][..., columns] for f in (out, truth))
                try:
                    losses.append(loss(next(own), next(own), weight[rows], batch[rows]))
                except TypeError as error:
                    error.add_note("It is called as loss(out, truth, quad_weight, batch).")
                    raise
        if not all(isinstance(value, Tensor) for value in losses):
            raise TypeError("loss(out, truth, quad_weight, batch) must return a tensor.")
        return torch.stack([value.mean() for value in losses]).mean()

    def _peak_error(self, out: Tensor, truth: Tensor, is_own: Tensor, size: Tensor) -> Tensor:
        """Least squares alone rounds a peak off, and so puts a stress on the unsafe side."""
        level = constant(self._shift, out)
        found, wanted = (
            self._per_target((f[:, :, 0] - level).square()) * is_own for f in (out, truth)
        )
        peak = wanted.amax(1)
        # A peak that is too low must rise where the true one is, and not wherever it is now.
        counts = (wanted >= _NEAR_PEAK**2 * peak[:, None]) | (found > peak[:, None])
        found = (found * counts).max(1).values
        size = size.clamp(min=1e-200)  # A target may be zero everywhere.
        return ((found + _TINY * size).sqrt() - peak.sqrt()).abs() / peak.maximum(size).sqrt()

    def _log_error(self, out: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
        errors = weight.new_zeros(len(weight), len(self.config.links))
        pairs = by_field(torch.stack([out, truth]), self.config.targets)
        for k, (link, pair) in enumerate(zip(self.config.links, pairs, strict=True)):
            if link.kind == "logarithm":
                found, wanted = (pair[..., 0, 0] / link.floor).asinh()
                errors[:, k] = ((weight[..., k] * (found - wanted).square()).sum(1) + _TINY).sqrt()
        return errors

    def _per_target(self, values: Tensor) -> Tensor:
        """Sums each target's channels."""
        return values @ constant(self._sums, values)


def _normalized(weight: Tensor, is_own: Tensor) -> Tensor:
    """Weights ``[b, n]`` that sum to one on each location that has targets."""
    each = weight[..., None] * is_own
    return (each / each.sum(1, keepdim=True)).amax(2)


def _as_functions(values: Tensor) -> Tensor:
    """From ``[b, n, times, c]`` to ``[times, b n, c]``."""
    return values.flatten(0, 1).transpose(0, 1)


def _batch_of(weight: Tensor) -> Tensor:
    return torch.arange(len(weight), device=weight.device).repeat_interleave(weight.shape[1])
