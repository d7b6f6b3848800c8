"""The cases of a folder or a data set, joined to their table."""

import contextlib
import copy
import glob
import os
import warnings
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from pygno.datasets import MeshFolder
from pygno.io import MeshError
from pygno.io.case_directory import has_run
from pygno.io.case_table import Table, read_table
from pygno.io.registry import suffix_of
from pygno.mesh import Flattened, NotPlanar, flatten
from pygno.mesh.attributes import key_of, pos_of
from pygno.mesh.cells import dim_of
from pygno.mesh.planar.bands import flatten_band
from pygno.models.parts.call import check_place
from pygno.training.data.case import Case, MissingField

Source = str | os.PathLike[str] | Sequence[Data]
"""A folder of cases, or a data set."""

TABLE = "cases.csv"
_NAMED = 5  # cases in one message


class Study:
    """Opens each case when it is asked for.

    Attributes:
        names: The names of the cases in messages: their paths, or their numbers.
        keys: The names of the cases in the table.
    """

    def __init__(
        self,
        source: Source,
        table: str | os.PathLike[str] | None,
        is_series: bool,
        dim: int | None = None,
    ) -> None:
        if isinstance(source, str | os.PathLike):
            source = in_folder(source, "*", is_series, dim)
        if isinstance(source, Data) or not hasattr(source, "__getitem__"):
            raise TypeError(
                f"data must be a folder, a data set or a list of Data, not {type(source).__name__}."
            )
        if isinstance(source, MeshFolder):
            source = source[
                [k for k, path in enumerate(source.paths) if not is_same_file(path, table)]
            ]
        if len(source) == 0:
            raise ValueError("data holds no samples.")
        self.dataset, self.is_series = source, is_series
        self.paths: list[Path] = []
        self.names = [f"sample {i}" for i in range(len(source))]
        self.keys, folder = [str(i) for i in range(len(source))], None
        if isinstance(source, MeshFolder):
            self.paths, folder = source.paths, Path(source.root).expanduser().absolute()
            self.names = [str(path) for path in self.paths]
            self.keys = [case_name(path, folder) for path in self.paths]
        self.table = find_table(table, folder)
        if self.table is not None:
            check_rows(self.table, self.keys, folder)
        self.has_flattened = False
        self._warned: set[str] = set()

    def __len__(self) -> int:
        return len(self.names)

    @contextlib.contextmanager
    def opened(self, index: int, names: Sequence[str], dim: int | None) -> Iterator[Case]:
        """A solved case with the values of ``names``. A fault found in it gets the case's name.

        Without ``dim`` it is flattened if it can be.
        """
        with about(self.names[index], self.table):
            if self.paths and self.paths[index].is_dir() and not has_run(self.paths[index]):
                raise ValueError("it has no results, so it never ran. Run it or leave it out.")
            data = self._read(index)
            if not isinstance(data, Data) or data.batch is not None:
                raise ValueError(f"it is a {type(data).__name__}, and not the Data of one mesh.")
            check_place(data)
            data = copy.copy(data).cpu()
            if flat := flattened(data, names, dim):
                data, self.has_flattened = flat.mesh, True
            yield Case(data, row_of(self.table, self.keys[index], names), None, self.is_series)

    def column(self, name: str) -> list[Hashable]:
        """Each case's value in a column of the table, or else in its field data."""
        if self.table is not None and name in self.table.columns:
            return [self.table.value(key, name) for key in self.keys]
        values: list[Hashable] = []
        for index in range(len(self)):
            with self.opened(index, [name], None) as case:
                values.append(case.label(name))
        return values

    def identities(self) -> set[Hashable]:
        """Equal for the same file, and for the same object in a list."""
        is_list = isinstance(self.dataset, list | tuple)
        return {*map(id, self.dataset)} if is_list else {path.resolve() for path in self.paths}

    def _read(self, index: int) -> Data:
        """A warning that file after file would give is passed on once."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            data = self.dataset[index]
        for warning in caught:
            if (kind := str(warning.message).replace(self.names[index], "")) not in self._warned:
                self._warned.add(kind)
                warnings.warn(warning.message, stacklevel=1)
        return data


class Solid(ValueError):
    """A case in three dimensions, where a planar one is needed."""


def flattened(data: Data, names: Sequence[str], dim: int | None) -> Flattened | None:
    """The plane of a case that is stored one cell thick, or None if it is to stay as it is."""
    own = pos_of(data).shape[1]
    if own == dim or (dim is None and own != 3):
        return None
    if (own, dim or 2) != (3, 2):
        raise ValueError(f"it has {own} coordinates, and not {dim}.")
    try:
        if dim == 2 and dim_of(data) == 2:
            return flatten_band(data)
        return flatten(data, [name for name in _own_names(names) if _is_point_field(data, name)])
    except NotPlanar as error:
        if dim is None:
            return None
        raise Solid(f"it has 3 coordinates, and not 2. Nor can it be flattened: {error}") from error


def in_folder(
    folder: str | os.PathLike[str], pattern: str, is_series: bool, dim: int | None = None
) -> MeshFolder:
    """In float64. For a model in three dimensions, a flat mesh keeps its z."""
    return MeshFolder(
        folder, pattern, series=is_series, dtype=torch.float64, dim=3 if dim == 3 else None
    )


def case_name(path: Path, folder: Path) -> str:
    """Its path within the folder, less a file's suffix."""
    name = path.relative_to(folder).as_posix()
    return name if path.is_dir() else name[: len(name) - len(suffix_of(path))]


def is_same_file(path: Path, other: str | os.PathLike[str] | None) -> bool:
    """Among clouds in CSV files, nothing else tells the table from a case."""
    return other is not None and path.resolve() == Path(other).resolve()


def find_table(table: str | os.PathLike[str] | None, folder: Path | None) -> Table | None:
    if table is None and folder is not None:
        table = next((path for path in folder.iterdir() if path.name.lower() == TABLE), None)
    return None if table is None else read_table(table)


def check_rows(table: Table, keys: list[str], folder: Path | None) -> None:
    """A row may be left over only if its case is there, and was not chosen."""
    rows, cases = set(table.cases), set(keys)
    faults = []
    if bare := [key for key in keys if key not in rows]:
        faults.append(f"{table.path} has no row for the case(s) {_listed(bare)}.")
    if spare := [row for row in table.cases if row not in cases and not _exists(row, folder)]:
        faults.append(f"{table.path} has rows for {_listed(spare)}, but there is no such case.")
    if faults:
        rule = "its path within the folder, less the suffix" if folder else "its number from 0"
        raise ValueError(f"{' '.join(faults)} The first column names a case by {rule}.")


def row_of(table: Table | None, key: str, names: Sequence[str]) -> dict[str, Any]:
    if table is None or key not in table.cases:
        return {}
    return {name: table.value(key, name) for name in names if name in table.columns}


@contextlib.contextmanager
def about(name: str, table: Table | None) -> Iterator[None]:
    """Puts a case's name before an error."""
    try:
        yield
    except MeshError:
        raise
    except MissingField as error:
        if table is None:
            other = f"There is no table ({TABLE} or --table) with such a column."
        elif error.name in table.columns:
            other = f"{table.path} has such a column, but no row for this case."
        else:
            other = f"The columns of {table.path} are {list(table.columns)}."
        raise ValueError(f"{name}: {error} {other}") from error
    except ValueError as error:
        kind = Solid if isinstance(error, Solid) else ValueError
        raise kind(f"{name}: {error}") from error


def raise_faults(faults: list[str], cases: int, advice: str = "") -> None:
    """One error for all faulty cases."""
    if faults:
        count = f"{len(faults):,} of {cases:,} cases are faulty. " * (len(faults) > 1)
        more = f" And {len(faults) - _NAMED:,} more." * (len(faults) > _NAMED)
        raise ValueError(count + " ".join(faults[:_NAMED]) + more + advice)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return ", ".join(map(repr, names[:_NAMED])) + more


def _exists(key: str, folder: Path | None) -> bool:
    if folder is None or Path(key).is_absolute():
        return False
    return (folder / key).is_dir() or any(folder.glob(f"{glob.escape(key)}.*"))


def _own_names(names: Sequence[str]) -> list[str]:
    return [*names, *(name.rpartition("/")[2] for name in names if "/" in name)]


def _is_point_field(data: Data, name: str) -> bool:
    try:
        return not key_of(data, name).startswith("cell_")
    except ValueError:
        return False
