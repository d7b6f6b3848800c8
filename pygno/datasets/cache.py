"""Samples on disk, one file each in pygno's own format, named by a hash of what decides them."""

import contextlib
import copy
import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pygno.data import MeshData
from pygno.io.reading import parse
from pygno.io.writing import write

# Raise this when a reader, a quadrature rule or a transform comes to give other numbers.
_VERSION = 3
# The format stores an EdgeIndex as a plain tensor. This attribute holds the rest of it.
_GRAPHS = "pygno_graphs"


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
    with contextlib.suppress(ValueError):
        return _load(file)
    sample = make()
    _check_storable(sample)
    folder.mkdir(parents=True, exist_ok=True)
    graphs = {
        name: (v.sparse_size(), v.sort_order, v.is_undirected)
        for name, v in sample.items()
        if isinstance(v, EdgeIndex)
    }
    write(file, copy.copy(sample).update({_GRAPHS: graphs}))
    return sample


def is_cache_entry(file: Path) -> bool:
    return re.fullmatch(r"pygno-[0-9a-f]{32}\.npz", file.name) is not None


def _load(file: Path) -> MeshData:
    sample = parse(file)  # Unlike read, this leaves every dtype as it was saved.
    if not isinstance(sample, MeshData) or _GRAPHS not in sample:
        raise ValueError(f"{file} is no cache entry.")
    for name, (size, order, undirected) in sample.pop(_GRAPHS).items():
        sample[name] = EdgeIndex(
            sample[name], sparse_size=tuple(size), sort_order=order, is_undirected=undirected
        )
    return sample


def _check_storable(sample: object) -> None:
    """Refuses a sample that would not come back as it is."""
    if not isinstance(sample, MeshData) or sample.pos is None:
        raise TypeError(
            f"A cache holds a MeshData with pos, but pre_transform gave {sample!s:.200}. Give it "
            "as transform instead."
        )
    for name, value in sample.items():
        if not _is_storable(value):
            raise TypeError(
                f"A cache cannot hold {name!r}: it takes dense tensors, floats of at least 32 "
                "bits, and plain numbers, text and lists. Convert it, or set it in transform."
            )


def _is_storable(value: object) -> bool:
    if isinstance(value, Tensor):
        is_half = value.is_floating_point() and value.element_size() < 4
        return value.layout == torch.strided and not is_half
    try:
        return repr(json.loads(json.dumps(value))) == repr(value)
    except (TypeError, ValueError):
        return False
