"""Which attributes of a sample lie on its nodes, and which go stale when those change."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.data import PATCH, cell_field_key, lies_apart, point_field_key

CELLS = ("cell_index", "cell_size", "cell_type")
BOUNDARY = ("boundary_mask", "boundary_distance")
_EDGES = ("edge_index", "edge_attr", "edge_weight", "edge_type", "adj", "adj_t")
_GEOMETRY = (*_EDGES, "face", "origin", "pos", "quad_weight")


def pos_of(data: Data) -> Tensor:
    pos = data.pos
    if not isinstance(pos, Tensor) or pos.dim() != 2 or not pos.is_floating_point():
        raise ValueError("data.pos must be a floating tensor of shape [n, d].")
    if not (len(pos) and pos.isfinite().all()):
        raise ValueError("data.pos must be finite and not empty.")
    return pos


def node_values(data: Data) -> dict[str, Tensor]:
    """Whatever has a row for each node, other than ``pos`` and ``quad_weight``."""
    return {
        key: torch.as_tensor(value)
        for key, value in data
        if isinstance(value, Tensor)
        or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
        if value.shape[:1] == data.pos.shape[:1] and not _numbers_nodes(key)
        if not (key in _GEOMETRY or key.startswith("cell_") or lies_apart(data, key))
    }


def cell_values(data: Data) -> dict[str, Tensor]:
    return {key: value for key, value in data if key.startswith("cell_") and key not in CELLS}


def cell_field_names(data: Data) -> list[str]:
    keys = [key for key in cell_values(data) if not key.startswith(PATCH)]
    return [key.removeprefix("cell_").removeprefix("field_") for key in keys]


def key_of(data: Data, name: str) -> str:
    """The attribute that holds a field or group. The file's name for it comes first."""
    for key in (point_field_key(name), name, cell_field_key(name), f"group_{name}"):
        if isinstance(data.get(key), Tensor):
            return key
    points = [key.removeprefix("field_") for key in node_values(data)]
    cells = cell_field_names(data)
    raise ValueError(
        f"data has no field {name!r}. Its point fields are {points} and its cell fields {cells}."
    )


def normals(data: Data) -> dict[str, Tensor]:
    """The normals on the nodes, cells and queries. In a plane they may have three components."""
    shapes = (data.pos.shape[1:], (max(data.pos.size(1), 3),))
    found = {key: data[key] for key in ("normal", "cell_normal", "query_normal") if key in data}
    return {key: v for key, v in found.items() if v.is_floating_point() and v.shape[1:] in shapes}


def is_label(value: Tensor) -> bool:
    """Whether these are integers or a mask, which have no mean."""
    return not (value.is_floating_point() or value.is_complex())


def unit(vectors: Tensor) -> Tensor:
    """Rows of length one. Zero rows stay zero."""
    length = vectors.norm(dim=1, keepdim=True)
    return vectors / torch.where(length > 0, length, 1)


def drop(data: Data, *keys: str) -> None:
    for key in keys:
        del data[key]


def drop_edges(data: Data) -> None:
    on_nodes = node_values(data)
    named = [key for key, _ in data if key.startswith("edge_") and key not in on_nodes]
    drop(data, *_EDGES, *named)


def replace_nodes(
    data: Data, pos: Tensor, quad_weight: Tensor, carry: Callable[[Tensor], Tensor]
) -> Data:
    """Makes ``data`` a cloud of other points, to which ``carry`` takes the values at the nodes."""
    values = node_values(data)
    drop_edges(data)
    stale = [key for key, _ in data if _numbers_nodes(key) or key.startswith("face")]
    had_cells, dtype = "cell_index" in data, data.pos.dtype
    drop(data, *stale, *cell_values(data), "num_nodes")
    data.pos = pos.to(dtype)
    data.quad_weight = quad_weight.to(data.get("quad_weight", data.pos).dtype)
    data.update({key: carry(value) for key, value in values.items()})
    if had_cells:  # so that it still shares a batch with meshes
        none = pos.new_empty(0, dtype=torch.long)
        data.update(dict.fromkeys(CELLS, none) | {"face": none.view(3, 0)})
    return data


def mask_key(data: Data, name: str) -> str:
    """The attribute that holds a group, or a mask of nodes or cells."""
    key = f"group_{name}" if f"group_{name}" in data else key_of(data, name)
    if data[key].dtype != torch.bool or data[key].numel() != len(data[key]):
        raise ValueError(f"{name!r} must be a group or a boolean field with one column.")
    return key


def node_mask(data: Data, name: str) -> Tensor:
    """The nodes of a group or of a boolean point field, ``[n]``."""
    key = mask_key(data, name)
    if key.startswith("cell_"):
        raise ValueError(f"{name!r} is a mask of cells, but a group or mask of nodes is needed.")
    return data[key].view(-1)


def patch_masks(data: Data) -> dict[str, Tensor]:
    """For each patch whose faces are listed among the cells, which cells they are, ``[m]``."""
    return {key.removeprefix(PATCH): value for key, value in data if key.startswith(PATCH)}


def _numbers_nodes(key: str) -> bool:
    """Whether batching takes this attribute for numbers of nodes."""
    return "index" in key and not key.startswith(("field_", "group_", "case_"))
