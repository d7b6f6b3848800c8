"""From the files of new cases to files of predictions."""

import contextlib
import copy
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Data

from pygno.data import PATCH, case_field_key
from pygno.datasets.listing import mesh_files
from pygno.io import read, write
from pygno.io.case_directory import is_case
from pygno.io.case_table import Table, read_table, write_table
from pygno.io.registry import suffix_of
from pygno.mesh.attributes import drop, patch_masks
from pygno.mesh.cells import cells_of, in_domain, keep_cells, select_cells
from pygno.training.data.schema import CASE
from pygno.training.data.study import (
    about,
    case_name,
    check_rows,
    find_table,
    is_same_file,
    raise_faults,
    row_of,
)
from pygno.training.inference.predictor import Parameters
from pygno.training.inference.results import NOVELTY
from pygno.training.surrogate import Surrogate

PREDICTIONS = "predictions.csv"
# The formats that are written with all their fields, on nodes and on cells.
_HOLD_FIELDS = {".vtu", ".vtk", ".vtp", ".msh", ".xdmf", ".xmf", ".npz"}
_XDMF = {".xdmf", ".xmf"}
_HOLD_FIELD_DATA = {".vtu", ".vtk", ".vtp", ".npz"}

PathLike = str | os.PathLike[str]


class _Order(NamedTuple):
    """One case to predict: its key in its table, and its name and files among the results."""

    path: Path
    key: str
    table: Table | None
    name: str
    files: dict[str | None, Path]


def predict(
    model: Surrogate,
    cases: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    table: PathLike | None = None,
    parameters: Parameters | None = None,
    at: PathLike | None = None,
    steps: int | None = None,
    pattern: str = "*",
) -> list[Path]:
    """Writes each case again with its predictions, and returns the files that it wrote.

    They are ``<case>.vtu`` and ``<case>.<patch>.vtp``, as far as targets lie on the domain and on
    patches, and ``predictions.csv`` with each case's numbers and novelty. A file keeps its suffix
    if its format can hold the fields. Only earlier predictions are replaced, and a faulty case does
    not hold up the others.

    Args:
        model: From :func:`train` or :func:`pygno.load_model`.
        cases: Files, case directories, or folders of them. They need no solution, and may be
            surfaces alone.
        out: The folder for the results.
        table: The cases' parameters. By default the ``cases.csv`` in their folder.
        parameters: Values of inputs for all cases, which replace those in the table or the files.
        at: A file with the points, such as a slice, at which to give the targets of the domain.
            The result is ``<case>.<its name>.vtu``, in place of ``<case>.vtu``.
        steps: How many time steps to go on, if the model takes any. By default one.
        pattern: Which files of a folder to take.
    """
    options: dict[str, Any] = {"table": table, "parameters": parameters, "steps": steps}
    return list(written_files(model, cases, out, at=at, pattern=pattern, **options))


def written_files(
    model: Surrogate,
    cases: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    table: PathLike | None,
    parameters: Parameters | None,
    at: PathLike | None,
    steps: int | None,
    pattern: str,
) -> Iterator[Path]:
    """As :func:`predict`, giving each file when it is there."""
    folder, paths = Path(out), [cases] if isinstance(cases, str | os.PathLike) else cases
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out must be a folder, but {folder} is a file.")
    predictor, points = model._predictor, None if at is None else read_for(model, Path(at))
    predictor.check_names(parameters)
    if at is not None and not model.out_channels:
        raise ValueError(f"none of {model.targets} is a field of the domain, to give at {at}.")
    wanted = [name for name in model.inputs if name not in (parameters or {})]
    found = [c for path in paths for c in _cases(Path(path), table, pattern, bool(wanted), at)]
    orders = _orders(model, found, folder, at)
    _check_destinations(orders, at)
    scalars = [field.name for field in predictor.schema.targets if field.location == CASE]
    numbers = [*(f"{name}_{kind}" for name in scalars for kind in ("pred", "std")), NOVELTY]
    rows, faults = _earlier_rows(folder / PREDICTIONS), []
    for order in orders:
        try:
            with about(str(order.path), order.table), _naming_warnings(order.path):
                row = row_of(order.table, order.key, wanted)
                meshes = predictor.predictions(
                    read_for(model, order.path), row, parameters, steps, points
                )
            if order.path.is_dir() and at is None:
                meshes[None] = _without_patch_faces(meshes[None])
            for patch, file in order.files.items():
                mesh = copy.copy(meshes[patch])
                if not any(
                    key.endswith("_pred") and not key.startswith("case_") for key, _ in mesh
                ):
                    continue  # A surface has none of the domain's cells.
                file.parent.mkdir(parents=True, exist_ok=True)
                if suffix_of(file) not in _HOLD_FIELD_DATA:  # The table has them.
                    drop(mesh, *map(case_field_key, numbers))
                write(file, mesh)
                yield file
        except ValueError as error:
            faults.append(str(error))
        else:
            rows[order.name] = _row(meshes[None], numbers)
    if len(faults) < len(orders):
        columns = dict.fromkeys(column for row in rows.values() for column in row)
        folder.mkdir(parents=True, exist_ok=True)
        blank = dict.fromkeys(columns, "")
        write_table(
            folder / PREDICTIONS, [{"case": name} | blank | row for name, row in rows.items()]
        )
        yield folder / PREDICTIONS
    raise_faults(faults, len(orders))


def read_for(model: Surrogate, path: Path) -> Data:
    """In float64. For a model in three dimensions, a flat mesh keeps its z."""
    return read(path, dtype=torch.float64, dim=3 if model.dim == 3 else None)


def inputs_for(
    model: Surrogate, case: Path, table: PathLike | None, parameters: Parameters
) -> tuple[str, Parameters]:
    """The name of one case, and ``parameters`` with those that its row of the table adds."""
    case = Path(os.path.abspath(case))  # noqa: PTH100
    name, found = (
        case_name(case, case.parent),
        find_table(table, case.parent if case.exists() else None),
    )
    return name, row_of(found, name, [key for key in model.inputs if key not in parameters]) | {
        **parameters
    }


def _cases(
    path: Path, table: PathLike | None, pattern: str, needs_inputs: bool, at: PathLike | None
) -> list[tuple[Path, str, Table | None]]:
    is_folder = path.is_dir() and not is_case(path)
    root = Path(os.path.abspath(path if is_folder else path / ".."))  # noqa: PTH100
    paths = mesh_files(root, pattern) if is_folder else [path]
    paths = [case for case in paths if not any(is_same_file(case, f) for f in (table, at))]
    names = [case_name(Path(os.path.abspath(case)), root) for case in paths]  # noqa: PTH100
    found = find_table(table, root if root.is_dir() else None)
    if found is not None and is_folder and needs_inputs:
        check_rows(found, names, root)
    return [(case, name, found) for case, name in zip(paths, names, strict=True)]


def _orders(
    model: Surrogate, cases: list[tuple[Path, str, Table | None]], out: Path, at: PathLike | None
) -> list[_Order]:
    """If cases of several folders have one name, all are named from the folder that they share."""
    paths = [Path(os.path.abspath(case)) for case, _, _ in cases]  # noqa: PTH100
    names = [key for _, key, _ in cases]
    if len({*names}) < len({*paths}):
        names = [case_name(path, Path(os.path.commonpath(paths))) for path in paths]
    targets = model._config.targets
    patches = dict.fromkeys(field.patch for field in targets if field.location != CASE)

    def file(case: Path, name: str, patch: str | None) -> Path:
        if patch is not None:
            return out / f"{name}.{patch.replace('/', '_')}.vtp"
        if at is not None:
            return out / f"{name}.{Path(at).stem}.vtu"
        return out / (name + (case.suffix if _holds(model, case) else ".vtu"))

    return [
        _Order(*case, name, {patch: file(case[0], name, patch) for patch in patches})
        for case, name in zip(cases, names, strict=True)
    ]


def _holds(model: Surrogate, case: Path) -> bool:
    """Whether the case's format can be written with the targets of the domain."""
    fields = [f for f in model._config.targets if f.in_domain]
    suffixes = set(_HOLD_FIELDS)
    if all(field.support == "nodes" for field in fields):
        suffixes |= {".csv", ".tsv"} | ({".ply"} if model.out_channels == len(fields) else set())
    return not case.is_dir() and suffix_of(case) in suffixes


def _check_destinations(orders: list[_Order], at: PathLike | None) -> None:
    inputs = [order.path for order in orders] + ([] if at is None else [Path(at)])
    taken = {path.resolve(): f"the input {path}" for path in inputs}
    named: dict[str, Path] = {}
    for order in orders:
        for file in order.files.values():
            if owner := taken.get(file.resolve()):
                raise ValueError(f"{file} would replace {owner}. Name another folder with --out.")
            heavy = file.with_name(f"{file.name}.h5") if suffix_of(file) in _XDMF else file
            for own in (file, heavy):
                if own.exists() and not _is_prediction(file):
                    raise ValueError(
                        f"{own} exists, and is no earlier prediction. Name another folder."
                    )
            taken[file.resolve()] = f"the prediction for {order.path}"
        if (other := named.setdefault(order.name, order.path)) != order.path:
            raise ValueError(f"{other} and {order.path} have one name. Predict them one by one.")


def _is_prediction(file: Path) -> bool:
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return any(key.endswith("_pred") for key, _ in read(file))
    return False


def _earlier_rows(file: Path) -> dict[str, dict[str, Any]]:
    """The rows of other cases stay, as their files do."""
    if not file.exists():
        return {}
    earlier = read_table(file)
    if not all(re.search(rf"_(pred|std)(_\d+)?$|^{NOVELTY}$", name) for name in earlier.columns):
        raise ValueError(f"{file} exists, and is no earlier prediction. Name another folder.")
    rows: dict[str, dict[str, Any]] = {case: {} for case in earlier.cases}
    for case, row in rows.items():
        for column in earlier.columns:
            with contextlib.suppress(ValueError):  # an empty cell
                row[column] = earlier.value(case, column)
    return rows


def _row(mesh: Data, names: list[str]) -> dict[str, float]:
    """A vector takes a column for each component."""
    row: dict[str, float] = {}
    for name in names:
        values = mesh.get(case_field_key(name), torch.empty(0)).flatten().tolist()
        ends = [""] if len(values) == 1 else [f"_{k}" for k in range(len(values))]
        row |= {name + end: value for end, value in zip(ends, values, strict=True)}
    return row


def _without_patch_faces(mesh: Data) -> Data:
    """Of a solver's directory, so that the cells are the solver's own. The groups stay."""
    cells, mesh = cells_of(mesh), copy.copy(mesh)
    drop(mesh, *(PATCH + name for name in patch_masks(mesh)))
    inside = in_domain(cells)
    return keep_cells(mesh, select_cells(cells, inside), inside.nonzero().squeeze(1))


@contextlib.contextmanager
def _naming_warnings(path: Path) -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    for warning in caught:
        message = str(warning.message)
        warnings.warn(message if str(path) in message else f"{path}: {message}", stacklevel=1)
