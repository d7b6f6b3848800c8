"""A data set as checked tensors, kept in memory as far as they fit."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.datasets import MeshFolder
from pygno.io import MeshError
from pygno.models.call import check_place
from pygno.training.config import Field, channels
from pygno.training.fields import columns, describe, true_pos
from pygno.training.jitter import Jitter
from pygno.transforms.attributes import CELLS, weight_of

Source = str | os.PathLike[str] | Sequence[Data]
"""A folder of mesh files, or a data set."""

# With what a Jitter adds, a node of a solid takes about a kilobyte.
_KEPT_VALUES, _VALUES_PER_NODE = 2**29, 128


@dataclass
class Example:
    """One sample in float64. ``x`` and ``y`` are the inputs and targets, ``[n, times, c]``."""

    mesh: Data  # the geometry alone
    x: Tensor
    y: Tensor
    time_steps: list[float]  # of a series whose times are known

    @property
    def importance(self) -> Tensor:
        """What each node counts for in training: half-way between its weight and one.

        A mesh is fine where the answer matters, and by weight alone a wall would count for nothing
        beside its far field.
        """
        return self.mesh.quad_weight.sqrt()

    @functools.cached_property
    def jitter(self) -> Jitter:
        return Jitter(self.mesh)

    def as_data(self) -> Data:
        return Data(self.x, y=self.y, pos=self.mesh.pos, quad_weight=self.mesh.quad_weight)


def in_folder(
    folder: str | os.PathLike[str], pattern: str, is_series: bool, dim: int | None = None
) -> MeshFolder:
    """In float64. For a model in three dimensions, a flat mesh keeps its z."""
    return MeshFolder(
        folder, pattern, series=is_series, dtype=torch.float64, dim=3 if dim == 3 else None
    )


class Samples:
    """The samples of a source, with names for messages."""

    def __init__(self, source: Source, is_series: bool, dim: int | None = None) -> None:
        if isinstance(source, str | os.PathLike):
            source = in_folder(source, "*", is_series, dim)
        if isinstance(source, Data) or not hasattr(source, "__getitem__"):
            raise TypeError(
                f"data must be a folder, a data set or a list of Data, not {type(source).__name__}."
            )
        if len(source) == 0:
            raise ValueError("data holds no samples.")
        self.dataset, self.is_series = source, is_series
        self._warned: set[str] = set()
        paths: list[Path] = source.paths if isinstance(source, MeshFolder) else []
        self.names = [*map(str, paths)] or [f"sample {i}" for i in range(len(source))]

    @contextlib.contextmanager
    def opened(self, index: int) -> Iterator[Data]:
        """The sample. A fault found in it gets its name."""
        try:
            data = self._read(index)
            if not isinstance(data, Data) or data.batch is not None:
                raise ValueError(f"it is a {type(data).__name__}, and not the Data of one mesh.")
            check_place(data)
            yield data
        except MeshError:
            raise
        except ValueError as error:
            raise ValueError(f"{self.names[index]}: {error}") from error

    def _read(self, index: int) -> Data:
        """A warning that file after file would give is passed on once."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            data = self.dataset[index]
        for warning in caught:
            if (kind := str(warning.message).replace(self.names[index], "")) not in self._warned:
                self._warned.add(kind)
                warnings.warn(warning.message, stacklevel=1)
        return data

    def describe(
        self, inputs: list[str], targets: list[str]
    ) -> tuple[list[Field], list[Field], int]:
        """The fields and the number of coordinates, as the first sample has them."""
        with self.opened(0) as data:
            return (
                [describe(data, name, True, self.is_series) for name in inputs],
                [describe(data, name, False, self.is_series) for name in targets],
                true_pos(data).shape[1],
            )


class Examples:
    """Reads each sample when it is first asked for, and keeps it if there is room."""

    def __init__(
        self, samples: Samples, inputs: list[Field], targets: list[Field], dim: int, steps: int = 1
    ) -> None:
        """A time series must hold at least ``steps`` steps after its first state."""
        self.samples, self.inputs, self.targets = samples, inputs, targets
        self.dim, self.steps, self.names = dim, steps, samples.names
        self.nodes: dict[int, int] = {}  # of each sample that has been read
        self._kept: dict[int, Example] = {}
        self._room = _KEPT_VALUES

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Example:
        if index in self._kept:
            return self._kept[index]
        example = self.read(index)
        values = example.x.numel() + example.y.numel() + _VALUES_PER_NODE * len(example.x)
        if values <= self._room:
            self._kept[index], self._room = example, self._room - values
        return example

    def read(self, index: int) -> Example:
        is_series = self.samples.is_series
        with self.samples.opened(index) as data:
            pos = true_pos(data)
            if pos.shape[1] != self.dim:
                raise ValueError(f"it has {pos.shape[1]} coordinates, and not {self.dim}.")
            values = columns(data, self.inputs + self.targets, is_series).detach().cpu()
            if is_series and values.shape[1] <= self.steps:
                raise ValueError(
                    f"it has {values.shape[1]} time step(s), and {self.steps + 1} are needed."
                )
            cells = {key: data[key] for key in (*CELLS, "face") if key in data}
            mesh = Data(pos=pos, quad_weight=weight_of(data).double(), **cells).detach().cpu()
            steps = data.time.flatten().diff() if is_series and "time" in data else torch.empty(0)
        self.nodes[index] = len(pos)
        x, y = values.tensor_split([channels(self.inputs)], -1)
        return Example(mesh, x, y, steps.tolist() if steps.any() else [])
