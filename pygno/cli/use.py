"""What the commands do with a trained model: evaluate it, predict with it, and study it."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

import pygno
from pygno.cli import console
from pygno.io.formats import suffix_of
from pygno.models import GNO
from pygno.refinement import RefinementReport
from pygno.refinement.report import ratio
from pygno.training import Evaluation, Surrogate
from pygno.training.doubts import doubts
from pygno.training.fields import has_field, true_pos

# The formats that are written with all their point fields. PLY takes only scalar ones.
_HOLD_FIELDS = {".vtu", ".vtk", ".vtp", ".msh", ".xdmf", ".xmf", ".npz", ".csv", ".tsv"}
_WORST = 3


def show_evaluation(evaluation: Evaluation) -> None:
    targets = evaluation.to_dict()["targets"]
    rows = [
        [name, *map(ratio, [*found["relative_l2"].values(), found["centered_l2"]["mean"]])]
        for name, found in targets.items()
    ]
    console.say(f"Relative L2 error on {len(evaluation.names):,} sample(s)", style="bold")
    console.print_table(["target", "mean", "median", "max", "mean, of its variation"], rows)
    for target, errors in evaluation.errors.items():
        known = [
            (e, name) for e, name in zip(errors, evaluation.names, strict=True) if e is not None
        ]
        worst = (f"{Path(name).name} ({ratio(e)})" for e, name in sorted(known)[::-1][:_WORST])
        if known:
            console.say(f"Worst for {target}: {', '.join(worst)}")
        if len(known) < len(errors):
            console.say(
                f"{target} is zero in {len(errors) - len(known):,} sample(s), which are left out."
            )


def predict_files(model: Surrogate, files: list[Path], folder: Path, steps: int | None) -> None:
    """A faulty file does not keep the others from being done."""
    destinations, faults = _destinations(model, files, folder), []
    for file, destination in zip(files, destinations, strict=True):
        try:
            data = read_for(model, file)
            with _about(file):
                result = model.predict(data, steps=steps)
            folder.mkdir(parents=True, exist_ok=True)
            pygno.write(destination, result)
        except ValueError as error:
            faults.append(str(error))
        else:
            reason = (
                "" if destination.name == file.name else f" ({file.suffix} cannot take the fields)"
            )
            console.say(f"Saved {destination}{reason}")
    if faults:
        raise ValueError(" ".join(faults))


def read_for(model: Surrogate, file: Path) -> Data:
    data = pygno.read(file, dtype=torch.float64, dim=3 if model.dim == 3 else None)
    if data.pos.shape[1] != model.dim:
        raise ValueError(f"{file}: it has {data.pos.shape[1]} coordinates, and not {model.dim}.")
    return data


def study_model(
    model: Surrogate, data: Data, max_nodes: int | None, **options: Any
) -> RefinementReport:
    """In standard units: a large mean would hide the output's changes, as would a series' state."""
    config = model._config
    for doubt in doubts(config, model.radius, true_pos(data), data.quad_weight):
        warnings.warn(doubt, stacklevel=1)
    mean, std = torch.tensor([config.x.mean, config.x.std], dtype=torch.float64)

    def standardized(sample: Data) -> Tensor:
        x = mean + std * sample.x[:, : model.in_channels]
        return model._standard_answer(x, sample.update({"origin": data.origin}))

    standardized.__name__ = type(model.model).__name__
    # Only a GNO forms pairs of nodes.
    budget = max_nodes or (25_000 if isinstance(model.model, GNO) else 100_000)
    channels = max(1, model.in_channels)
    return pygno.refinement_study(
        standardized, data, in_channels=channels, max_nodes=budget, **options
    )


def _destinations(model: Surrogate, files: list[Path], folder: Path) -> list[Path]:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out must be a folder, but {folder} is a file.")
    kept = _HOLD_FIELDS | ({".ply"} if model.out_channels == len(model.targets) else set())
    paths = [folder / (f.name if suffix_of(f) in kept else f"{f.stem}.vtu") for f in files]
    taken = {file.resolve(): f"the input {file}" for file in files}
    for file, path in zip(files, paths, strict=True):
        if owner := taken.get(path.resolve()):
            raise ValueError(f"{path} would replace {owner}. Name another folder with --out.")
        if path.exists() and not _is_prediction(path, model):
            raise ValueError(f"{path} exists, and is no earlier prediction. Name another folder.")
        taken[path.resolve()] = f"the prediction for {file}"
    return paths


def _is_prediction(file: Path, model: Surrogate) -> bool:
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return has_field(pygno.read(file), f"{model.targets[0]}_pred")
    return False


@contextlib.contextmanager
def _about(file: Path) -> Iterator[None]:
    """Puts the file's name before each warning, and before an error."""
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error
    for warning in caught:
        warnings.warn(f"{file}: {warning.message}", stacklevel=1)
