"""Checks that turn the user's tensors, arrays and lists into tensors."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Batch, Data

from pygno.cells.elements import ELEMENTS, block_name, family_name, unsupported
from pygno.cells.storage import Cells

Array = Tensor | ArrayLike


def as_tensor(value: Array, name: str) -> Tensor:
    """A tensor that loses no digits. Integers become int64, and arrays are copied."""
    if not isinstance(value, Tensor):
        try:
            array = np.asarray(value)
        except ValueError:
            raise ValueError(f"{name} must have rows of one length.") from None
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers, not {array.dtype.name}.")
        # torch knows only some of NumPy's names for the integers.
        dtype = np.dtype(np.int64) if array.dtype.kind in "iu" else array.dtype.newbyteorder("=")
        value = torch.from_numpy(array.astype(dtype, order="C"))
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


def as_cells(blocks: Iterable[tuple[str, Any]]) -> Cells:
    """Blocks ``(name, cells)``, each as ``from_cells`` takes it, one after another."""
    parts = [_as_block(name, value) for name, value in blocks]
    if len(parts) == 1:
        return parts[0]
    empty = [torch.empty(0, dtype=torch.long)] * 3
    return Cells(*(torch.cat(column) for column in zip(empty, *parts, strict=True)))


def as_mask(value: Array, n: int, label: str) -> Tensor:
    """A mask ``[n]``, from a mask or from the numbers of the nodes in it."""
    chosen = as_tensor(value, label).cpu()
    if chosen.dtype == torch.bool:
        if chosen.shape != (n,):
            raise ValueError(f"{label} must have shape [{n}] as a mask, not {list(chosen.shape)}.")
        return chosen
    mask = torch.zeros(n, dtype=torch.bool)
    if chosen.numel():
        if chosen.dtype != torch.long:
            raise TypeError(f"{label} must be a boolean mask or node numbers, not {chosen.dtype}.")
        _check_range(chosen, n, label)
        mask[chosen] = True
    return mask


def stored_cells(data: Data) -> Cells:
    """The cells of one mesh. A plain ``Data`` has those in its ``face``."""
    if isinstance(data, Batch):
        raise TypeError("data must be one mesh, not a Batch. Do this before batching.")
    if "cell_type" in data and len(data.cell_type):
        return Cells(data.cell_index, data.cell_size, data.cell_type)
    if "face" in data and data.face.numel() and len(data.face) == 3:
        return Cells(*(part.to(data.face.device) for part in as_cells([("triangle", data.face.T)])))
    raise ValueError("data has no cells. Make it with pygno.read or pygno.from_cells.")


def check_nodes(cells: Cells, n: int) -> None:
    """Refuses cells that refer to a node that does not exist."""
    if len(cells.nodes):
        _check_range(cells.nodes, n, "a cell")


def _check_range(nodes: Tensor, n: int, label: str) -> None:
    low, high = map(int, nodes.aminmax())
    if low < 0 or high >= n:
        raise ValueError(
            f"{label} refers to node {low if low < 0 else high}, but the {n} nodes are "
            f"numbered 0 to {n - 1}."
        )


def _as_block(name: str, value: Any) -> Cells:
    family = family_name(name)
    if family not in ELEMENTS or (family != name and ELEMENTS[family].nodes):
        raise ValueError(unsupported(name))
    element, label = ELEMENTS[family], f"{name} cells"
    is_table = getattr(value, "ndim", 0) == 2 and getattr(value, "dtype", None) != np.dtype("O")
    if element.nodes or is_table:
        index = as_tensor(value, label).cpu()
        k = element.nodes or index.size(1)
        if index.numel() and (index.dim() != 2 or index.size(1) != k):
            raise ValueError(f"{label} must have shape [m, {k}], not {list(index.shape)}.")
        if index.numel() and element.to_vtk is not None:
            index = index[:, element.to_vtk]
        # Arrays were copied already, and the mesh must not share memory with a given tensor.
        nodes = index.flatten().clone() if index is value else index.flatten()
        size = torch.full((len(nodes) // max(k, 1),), k)
    else:
        try:
            rows = [
                _closed_faces(cell) if family == "polyhedron" else _list(cell) for cell in value
            ]
        except TypeError:
            parts = "faces, each a list of nodes" if family == "polyhedron" else "nodes"
            raise TypeError(f"each of the {label} must be a list of {parts}.") from None
        nodes = as_tensor(list(itertools.chain.from_iterable(rows)), label)
        size = torch.tensor([len(row) for row in rows], dtype=torch.long)
    if len(nodes) and nodes.dtype != torch.long:
        raise TypeError(f"{label} must be integers, not {nodes.dtype}.")
    for k in [] if element.nodes else size.unique().tolist():
        block_name(element.number, k)  # refuses a size that this kind cannot have
    return Cells(nodes.long(), size, torch.full_like(size, element.number))


def _list(nodes: Any) -> list[Any]:
    return list(nodes.tolist() if hasattr(nodes, "tolist") else nodes)


def _closed_faces(polyhedron: Any) -> list[int]:
    """A polyhedron as it is stored. Faces that have collapsed to an edge or a node are left out."""
    stored = []
    for face in map(_list, polyhedron):
        loop = [a for a, b in zip(face, face[1:] + face[:1], strict=True) if a != b]
        if len(set(loop)) < len(loop):
            raise ValueError(f"a polyhedron's face passes through a node twice: {face}.")
        stored += [*loop, loop[0]] if len(loop) > 2 else []
    return stored
