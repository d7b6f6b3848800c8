"""Samples on disk, one file each in pygno's own format, named by a hash of what decides them."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from pygno.data import MeshData
from pygno.io.reading import parse
from pygno.io.writing import write

# Raise this when a reader, a quadrature rule or a transform comes to give other numbers.
_VERSION = 1


def cache_folder(cache: str | os.PathLike[str] | None) -> Path | None:
    """The argument ``cache`` as an absolute path. The folder is made when first written to."""
    if cache is None:
        return None
    if not isinstance(cache, str | os.PathLike):
        raise TypeError(f"cache must be the path of a folder, or None, not {cache!r}.")
    folder = Path(cache).expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"cache must be a folder, but {folder} is a file.")
    return folder


def cached(folder: Path, key: object, make: Callable[[], MeshData]) -> MeshData:
    """The sample stored under the ``repr`` of ``key``. One that is missing or damaged is made."""
    digest = hashlib.sha256(repr((_VERSION, key)).encode()).hexdigest()
    file = folder / f"pygno-{digest[:32]}.npz"
    try:
        return _load(file)
    except ValueError:
        pass
    sample = make()
    folder.mkdir(parents=True, exist_ok=True)
    write(file, sample)
    return _load(file)  # so that the first epoch sees exactly what the others will


def _load(file: Path) -> MeshData:
    sample = parse(file)  # Unlike read, this leaves every dtype as it was saved.
    if not isinstance(sample, MeshData):
        raise ValueError(f"{file} was not written by pygno.")
    return sample
