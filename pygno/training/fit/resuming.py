"""Whether a folder holds a run, and whether this call may go on with it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import torch

from pygno.training import runs
from pygno.training.config import Config
from pygno.training.data.statistics import StudyStatistics


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """No other training may write there. A folder that stays empty is removed again."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Name a folder for the run.")
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"another training is writing to {folder}. Name another folder.") from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                (folder / ".lock").unlink()
                for path in new:
                    path.rmdir()


def earlier_run(folder: Path, resume: bool) -> tuple[Config | None, runs.Checkpoint | None]:
    if not runs.is_used(folder):
        return None, None
    if not resume:
        raise ValueError(
            f"{folder} holds a run already. Resume it (--resume), or name another folder."
        )
    return runs.read_config(folder), runs.read_checkpoint(folder)


def check_same_choices(
    folder: Path,
    stored: Config,
    model: str,
    inputs: list[str],
    targets: list[str],
    settings: dict[str, Any],
) -> None:
    names = {key: [f.name for f in getattr(stored, key)] for key in ("inputs", "targets")}
    old = {"model": stored.model} | names | dataclasses.asdict(stored.settings)
    for key, new in ({"model": model, "inputs": inputs, "targets": targets} | settings).items():
        if key == "given":
            # The checkpoint holds all that came from init.
            for odd in sorted(({*old[key]} ^ {*new}) - ({"init"} & {*old[key]})):
                how = "with" if odd in old[key] else "without"
                raise ValueError(f"{folder} was begun {how} {odd}. Resume it in the same way.")
        elif old[key] != new:
            raise ValueError(
                f"{folder} was begun with {key}={old[key]!r}, not {new!r}. Resume it with that."
            )


def check_same_data(folder: Path, stored: Config, stats: StudyStatistics) -> None:
    # An earlier format has fewer numbers.
    old, new = (torch.tensor(f.fingerprint, dtype=torch.float64) for f in (stored, stats))
    new = new[: len(old)]
    if len(new) < len(old) or not torch.allclose(
        old, new, rtol=1e-6, atol=1e-12 * float(old.abs().max())
    ):
        raise ValueError(
            f"{folder} was begun on other data. Resume it on those, or name another folder."
        )
