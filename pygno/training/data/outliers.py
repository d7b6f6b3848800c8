"""Cases that would spoil a study: a run that diverged, or one that is in other units."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from pygno.training.data.case import Case
from pygno.training.data.sample import Sample, by_target
from pygno.training.data.schema import CASE, NODES, Schema, by_field

CHOICES = ("refuse", "keep", "skip")

_EXTENT = "the extent of its mesh"
_LEAST_CASES = 5
_GAP = math.log(20)  # An inch has 25 millimetres.
# A field is also small where its load happens to be, and a number where it changes its sign.
_GAP_BELOW = math.log(200)


def sizes_of(case: Case, sample: Sample, schema: Schema) -> dict[str, float]:
    """The extent, and the greatest magnitude of each input and target."""
    pos, weight = case.points(NODES)
    low, high = pos[weight > 0].detach().aminmax(dim=0)
    parts = [*by_field(sample.x, schema.inputs)]
    parts += [values for _, values in by_target(sample, schema, sample.y)]
    fields = zip(schema.inputs + schema.targets, parts, strict=True)
    return {_EXTENT: float((high - low).max())} | {
        repr(field.name): float(part.abs().max()) for field, part in fields if field.labels is None
    }


def find_outliers(sizes: Mapping[int, dict[str, float]], schema: Schema) -> dict[int, str]:
    """For each case that stands far apart from the others, a clause that says how."""
    found: dict[int, str] = {}
    numbers = {repr(f.name) for f in schema.inputs + schema.targets if f.location == CASE}
    for name in next(iter(sizes.values())):
        cases = [case for case in sizes if sizes[case][name] > 0]
        logs = torch.tensor([math.log(sizes[case][name]) for case in cases], dtype=torch.float64)
        if len(cases) < _LEAST_CASES:
            continue
        is_apart = _stands_above(logs, _GAP)
        if name not in numbers:
            is_apart |= _stands_above(-logs, _GAP if name == _EXTENT else _GAP_BELOW)
        usual = " to ".join(f"{end.exp():.3g}" for end in logs[~is_apart].aminmax())
        for k in is_apart.nonzero().flatten().tolist():
            clause = f"{name} reaches {logs[k].exp():.3g}, and in the other cases {usual}"
            found.setdefault(cases[k], clause)
    return found


def _stands_above(logs: Tensor, gap: float) -> Tensor:
    """Up to a third of the values, beyond a gap that the spread of the others does not explain."""
    ordered = logs.sort().values
    spread = ordered[:-1] - ordered[len(logs) // 4]
    is_cut = ordered.diff() > (1.5 * spread).clamp(min=gap)
    is_cut[: len(logs) - 1 - len(logs) // 3] = False
    return logs > ordered[:-1].where(is_cut, math.inf).min()
