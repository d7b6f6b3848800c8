"""The folder of a run: JSON and safetensors, each file versioned and replaced in one step."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pygno.files import SCRATCH, replacing
from pygno.io.registry import describe_fault
from pygno.refinement.report import ratio
from pygno.training.config import Config
from pygno.training.extra import require
from pygno.training.migrations import migrated

VERSION = 4
CONFIG, WEIGHTS, CHECKPOINT = "config.json", "model.safetensors", "checkpoint.safetensors"
HISTORY, LOSS_CURVE, PICTURE = "history.json", "loss.png", "prediction.png"


@dataclass
class Progress:
    """How far a run has come, and how far it is to go.

    Attributes:
        history: For each checkpoint the ``step``, the ``seconds``, and the mean relative errors:
            in ``training`` since the one before, and on ``validation``, of which ``scores`` has
            the summaries.
        best_step, best_losses: The step and losses of the checkpoint with the least loss on the
            held-out cases.
        has_overfitted: Whether the latest weights are clearly worse there, so that those are kept.
    """

    max_seconds: float | None
    max_steps: int | None
    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_step: int | None = None
    best_losses: list[float] = dataclasses.field(default_factory=list)
    has_overfitted: bool = False

    def fraction(self, step: int | None = None) -> float:
        """Of the limit that is nearer, at this step or at another."""
        done = (
            (self.seconds, self.max_seconds),
            (self.step if step is None else step, self.max_steps),
        )
        return min(1.0, max(used / limit for used, limit in done if limit))

    def kept_row(self) -> dict[str, Any]:
        """The history's row for the weights that are kept. It is empty before the first."""
        rows = [r for r in self.history if r["step"] == self.best_step or not self.has_overfitted]
        return rows[-1] if rows else {}

    def summary(self) -> str:
        """The errors of the weights that are kept, in a line."""
        if not (row := self.kept_row()):
            return "Training"
        validation = "" if row["validation"] is None else f", validation {ratio(row['validation'])}"
        if scores := row.get("scores"):
            validation += f" (trivial baseline {ratio(row['baseline'])})"
            if patches := [score for score in scores if score["patch"] and score["error"]]:
                worst = max(patches, key=lambda score: score["error"])
                validation += f", at worst {ratio(worst['error'])} for {worst['name']}"
        errors = f"training error {ratio(row['training'])}{validation}"
        later = " (later weights overfit)" * self.has_overfitted
        return f"{row['seconds']:.0f} s, step {row['step']:,}: {errors}{later}"


@dataclass
class Checkpoint:
    """The weights are the model's, together with the tensors of its ``Calibration``."""

    progress: Progress
    weights: dict[str, Tensor]
    optimizer: dict[int, dict[str, Any]]
    best_weights: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @property
    def kept_weights(self) -> dict[str, Tensor]:
        return self.best_weights if self.progress.has_overfitted else self.weights


def read_config(folder: Path) -> Config:
    if not (folder / CONFIG).is_file():
        raise ValueError(f"{folder} is no run: it has no {CONFIG}. Name the --out of pygno train.")
    with reading(folder / CONFIG):
        stored = _checked(json.loads((folder / CONFIG).read_bytes()), "pygno.run")
        return Config.from_dict(migrated(stored))


def read_weights(folder: Path) -> dict[str, Tensor]:
    with reading(folder / WEIGHTS):
        return _load(folder / WEIGHTS, "pygno.weights")[0]


def read_history(folder: Path) -> list[dict[str, Any]]:
    """Empty if it is lost: a model answers without it."""
    with contextlib.suppress(ValueError), reading(folder / HISTORY):
        return _checked(json.loads((folder / HISTORY).read_bytes()), "pygno.history")["history"]
    return []


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """None if the run was stopped before its first."""
    if not (folder / CHECKPOINT).exists() and not (folder / WEIGHTS).exists():
        return None
    with reading(folder / CHECKPOINT):
        tensors, about = _load(folder / CHECKPOINT, "pygno.checkpoint")
        numbers = {int(owner): state for owner, state in about.get("optimizer", {}).items()}
        checkpoint = Checkpoint(Progress(**about["progress"]), {}, numbers)
        named = {"model": checkpoint.weights, "best": checkpoint.best_weights}
        for key, tensor in tensors.items():
            owner, name = key.split(".", 1)
            part = (
                named[owner] if owner in named else checkpoint.optimizer.setdefault(int(owner), {})
            )
            part[name] = tensor
        return checkpoint


def is_used(folder: Path) -> bool:
    names = CONFIG, WEIGHTS, CHECKPOINT, HISTORY, LOSS_CURVE, PICTURE
    return any((folder / name).exists() for name in names)


def write_config(folder: Path, config: Config) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _write_json(folder / CONFIG, "pygno.run", dataclasses.asdict(config))


def write_weights(folder: Path, tensors: dict[str, Tensor]) -> None:
    _save(folder / WEIGHTS, "pygno.weights", tensors, {})


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """The file that resumes the run holds all of its state, and is written first."""
    parts: dict[Any, dict[str, Any]] = {
        "model": checkpoint.weights,
        "best": checkpoint.best_weights,
    }
    parts |= checkpoint.optimizer
    tensors: dict[str, Tensor] = {}
    numbers: dict[int, dict[str, Any]] = {}
    for owner, part in parts.items():
        for name, value in part.items():
            if isinstance(value, Tensor):
                tensors[f"{owner}.{name}"] = value
            elif isinstance(owner, int) and isinstance(value, int | float | None):
                numbers.setdefault(owner, {})[name] = value
            else:
                raise ValueError(
                    f"the state {name!r} of the model or optimiser is a {type(value).__name__}, "
                    "and only tensors and numbers can be stored."
                )
    progress = dataclasses.asdict(checkpoint.progress)
    _save(
        folder / CHECKPOINT,
        "pygno.checkpoint",
        tensors,
        {"progress": progress, "optimizer": numbers},
    )
    write_weights(folder, checkpoint.kept_weights)
    _write_json(folder / HISTORY, "pygno.history", progress)


def remove_drafts(folder: Path) -> None:
    for draft in folder.glob(f"{SCRATCH}*"):
        shutil.rmtree(draft, ignore_errors=True)


def _labelled(kind: str, content: dict[str, Any]) -> str:
    return json.dumps({"format": kind, "version": VERSION} | content, indent=2, allow_nan=False)


def _checked(stored: dict[str, Any], kind: str) -> dict[str, Any]:
    if stored["format"] != kind:
        raise ValueError(f"its format is {stored['format']!r}, and not {kind!r}")
    if stored["version"] not in range(1, VERSION + 1):
        raise ValueError(f"it is of version {stored['version']!r}, so it needs a later pygno")
    return stored


def _write_json(file: Path, kind: str, content: dict[str, Any]) -> None:
    with replacing(file) as draft:
        draft.write_text(_labelled(kind, content) + "\n", "utf-8")


def _save(file: Path, kind: str, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    require("safetensors")
    from safetensors.torch import save

    dense = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    about = about | {"sha256": _checksum(dense, about)}
    with replacing(file) as draft:
        draft.write_bytes(save(dense, {"pygno": _labelled(kind, about)}))


def _load(file: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    require("safetensors")
    from safetensors import safe_open

    with safe_open(file, "pt") as stored:
        about = _checked(json.loads(stored.metadata()["pygno"]), kind)
        names = stored.keys()
        tensors = {name: stored.get_tensor(name).clone() for name in names}
    content = {key: about[key] for key in about.keys() - {"format", "version", "sha256"}}
    if "sha256" in about and about["sha256"] != _checksum(tensors, content):
        raise ValueError("it is damaged, as its checksum shows. Restore it from a copy")
    return tensors, about


def _checksum(tensors: dict[str, Tensor], about: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(json.loads(json.dumps(about)), sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    if not file.exists():
        raise ValueError(f"{file} is missing.")
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # Edited or damaged files fail in every way.
        cause = str(error) if type(error) is ValueError else describe_fault(error)
        raise ValueError(f"{file} cannot be used: {cause.rstrip('.')}.") from error
