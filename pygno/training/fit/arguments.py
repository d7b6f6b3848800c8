"""The checks of what ``train`` is given."""

import json
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from pygno.checks import check_count, check_positive, plain
from pygno.training import presets
from pygno.transforms.attributes import names_of


def checked_settings(model: str, inputs: list[str], passed: dict[str, Any]) -> dict[str, Any]:
    """The fields of ``Settings`` that the arguments of ``train`` decide."""
    validation, rollout = passed["validation"], passed["rollout"]
    is_fraction = isinstance(validation, Real)
    settings: dict[str, Any] = {
        "options": plain_options(model, passed["options"] or {}),
        "linear_in": linear_names(passed["linear_in"], inputs, rollout),
        "validation": check_fraction(validation, "validation") if is_fraction else None,
        "group_by": passed["group_by"],
        "curriculum": bool(passed["curriculum"]),
        "rollout": None if rollout is None else check_count(rollout, "rollout"),
        "noise": check_fraction(passed["noise"], "noise"),
        "seed": check_count(passed["seed"], "seed", 0),
        "given": [key for key in ("init", "loss", "optimizer") if passed[key] is not None],
    }
    checks = {"batch_size": check_count, "learning_rate": check_positive, "max_points": check_count}
    for key, check in checks.items():
        settings |= {} if passed[key] is None else {key: check(passed[key], key)}
    if settings["noise"] and rollout is None:
        raise ValueError("noise perturbs the first state of a rollout, so it needs rollout.")
    if passed["optimizer"] is not None and "learning_rate" in settings:
        raise ValueError(
            "an optimizer of your own has its own learning rate. Leave learning_rate out."
        )
    if passed["group_by"] is not None and not is_fraction:
        raise ValueError("group_by chooses the held-out cases, so validation must be a fraction.")
    return settings


def checked_names(
    inputs: str | Sequence[str], targets: str | Sequence[str]
) -> tuple[list[str], list[str]]:
    given = [name for name in names_of(inputs, "inputs") if name != "pos"]
    wanted = names_of(targets, "targets")
    if not wanted:
        raise ValueError("targets must name a field.")
    if twice := [name for name in given + wanted if (given + wanted).count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is named twice among the inputs and targets.")
    return given, wanted


def linear_names(names: str | Sequence[str], inputs: list[str], rollout: int | None) -> list[str]:
    chosen = names_of(names, "linear_in")
    if unknown := [name for name in chosen if name not in inputs]:
        raise ValueError(f"linear_in names {unknown[0]!r}, which is not among the inputs {inputs}.")
    if chosen and rollout is not None:
        raise ValueError("a step in time also depends on the state, so rollout takes no linear_in.")
    return [name for name in inputs if name in chosen]


def check_fraction(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{name} must be at least 0 and less than 1, not {value!r}.")
    return float(value)


def plain_options(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    presets.check_options(model, options)
    try:
        return json.loads(json.dumps({k: plain(v) for k, v in options.items()}, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError(
            f"options are stored as JSON, so they must be numbers, names or lists, not {options}."
        ) from None
