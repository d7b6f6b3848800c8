"""Checks that turn the user's tensors, arrays and lists into tensors."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pygno.data import CELL_TYPES
from pygno.quadrature.elements import ELEMENTS

Array = Tensor | ArrayLike


class Cells(NamedTuple):
    """Cells of any kinds, flat, as ``MeshData`` stores them."""

    nodes: Tensor
    size: Tensor
    kind: Tensor


def as_tensor(value: Array, name: str) -> Tensor:
    """A tensor that loses no digits. Integers become int64, and arrays are copied."""
    if not isinstance(value, Tensor):
        try:
            array = np.asarray(value)
        except ValueError:
            raise ValueError(f"{name} must have rows of one length.") from None
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers, not {array.dtype.name}.")
        value = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    is_integer = not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)
    return value.long() if is_integer else value


def as_pos(value: Array) -> tuple[Tensor, torch.dtype]:
    """Finite floating coordinates ``[n, d]``, and the dtype in which to store them."""
    pos = as_tensor(value, "pos")
    if pos.is_complex():
        raise TypeError("pos must be real. Give the real and imaginary parts as two columns.")
    if pos.dim() not in (1, 2) or pos.numel() == 0:
        raise ValueError(f"pos must have shape [n, d] and not be empty; it is {list(pos.shape)}.")
    pos = pos.unsqueeze(1) if pos.dim() == 1 else pos
    if not pos.isfinite().all():
        node = int((~pos.isfinite()).nonzero()[0, 0])
        raise ValueError(f"pos must be finite, but node {node} is at {pos[node].tolist()}.")
    if not pos.is_floating_point():
        return pos.double(), torch.get_default_dtype()
    return pos, pos.dtype if hasattr(value, "dtype") else torch.get_default_dtype()


def as_cells(blocks: Iterable[tuple[str, Array]]) -> Cells:
    """Blocks ``(name, [m, k])`` of cells, one after another."""
    parts = [[torch.empty(0, dtype=torch.long)] * 3]
    for name, value in blocks:
        if name not in ELEMENTS:
            raise ValueError(unsupported(name))
        index, k = as_tensor(value, f"{name} cells").cpu(), ELEMENTS[name].nodes
        if index.numel() == 0:
            continue
        if index.dtype != torch.long:
            raise TypeError(f"{name} cells must be integers, not {index.dtype}.")
        if index.dim() != 2 or index.size(1) != k:
            raise ValueError(f"{name} cells must have shape [m, {k}], not {list(index.shape)}.")
        ones = torch.ones(len(index), dtype=torch.long)
        parts.append([index.reshape(-1), k * ones, CELL_TYPES[name] * ones])
    return Cells(*(torch.cat(column) for column in zip(*parts, strict=True)))


def check_nodes(cells: Cells, n: int) -> None:
    """Refuses cells that refer to a node that does not exist."""
    if len(cells.nodes):
        low, high = map(int, cells.nodes.aminmax())
        if low < 0 or high >= n:
            raise ValueError(
                f"a cell refers to node {low if low < 0 else high}, but the {n} nodes are "
                f"numbered 0 to {n - 1}."
            )


def unsupported(kind: str) -> str:
    """The message for a kind of cell that has no reference element."""
    return f"{kind} cells are not supported. Use linear cells: {', '.join(ELEMENTS)}."
