"""The standard deviation of a prediction's error, for any model.

A small network learns from the training cases where the errors are large. The held-out cases then
say how large they are.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import t as student
from torch import Tensor
from torch.nn.functional import gelu, linear

from pygno.training.data.sample import Sample, on_channels
from pygno.training.data.sampling.drawing import systematic
from pygno.training.data.schema import CASE
from pygno.training.network import Network

_WITHIN_TWO = math.erf(math.sqrt(2))  # of a normal distribution
_WIDTH, _POINTS, _RATE = 32, 2048, 0.02
_REACH = 4  # the most that the network adds to the logarithm of a deviation
_RATIOS = 1024  # that are kept of each channel of a held-out case, over all its times
_CHUNK = 2**16


class ErrorPattern(NamedTuple):
    """The layers of the network, which gives the logarithm of each channel's relative error."""

    first: Tensor
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor
    last: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        hidden = gelu(linear(features, self.first, self.first_bias))
        hidden = gelu(linear(hidden, self.second, self.second_bias))
        return _REACH * (linear(hidden, self.last) / _REACH).tanh()


class ErrorModel(NamedTuple):
    """A deviation is the product of the target's size, the pattern and a factor.

    Attributes:
        factor: For each time step and channel, ``[times, c]``.
        pattern: None until training has ended.
    """

    factor: Tensor
    pattern: ErrorPattern | None

    def deviation(self, network: Network, sample: Sample, out: Tensor, step: int = 1) -> Tensor:
        """For predictions ``[b, n, times, c]``, of which the first is after ``step`` steps."""
        steps, known = step + torch.arange(out.shape[2]), len(self.factor)
        # Beyond the held-out series, the error is taken to grow with the time.
        factor = self.factor[steps.clamp(max=known) - 1] * (steps / known).clamp(min=1)[:, None]
        return factor.to(out) * _uncalibrated(network, self.pattern, sample, out)


def fit_pattern(network: Network, samples: Iterable[Sample], steps: int) -> ErrorPattern:
    """By the likelihood of Laplace's distribution, which a few large errors do not lead astray."""
    parts = []
    with torch.no_grad():
        for sample in samples:
            out, truth = network.beside_truth(sample)
            size = _size(network, sample, out)
            weight = sample.importance[..., None] * on_channels(sample, network.schema)
            weight = (weight / weight.sum(1, keepdim=True))[:, :, None] * _is_field(network)
            errors = ((out - truth).abs() / size).nan_to_num(0, 0)
            rows = _features(network, sample, out), errors, weight * (size > 0)
            parts.append([part.flatten(0, 2).float() for part in rows])
    features, errors, weight = map(torch.cat, zip(*parts, strict=True))
    weight = weight / weight.mean(0).clamp(min=1e-30)
    errors = errors / (weight * errors).mean(0).clamp(min=1e-30)

    first, second = torch.nn.Linear(features.shape[1], _WIDTH), torch.nn.Linear(_WIDTH, _WIDTH)
    last = torch.zeros(errors.shape[1], _WIDTH, requires_grad=True)
    pattern = ErrorPattern(first.weight, first.bias, second.weight, second.bias, last)
    optimizer = torch.optim.Adam(pattern, _RATE)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        chosen = torch.randint(len(features), [_POINTS])
        optimizer.zero_grad()
        logarithm = pattern(features[chosen])
        (weight[chosen] * (errors[chosen] * (-logarithm).exp() + logarithm)).mean().backward()
        optimizer.step()
    return ErrorPattern(*(part.detach() for part in pattern))


def error_ratios(
    network: Network, pattern: ErrorPattern | None, sample: Sample, out: Tensor, truth: Tensor
) -> Tensor:
    """One case's errors over the uncalibrated deviations at some points, ``[times, c, m]``."""
    ratios = ((out - truth).abs() / _uncalibrated(network, pattern, sample, out))[0].cpu()
    ratios = ratios.nan_to_num(0, 0).where(out[0].isfinite().cpu(), 1e30)
    count = max(32, _RATIOS // out.shape[2])
    importance = (sample.importance[..., None] * on_channels(sample, network.schema))[0].cpu()
    return torch.stack(
        [ratios[systematic(own, count), :, k].T for k, own in enumerate(importance.T)], 1
    )


def calibrated(
    network: Network, pattern: ErrorPattern | None, ratios: Sequence[Tensor]
) -> ErrorModel:
    """So that 95 % of the errors of new cases lie within two deviations.

    A field has that quantile over the held-out cases. A number has too few values for one, and
    gets their root mean square. Student's t widens both for what so few cases leave unknown.
    """
    factors, is_field = [], _is_field(network).cpu()
    for time in range(max(map(len, ratios))):
        cases = [case[time] for case in ratios if len(case) > time]
        values, widening = torch.cat(cases, 1), student.ppf((1 + _WITHIN_TWO) / 2, len(cases)) / 2
        quantile = torch.from_numpy(np.quantile(values.numpy(), _WITHIN_TWO, axis=1))
        # The points of one case err together only in part.
        of_field = quantile / 2 * math.sqrt(widening)
        factors.append(of_field.where(is_field, values.square().mean(1).sqrt() * widening))
    return ErrorModel(torch.stack(factors), pattern)


def _uncalibrated(
    network: Network, pattern: ErrorPattern | None, sample: Sample, out: Tensor
) -> Tensor:
    size = _size(network, sample, out)
    if pattern is None:
        return size
    pattern = ErrorPattern(*(part.to(out.device) for part in pattern))
    runs = (slice(start, start + _CHUNK) for start in range(0, out.shape[1], _CHUNK))
    parts = [pattern(_features(network, sample.points(run), out[:, run]).float()) for run in runs]
    return size * torch.cat(parts, 1).exp().where(_is_field(network), 1)


def _size(network: Network, sample: Sample, out: Tensor) -> Tensor:
    """What an error is in proportion to: the target's scale and load, times a power of its value.

    A positive number has too few cases for a pattern, and its error grows more slowly than it does.
    """
    rows = []
    for field, link in zip(network.config.targets, network.config.links, strict=True):
        for scale, is_positive in zip(link.scale, link.is_positive, strict=True):
            power = (
                1 if link.kind == "logarithm" else 0.5 * (is_positive and field.location == CASE)
            )
            rows.append((scale, power * (scale > 0), link.floor or link.least_size))
    scales, powers, floors = out.new_tensor(rows).T
    load = _load(network, sample)
    return (scales * load) ** (1 - powers) * out.abs().maximum(floors * load) ** powers


def _load(network: Network, sample: Sample) -> Tensor:
    loads = network.scaling.loads(sample.x[:, :, :1])
    return loads.norm(dim=-1, keepdim=True) if loads.shape[-1] else loads.new_ones(1)


def _features(network: Network, sample: Sample, out: Tensor) -> Tensor:
    """The place, the inputs and the prediction. None changes with the size of a linear load."""
    links, x, load = (
        network.config.links,
        sample.x[:, :, :1],
        _load(network, sample).clamp(min=1e-300),
    )
    if network.schema.is_series and x.shape[-1] < len(network.config.x.mean):
        x = torch.cat([x, sample.y[:, :, :1]], -1)
    shift, scale = (
        out.new_tensor([v for link in links for v in getattr(link, k)]) for k in ("shift", "scale")
    )
    if network.schema.is_series:
        shift = shift + x[..., -len(shift) :]
    value = (out - shift) / load / scale.where(scale > 0, 1)
    place = [part[:, :, None] for part in network.place_features(sample)]
    parts = [*place, network.scaling(x).asinh(), network.scaling.loads(x) / load]
    parts += [value.asinh(), (value.abs() + 0.01).log() / 2]
    return torch.cat([part.expand(*out.shape[:3], -1) for part in parts], -1).nan_to_num(0, 0, 0)


def _is_field(network: Network) -> Tensor:
    flags = [f.location != CASE for f in network.config.targets for _ in range(f.channels)]
    return torch.tensor(flags, device=network.device)
