"""Cases that would spoil a study: a run that diverged, or one that is in other units."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from pygno.training.data.case import Case
from pygno.training.data.sample import Sample, by_target
from pygno.training.data.schema import CASE, NODES, Schema, by_field

CHOICES = ("refuse", "keep", "skip")

_EXTENT, _REACH = "the extent of its mesh", "its farthest coordinate"
_GAP, _GAP_IN_SPACE = math.log(20), math.log(9)
# A field is also small where its load happens to be, and a number where it changes its sign.
_GAP_BELOW = math.log(200)
_WIDEST_GAP = math.log(500)  # that the spread of the others can explain
_EXPLAINS = math.log(5)
_ENOUGH_CASES = 10  # Fewer leave wider gaps by chance.


def sizes_of(case: Case, sample: Sample, schema: Schema) -> dict[str, float]:
    """The size of the mesh, and the greatest magnitude of each input and target."""
    pos, weight = case.points(NODES)
    box = torch.stack(pos[weight > 0].detach().aminmax(dim=0))
    parts = [*by_field(sample.x, schema.inputs)]
    parts += [values for _, values in by_target(sample, schema, sample.y)]
    sizes = {_EXTENT: box.diff(dim=0).max(), _REACH: (box + case.origin).abs().max()}
    for field, part in zip(schema.inputs + schema.targets, parts, strict=True):
        sizes[repr(field.name)] = part.abs().max()
    return {name: float(size) for name, size in sizes.items()}


def find_outliers(sizes: Mapping[int, dict[str, float]], schema: Schema) -> dict[int, str]:
    """For each case that stands far apart from the others, a clause that says how."""
    cases = [*sizes]
    table = {
        name: torch.tensor([sizes[k][name] for k in cases], dtype=torch.float64)
        for name in sizes[cases[0]]
    }
    labels = [table.pop(repr(f.name)) for f in schema.inputs if f.labels is not None]
    numbers = {repr(f.name) for f in schema.inputs + schema.targets if f.location == CASE}
    causes, effects = (
        {repr(f.name) for f in part} & table.keys() for part in (schema.inputs, schema.targets)
    )
    apart = {name: _stands_apart(name, values, name in numbers) for name, values in table.items()}

    def is_explained(name: str, chosen: Tensor) -> bool:
        """Whether a cause goes with its effect, as a soft material does with its deflection."""
        others = (
            effects if name in causes & numbers else causes & numbers if name in effects else ()
        )
        is_own_kind = (not torch.isin(own[chosen], own[~chosen]).any() for own in labels)
        has_label = name in effects and chosen.sum() > 1 and any(is_own_kind)
        return bool(has_label) or any(_separates(table[other], chosen) for other in others)

    found: dict[int, str] = {}
    for name, chosen in apart.items():
        if chosen.any() and not is_explained(name, chosen):
            usual = " to ".join(f"{end:.3g}" for end in table[name][~chosen].aminmax())
            for k in chosen.nonzero().flatten().tolist():
                clause = f"{name} reaches {table[name][k]:.3g}, and in the other cases {usual}"
                found.setdefault(cases[k], clause)
    return found


def _stands_apart(name: str, sizes: Tensor, is_number: bool) -> Tensor:
    logs, is_apart = sizes[sizes > 0].log(), torch.zeros_like(sizes, dtype=torch.bool)
    if len(logs) > 2:
        above = below = _GAP_IN_SPACE
        if name not in (_EXTENT, _REACH):
            widening = max(1, _ENOUGH_CASES / len(logs))
            above, below = widening * _GAP, math.inf if is_number else widening * _GAP_BELOW
        is_apart[sizes > 0] = _stands_above(logs, above) | _stands_above(-logs, below)
    return is_apart


def _separates(sizes: Tensor, chosen: Tensor) -> bool:
    own, others = sizes[chosen].log(), sizes[~chosen].log()
    return bool(max(own.min() - others.max(), others.min() - own.max()) > _EXPLAINS)


def _stands_above(logs: Tensor, gap: float) -> Tensor:
    """Up to a third of the values, beyond a gap that the spread of the others does not explain."""
    ordered = logs.sort().values
    spread = ordered[:-1] - ordered[len(logs) // 4]
    is_cut = ordered.diff() > (1.5 * spread).clamp(max=_WIDEST_GAP).clamp(min=gap)
    is_cut[: len(logs) - 1 - len(logs) // 3] = False
    return logs > ordered[:-1].where(is_cut, math.inf).min()
