"""``pygno train``: its progress bar and its summary."""

import csv
import json
from pathlib import Path
from typing import Any

from pygno.cli import console
from pygno.refinement.report import ratio
from pygno.training import Surrogate, runs, train
from pygno.training.examples import Source
from pygno.training.extra import require
from pygno.training.job import launched


def names_in(text: str) -> list[str]:
    """A name with a comma in it goes in double quotes."""
    return [
        name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()
    ]


def options_in(pairs: list[str]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        name, is_pair, value = pair.partition("=")
        if not is_pair:
            raise ValueError(f"--option takes NAME=VALUE, as in channels=64, not {pair!r}.")
        try:
            options[name] = json.loads({"True": "true", "False": "false"}.get(value, value))
        except ValueError:
            options[name] = value
    return options


def train_with_bar(data: Source, out: Path, **settings: Any) -> Surrogate:
    require("lightning", "safetensors")
    if launched()[0] > 0:  # Rank 0 speaks for all.
        return train(data, out, distributed=True, **settings)
    with console.progress("Reading") as show:
        from lightning.pytorch.callbacks import LambdaCallback

        def update(trainer: Any, loop: Any, *_: Any) -> None:
            history = loop.progress.history
            show(loop.progress.share(), _state(history[-1]) if history else "Training")

        bar = LambdaCallback(on_train_batch_end=update)
        try:
            return train(data, out, trainer={"callbacks": [bar]}, distributed=True, **settings)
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
        console.say(_state(checkpoint.progress.history[-1]), style="bold")
    console.say(f"Saved {out}, with the pictures {runs.LOSS_CURVE} and {runs.PICTURE}")


def _state(row: dict[str, Any]) -> str:
    validation = "" if row["validation"] is None else f", validation {ratio(row['validation'])}"
    errors = f"training error {ratio(row['training'])}{validation}"
    return f"{row['seconds']:.0f} s, step {row['step']:,}: {errors}"
