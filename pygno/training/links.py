"""From a model's channels to the values of a target: the link functions, and their choice."""

from typing import NamedTuple

import torch
from torch import Tensor

from pygno.ops.constants import constant
from pygno.training.config import Config, Link, Statistics
from pygno.training.data.schema import CASE, Field, Schema, by_field

_VECTOR = 4  # channels, whose length a magnitude is
_LEVEL = 2  # A mean of over so many deviations is a level, on which the variation rides.
_FAINT = 0.1  # of a target's usual size: a case that is smaller counts as that, unless many are

# Values are counted in bins of half a decade.
_LEAST_DECADE, _BINS = -40, 160
_FILLED = 0.01  # the fraction of the values that a bin must hold
_FIELD_DECADES, _NUMBER_DECADES = 4.0, 1.5  # that are many
_FIELD_GAP, _NUMBER_GAP = 3, 5  # the most bins from a filled one to the next
_CROWDED = 0.2  # Numbers over decades have a median below this fraction of their greatest.


class Sizes(NamedTuple):
    """Of one target in one case: its root mean square, and the fraction of it in each bin."""

    rms: Tensor
    histogram: Tensor


def sizes_of(values: Tensor, importance: Tensor) -> Sizes:
    """From ``[n, times, c]`` and ``[n]``."""
    size = values.norm(dim=2)
    weight = (importance / importance.sum() / size.shape[1])[:, None].expand_as(size)
    bins = (2 * (size.log10() - _LEAST_DECADE)).clamp(0, _BINS - 1).long()
    histogram = bins.flatten().bincount((weight * (size > 0)).flatten(), _BINS)
    return Sizes((weight * size.square()).sum().sqrt(), histogram)


def choose_links(
    schema: Schema, x: Statistics, y: Statistics, sizes: list[list[Sizes]]
) -> list[Link]:
    """One for each target, from its ``sizes`` in each training case."""
    state = x if schema.is_series else y
    rows = [y.mean, y.std, state.least[-len(y.mean) :]]
    by_target = by_field(torch.tensor(rows, dtype=torch.float64), schema.targets)
    # A sum over loads of both signs, or over several, has no sign that each term would share.
    loads = schema.linear_columns
    keeps_sign = len(loads) < 2 and all(x.least[k] >= 0 for k in loads)
    return [
        _link(field, schema, mean, std, (least >= 0) & keeps_sign, own)
        for field, (mean, std, least), own in zip(schema.targets, by_target, sizes, strict=True)
    ]


def _link(
    field: Field, schema: Schema, mean: Tensor, std: Tensor, is_positive: Tensor, sizes: list[Sizes]
) -> Link:
    each_rms, histograms = map(torch.stack, zip(*sizes, strict=True))
    small = float(each_rms[each_rms > 0].quantile(0.25)) / 2 if each_rms.any() else 0.0
    least_size = min(_FAINT * float(each_rms.square().mean().sqrt()), small)
    is_number, is_linear = field.location == CASE, bool(schema.linear_columns)
    # A model can amplify what it gives, and that is of use only if zero stays zero.
    has_level = (mean.abs() > _LEVEL * std) | is_number | schema.is_series
    shift = mean * has_level * (not is_linear)
    scale = (std.square() + (mean - shift).square()).sqrt()
    link = Link("affine", shift.tolist(), scale.tolist(), is_positive.tolist(), least_size)
    if schema.is_series or field.channels > 1 or not (is_positive & (std > 0)).item():
        return link
    low, high = _filled_decades(histograms.mean(0), is_number)
    is_crowded = bool(each_rms.median() < _CROWDED * each_rms.max())
    if high - low >= (_NUMBER_DECADES if is_number and is_crowded else _FIELD_DECADES):
        middle = 10 ** ((low + high) / 2)
        return Link("logarithm", [0.0], [middle], [True], least_size, floor=10**low)
    return link if shift.any() else Link("magnitude", [0.0], link.scale, [True], least_size)


def _filled_decades(histogram: Tensor, is_number: bool) -> tuple[float, float]:
    """The logarithms of the ends of the highest run of filled bins.

    A gap ends the run, so the rounding errors of a zero on a wall do not count. The numbers of a
    few cases leave gaps by chance, so theirs may be two decades wide.
    """
    (filled,) = (histogram >= _FILLED * histogram.sum()).nonzero(as_tuple=True)
    (gaps,) = (filled.diff() > (_NUMBER_GAP if is_number else _FIELD_GAP)).nonzero(as_tuple=True)
    first = filled[gaps[-1] + 1 if len(gaps) else 0]
    return _LEAST_DECADE + (int(first) + 0.5) / 2, _LEAST_DECADE + (int(filled[-1]) + 0.5) / 2


def model_channels(config: Config) -> list[int]:
    """How many channels the model gives for each target."""
    terms = max(1, len(config.schema.linear_columns))
    widths = {"magnitude": _VECTOR, "logarithm": _VECTOR + 1}
    return [terms * widths.get(link.kind, len(link.scale)) for link in config.links]


def linked(config: Config, out: Tensor, loads: Tensor) -> Tensor:
    """The targets, ``[b, n, c]``, from the model's channels and the linear inputs ``[b, n, k]``."""
    targets = []
    for link, own in zip(config.links, out.split(model_channels(config), -1), strict=True):
        shift, scale = constant([link.shift, link.scale], own)
        terms = own.unflatten(-1, (max(1, loads.shape[-1]), -1))
        if link.kind != "affine":
            length = terms[..., :_VECTOR].norm(dim=-1, keepdim=True)
            terms = (
                length * _growth(link, terms[..., _VECTOR:]) if link.kind == "logarithm" else length
            )
        value = (loads[..., None] * terms).sum(-2) if loads.shape[-1] else terms.squeeze(-2)
        targets.append(torch.addcmul(shift, scale, value))
    return torch.cat(targets, -1)


def _growth(link: Link, channel: Tensor) -> Tensor:
    """A channel of -2 to 2 crosses the decades. Far beyond them it levels off, and stays finite."""
    half_span = constant(link.scale[0] / link.floor, channel).log()
    return (3 * half_span * (channel / 6).tanh()).exp()
