"""Tensors in a temporary file, so that a study need not fit in memory."""

import mmap
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Entry(NamedTuple):
    """Where one tensor lies in the file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int


class Store:
    """The file has no name, so it is gone when it is closed or its process is killed.

    It lies on the disk of ``near``, which need not exist yet: the system's folder for temporary
    files is often kept in memory.
    """

    def __init__(self, near: Path) -> None:
        folder = next(path for path in (near, *near.absolute().parents) if path.is_dir())
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def write(self, tensors: Iterable[Tensor]) -> list[Entry]:
        entries = []
        for tensor in tensors:
            array = tensor.detach().cpu().contiguous().numpy()
            entries.append(Entry(array.shape, array.dtype, self._file.tell()))
            self._file.write(array.ravel().data)
        self._file.flush()
        return entries

    def read(self, entries: Sequence[Entry], indices: Sequence[Any] | None = None) -> list[Tensor]:
        """A copy of each tensor, or of the part that its index selects. Only that is touched."""
        # A map that stayed open would in time count the whole file as this process's memory.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return [
                torch.from_numpy(np.ndarray(shape, dtype, mapped, offset)[index].copy())
                for (shape, dtype, offset), index in zip(
                    entries, indices or [...] * len(entries), strict=True
                )
            ]
