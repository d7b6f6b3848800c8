"""A folder of mesh files as a data set."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch_geometric.data import Dataset

from pygno.data import MeshData
from pygno.datasets.cache import cache_folder, cached
from pygno.datasets.fingerprint import fingerprint
from pygno.datasets.listing import mesh_files
from pygno.io.companions import companions
from pygno.io.importing import check_options
from pygno.io.reading import read, read_series


class MeshFolder(Dataset):
    """The mesh files or OpenFOAM cases of a folder, in natural order, each read when asked for.

    Hidden files, unknown suffixes, notes, ``cases.csv``, ``predictions.csv`` and the pieces of
    another file or case are left out, and so are tables if there are meshes. Several mesh formats
    at once are refused.

    Args:
        root: The folder. Nothing is written to it.
        pattern: A glob below ``root``, such as ``"*.vtu"`` or ``"**/result.xdmf"``.
        series: Whether each file is a time series on a fixed mesh. Its point and cell fields
            then have time as their second axis, ``[n, steps, ...]``.
        cache: A folder that keeps the samples as they are after ``pre_transform``.
        pre_transform: Applied before caching. With a cache it must be an object that keeps its
            settings as attributes, as PyG's transforms do, and not a function.
        transform: Applied to a sample at each access.
        **options: For :func:`pygno.read`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        pattern: str = "*",
        *,
        series: bool = False,
        cache: str | os.PathLike[str] | None = None,
        pre_transform: Callable[[MeshData], MeshData] | None = None,
        transform: Callable[[MeshData], Any] | None = None,
        **options: Any,
    ) -> None:
        self._read: Callable[..., MeshData] = read_series if series else read
        self._options = _with_defaults(options, self._read)
        self._files = mesh_files(root, pattern, series=series)
        self._cache = cache_folder(cache)
        if self._cache is not None:
            fingerprint(pre_transform)  # fails now, and not later in a worker
        super().__init__(os.fspath(root), transform, pre_transform)

    @property
    def paths(self) -> list[Path]:
        """The file or directory of each sample. It follows slicing and shuffling."""
        return [self._files[index] for index in self.indices()]

    def len(self) -> int:
        return len(self._files)

    def get(self, idx: int) -> MeshData:
        file = self._files[idx]
        if self._cache is None:
            return self._make(file)
        stamps = [_stamp(path) for path in (file.resolve(), *sorted(companions(file)))]
        key = self._read.__name__, stamps, self._options, fingerprint(self.pre_transform)
        return cached(self._cache, key, lambda: self._make(file))

    def _make(self, file: Path) -> MeshData:
        sample = self._read(file, **self._options)
        return sample if self.pre_transform is None else self.pre_transform(sample)


def _with_defaults(options: dict[str, Any], reader: Callable[..., MeshData]) -> dict[str, Any]:
    _, *known = inspect.signature(reader).parameters.values()
    complete = {option.name: option.default for option in known}
    if unknown := options.keys() - complete.keys():
        raise TypeError(
            f"{min(unknown)!r} is no option for reading "
            f"{'a file' if reader is read else 'a series'}. Those are {', '.join(complete)}."
        )
    complete |= options
    check_options(complete["dtype"], complete["dim"])
    return complete


def _stamp(file: Path) -> tuple[str, int, int] | None:
    try:
        status = file.stat()
    except OSError:  # The reader names the missing file, if it needs it.
        return None
    return str(file), status.st_size, status.st_mtime_ns
