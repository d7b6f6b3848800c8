"""Starting from the weights of another run. Its scales stay, since those weights rely on them."""

import dataclasses
import math
from typing import Any

from pygno.training.config import Config, Link, Settings
from pygno.training.data.schema import Field
from pygno.training.data.statistics import StudyStatistics, check_cell_dim

_ANEW = "Train without init."
# The roles in new cases that an input's role in the model can serve.
_SERVES = {"parameter": {"parameter"}, "wall": {"wall", "parameter"}}


def check_same_task(
    base: Config, model: str, inputs: list[str], targets: list[str], given: dict[str, Any]
) -> None:
    if given["options"]:
        raise ValueError("with init, the model's options are those of that run. Leave them out.")
    for key, old, new in (
        ("model", base.model, model),
        ("inputs", [field.name for field in base.inputs], inputs),
        ("targets", [field.name for field in base.targets], targets),
        ("linear_in", base.settings.linear_in, given["linear_in"]),
    ):
        if old != new:
            raise ValueError(f"the run of init has {key}={old!r}, not {new!r}. Give the same.")
    if base.schema.is_series != (given["rollout"] is not None):
        raise ValueError("rollout must be given if, and only if, the run of init had it.")


def tuned_config(base: Config, stats: StudyStatistics, settings: Settings) -> Config:
    """Refuses cases that the model could not learn."""
    check_cell_dim(stats.domain.cell_dim or 0, base.domain.cell_dim, "the meshes of init")
    old_box, new_box = base.domain, stats.domain
    sides = max(old_box.size), max(new_box.size)
    ends = zip(old_box.low, old_box.high, new_box.low, new_box.high, strict=True)
    if max(sides) > 10 * min(sides) or any(max(a - d, c - b) > sides[0] for a, b, c, d in ends):
        raise ValueError(
            f"these meshes span {new_box.low} to {new_box.high}, and those of init {old_box.low} "
            f"to {old_box.high}. Give them in the same place and units. {_ANEW}"
        )
    if base.options.get("walls") and stats.wall_spacing is None:
        raise ValueError(f"the model of init reads walls, and a cloud has none. {_ANEW}")
    for old, new in zip(base.inputs, stats.schema.inputs, strict=True):
        if new.labels != old.labels:
            raise ValueError(
                f"{old.name!r} takes {new.labels}, and init knows only {old.labels}. {_ANEW}"
            )
        if new.role not in _SERVES.get(old.role, {new.role}):
            raise ValueError(
                f"init reads {old.name!r} as a {old.role} input, and here it is a {new.role} one. "
                f"{_ANEW}"
            )
    # An input that was constant has no scale yet.
    std = [old or new for old, new in zip(base.x.std, stats.x.std, strict=True)]
    return dataclasses.replace(
        base,
        x=dataclasses.replace(base.x, std=std),
        y=stats.y,
        links=[*map(_tuned_link, base.targets, base.links, stats.links)],
        domain=dataclasses.replace(
            base.domain, spacing=stats.domain.spacing, time_step=stats.domain.time_step
        ),
        settings=settings,
        peaks=stats.peaks,
        fingerprint=stats.fingerprint,
    )


def _tuned_link(field: Field, old: Link, new: Link) -> Link:
    if old.kind != "affine" and not all(new.is_positive):
        raise ValueError(f"{field.name!r} is negative here, which init cannot predict. {_ANEW}")
    rows = zip(old.scale, old.shift, new.scale, new.shift, strict=True)
    return dataclasses.replace(
        old,
        scale=[scale or math.hypot(size, level - shift) for scale, shift, size, level in rows],
        is_positive=[a and b for a, b in zip(old.is_positive, new.is_positive, strict=True)],
        least_size=new.least_size,
    )
