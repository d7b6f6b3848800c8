"""What tells one ``pre_transform`` from another, in any process."""

import enum
import functools
import hashlib
import inspect
import numbers
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

_PLAIN = (type(None), numbers.Number, str, bytes, range, slice, enum.Enum, PurePath, type)
_PLAIN_ELSEWHERE = (np.generic, np.dtype, torch.dtype, torch.device)


def fingerprint(value: Any, parents: tuple[int, ...] = ()) -> object:
    """A transform's class, ``repr`` and attributes, in plain values.

    The ``repr`` alone would not do: PyG's default shows no arguments, and a tensor's few digits.
    """
    if id(value) in parents:
        return parents.index(id(value))
    inner = functools.partial(fingerprint, parents=(*parents, id(value)))
    if isinstance(value, _PLAIN + _PLAIN_ELSEWHERE):
        return repr(value)
    if isinstance(value, Tensor):
        raw = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy()
        return str(value.dtype), list(value.shape), hashlib.sha256(raw.tobytes()).hexdigest()
    if isinstance(value, np.ndarray):
        return inner(value.tolist())
    if isinstance(value, Mapping):
        return [(inner(name), inner(item)) for name, item in value.items()]
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(item)) for item in value)
    is_function = inspect.isroutine(value) or isinstance(value, functools.partial)
    if is_function or not hasattr(value, "__dict__"):
        raise ValueError(
            f"The cache could not tell when {value!r} in pre_transform changes. Give it as "
            "transform, or make it a class that keeps its settings as plain attributes."
        )
    shown = "" if " at 0x" in repr(value) else repr(value)
    return repr(type(value)), shown, inner(vars(value))
