"""Fields of several components as columns of single numbers, named as ParaView names them."""

import itertools

import numpy as np

from pygno.io.contents import GROUP_PREFIX


def to_columns(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A field ``u`` of three components becomes ``u:0``, ``u:1`` and ``u:2``."""
    columns: dict[str, np.ndarray] = {}
    for name, value in fields.items():
        table = value.reshape(len(value), -1).T
        columns |= {name if len(table) == 1 else f"{name}:{i}": c for i, c in enumerate(table)}
    return columns


def from_columns(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The inverse of ``to_columns``."""
    fields = dict(columns)
    for name in (key.removesuffix(":0") for key in columns if key.endswith(":0")):
        candidates = (f"{name}:{i}" for i in itertools.count())
        keys = list(itertools.takewhile(columns.__contains__, candidates))
        if len(keys) > 1 and name not in columns and f"{name}:" != GROUP_PREFIX:
            fields[name] = np.column_stack([fields.pop(key) for key in keys])
    return fields
