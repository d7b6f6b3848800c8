"""Takes a ``MeshData`` apart into the arrays that files and other libraries hold."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from pygno.data import PATCH, is_case_field, lies_apart
from pygno.io.connectivity import numbered_cells, without_aliases
from pygno.io.contents import Contents
from pygno.quadrature.inputs import check_nodes, stored_cells

# The mesh itself, and what is derived from it.
_GEOMETRY = {"pos", "origin", "quad_weight", "face", "cell_index", "cell_size", "cell_type"}
_QUERIES = {"query_pos", "query_quad_weight", "query_batch"}
_GRAPH = {"edge_index", "edge_attr", "edge_weight", "edge_type"}


def check_single(data: Data) -> None:
    if isinstance(data, Batch):
        raise TypeError(
            "data must be one mesh, not a Batch. Take batch[i] or batch.to_data_list()."
        )
    if not isinstance(data, Data) or not isinstance(data.pos, Tensor) or data.pos.dim() != 2:
        raise TypeError("data must be a MeshData, or a PyG Data with pos of shape [n, d].")


def to_contents(data: Data) -> Contents:
    """The mesh at its original place, with every tensor that has a row for each node or cell."""
    check_single(data)
    contents = Contents(as_array(data.pos).astype(np.float64))
    if "origin" in data:
        contents.points += as_array(data.origin)
    if any(key in data and data[key].numel() for key in ("cell_type", "face")):
        contents.cells = without_aliases(numbered_cells(*map(as_array, stored_cells(data))))
        check_nodes(contents.cells, len(contents.points))
    n, m = len(contents.points), len(contents.cells.size)
    if "quad_weight" in data and not m:  # Nothing else would tell how a cloud was weighted.
        contents.point_fields["quad_weight"] = as_array(data.quad_weight)

    case_keys = [key for key, _ in data if is_case_field(data, key)]
    for key in case_keys:
        _put_case_field(contents, key.removeprefix("case_").removeprefix("field_"), data[key])
    values = {
        key: as_array(value)
        for key, value in data.items()
        if key not in {*_GEOMETRY, *_GRAPH, *case_keys} and isinstance(value, Tensor | np.ndarray)
    }
    apart = [key for key in values if lies_apart(data, key)]
    if np.array_equal(values.get("query_pos", []), as_array(data.pos)):  # as after AddQueries
        values = {key: value for key, value in values.items() if key not in _QUERIES}
        apart = [key for key in apart if not key.startswith("query_")]
    contents.leave_out(apart, "they lie on other points than the nodes. Write .npz to keep them")
    values = {key: value for key, value in values.items() if key not in apart}
    misfits = []
    for key, value in values.items():
        if key.startswith(PATCH) and value.shape == (m,):
            contents.patches[key.removeprefix(PATCH)] = np.flatnonzero(value)
        elif key.startswith("cell_") and value.shape[:1] == (m,):
            _put(contents.cell_fields, key.removeprefix("cell_").removeprefix("field_"), value)
        elif value.shape[:1] != (n,):
            misfits.append(key)
        elif key.startswith("group_") and value.dtype == bool and value.ndim == 1:
            contents.groups[key.removeprefix("group_")] = np.flatnonzero(value)
        else:
            # The file's own field called "x" keeps its name, and the input gives way.
            name = f"data_{key}" if f"field_{key}" in values else key.removeprefix("field_")
            _put(contents.point_fields, name, value)
    contents.leave_out(misfits, "a field must have a row for each node or cell")
    return contents


def as_array(value: Tensor | np.ndarray) -> np.ndarray:
    """A copy on the CPU. The floats that NumPy or the formats lack are widened."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if value.is_floating_point() and value.element_size() < 4:
        value = value.float()
    return torch.empty(value.shape, dtype=value.dtype).copy_(value.detach().to_dense()).numpy()


def _put_case_field(contents: Contents, name: str, value: object) -> None:
    array = as_array(value) if isinstance(value, Tensor) else np.asarray(value)
    if isinstance(value, str):
        contents.case_fields[name] = value
    elif array.dtype.kind in "biuf" and array.size:
        contents.case_fields[name] = array.astype(np.uint8) if array.dtype == bool else array
    else:
        contents.leave_out([name], "a case field must be real numbers, or one text")


def _put(fields: dict[str, np.ndarray], name: str, value: np.ndarray) -> None:
    """No mesh format has complex numbers or booleans."""
    if value.dtype.kind == "c":
        _put(fields, f"{name}_real", value.real.copy())
        _put(fields, f"{name}_imag", value.imag.copy())
    elif name in fields:
        raise ValueError(f"data has two fields that would both be called {name!r}. Rename one.")
    else:
        fields[name] = value.astype(np.uint8) if value.dtype == bool else value
