"""``pygno train``: its progress bar and its summary."""

import csv
import json
from pathlib import Path
from typing import Any

from pygno.cli import console
from pygno.cli.use import show_scores
from pygno.training import Surrogate, runs, train
from pygno.training.data.study import Source, in_folder
from pygno.training.fit.job import launched


def names_in(text: str) -> list[str]:
    """A name with a comma in it goes in double quotes."""
    return [
        name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()
    ]


def pairs_in(pairs: list[str] | None, flag: str) -> dict[str, str]:
    if odd := [pair for pair in pairs or [] if "=" not in pair]:
        raise ValueError(f"{flag} takes NAME=VALUE, not {odd[0]!r}.")
    return dict(pair.split("=", 1) for pair in pairs or [])


def options_in(pairs: list[str] | None) -> dict[str, Any]:
    options = {}
    for name, value in pairs_in(pairs, "--option").items():
        try:
            options[name] = json.loads({"True": "true", "False": "false"}.get(value, value))
        except ValueError:
            options[name] = value
    return options


def fraction_or_folder(text: str, pattern: str, is_series: bool) -> float | Source:
    try:
        return float(text)
    except ValueError:
        return in_folder(text, pattern, is_series)


def train_with_bar(data: Source, out: Path, **settings: Any) -> Surrogate:
    if launched()[0] > 0:  # Rank 0 speaks for all.
        return train(data, out, distributed=True, **settings)
    with console.progress("Reading") as show:
        try:
            return train(data, out, report=show, distributed=True, **settings)
        except KeyboardInterrupt:
            console.say("Stopped. To go on from the last checkpoint, repeat this with --resume.")
            raise


def show_run(out: Path, model: Surrogate) -> None:
    if launched()[0] > 0:
        return
    weights = sum(parameter.numel() for parameter in model.parameters())
    radius = f", radius {model.radius:.3g}" if model.radius else ""
    console.say(f"{type(model.model).__name__} with {weights:,} weights{radius}")
    checkpoint = runs.read_checkpoint(out)
    if checkpoint is not None and checkpoint.progress.history:
        console.say(checkpoint.progress.summary(), style="bold")
        show_scores(checkpoint.progress.kept_row().get("scores", []))
    console.say(f"Saved {out}, with the pictures {runs.LOSS_CURVE} and {runs.PICTURE}")
