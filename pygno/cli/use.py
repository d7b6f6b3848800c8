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

# The formats that are written with all their point fields. PLY takes only scalar ones.
_HOLD_FIELDS = {".vtu", ".vtk", ".vtp", ".msh", ".xdmf", ".xmf", ".npz", ".csv", ".tsv"}
_WORST = 3


def show_evaluation(evaluation: Evaluation) -> None:
    targets = evaluation.to_dict()["targets"]
    rows = [[name, *map(ratio, summary.values())] for name, summary in targets.items()]
    console.say(f"Relative L2 error on {len(evaluation.names):,} sample(s)", style="bold")
    console.print_table(["target", "mean", "median", "max"], rows)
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
    """The study's random inputs get the mean and the spread of the trained ones."""
    statistics = model._config.x
    mean, std = torch.tensor([statistics.mean, statistics.std], dtype=torch.float64)

    def standardized(sample: Data) -> Tensor:
        sample.x = mean + std * sample.x[:, : model.in_channels]
        # The study allows for the rounding of the dtype that it gets.
        return model(sample.update({"origin": data.origin})).to(model.model._dtype)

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
        if path.resolve() in taken or folder.resolve() == file.parent.resolve():
            owner = taken.get(path.resolve(), "a file among the inputs")
            raise ValueError(f"{path} would replace {owner}. Name another folder with --out.")
        taken[path.resolve()] = f"the prediction for {file}"
    return paths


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
