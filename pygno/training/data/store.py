"""Tensors in a temporary file, so that a study need not fit in memory."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class StoredTensor(NamedTuple):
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

    def write(self, tensors: Iterable[Tensor]) -> list[StoredTensor]:
        entries = []
        for tensor in tensors:
            array = tensor.detach().cpu().contiguous().numpy()
            entries.append(StoredTensor(array.shape, array.dtype, self._file.seek(0, os.SEEK_END)))
            self._file.write(array.ravel().data)
        return entries

    def read(self, entries: Sequence[StoredTensor]) -> list[Tensor]:
        return [self.rows(entry, 0, entry.shape[0]) for entry in entries]

    def rows(self, entry: StoredTensor, start: int, count: int) -> Tensor:
        """Some consecutive ones. For so few bytes a read is four times as fast as a memory map."""
        array = np.empty((count, *entry.shape[1:]), entry.dtype)
        if array.size:
            self._file.seek(entry.offset + start * array.strides[0])
            self._file.readinto(array.data)
        return torch.from_numpy(array)
