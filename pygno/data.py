"""The container for a mesh or point cloud with its quadrature weights."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from pygno.cells.elements import CELL_TYPES as CELL_TYPES
from pygno.cells.storage import Cells, list_cells
from pygno.cells.storage import split_cells as split_cells

__all__ = ["MeshData"]

_CONNECTIVITY = ("cell_index", "cell_size", "cell_type")
_PREFIXES = ("field_", "cell_", "group_")
_ATTRIBUTES = {"pos", "quad_weight", "origin", "x", "y", "face", "batch", "ptr", "time"}
# PyG counts the nodes by these, or takes them for a graph.
_ATTRIBUTES |= {"feat", "node_type", "n_id", "tf", "adj", "adj_t", "edge_type", "e_id"}


class MeshData(Data):
    """A mesh or point cloud with quadrature weights, as a PyG ``Data``.

    Make one with :func:`pygno.read`, :func:`pygno.from_cells` or :func:`pygno.from_points`.

    Attributes:
        pos: Coordinates, ``[n, d]``.
        quad_weight: Each node's share of the length, area or volume, ``[n]``.
        cell_index: The nodes of all cells, one cell after another. Empty for a cloud.
            A polyhedron lists its faces, each closed by its first node.
        cell_size: The number of entries that each cell has in ``cell_index``, ``[m]``.
        cell_type: VTK's number for the kind of each cell, ``[m]``.
        face: A surface or planar mesh as triangles, ``[3, f]``. Otherwise empty.
        origin: What was subtracted from the coordinates, ``[1, d]``, in float64.

    A point field is ``data[name]`` and a cell field is ``data["cell_" + name]``. A name that
    has a meaning here or in PyG (``x``, ``size``, anything with ``index`` or ``batch`` in it)
    is stored as ``field_<name>``, which batching leaves as it is. A named group is the mask of
    nodes ``data["group_" + name]``.
    """

    def cells(self) -> dict[str, Any]:
        """The cells of each kind, ``{"triangle": [m, 3], ...}``, as ``from_cells`` takes them.

        Polygons and the other kinds of no fixed size come as a list of tensors, and polyhedra
        as a list of lists of faces.
        """
        return list_cells(Cells(self.cell_index, self.cell_size, self.cell_type))

    def groups(self) -> dict[str, Tensor]:
        """The named groups, as masks of nodes, ``[n]``."""
        return {
            key.removeprefix("group_"): value
            for key, value in self.items()
            if key.startswith("group_")
        }

    def point_fields(self) -> dict[str, Tensor]:
        """The point fields, ``[n, ...]``, under their original names."""
        return {
            key.removeprefix("field_"): value
            for key, value in self.items()
            if isinstance(value, Tensor) and (key.startswith("field_") or not _is_taken(key))
            if value.shape[:1] == (self.num_nodes,)
        }

    def cell_fields(self) -> dict[str, Tensor]:
        """The cell fields, ``[m, ...]``, under their original names."""
        return {
            key.removeprefix("cell_").removeprefix("field_"): value
            for key, value in self.items()
            if key.startswith("cell_") and key not in _CONNECTIVITY
        }

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return 0 if _is_field(key) else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return 0 if _is_field(key) else super().__cat_dim__(key, value, *args, **kwargs)


def point_field_key(name: str) -> str:
    """The attribute that holds the point field of this name."""
    return f"field_{name}" if _is_taken(name) else name


def cell_field_key(name: str) -> str:
    """The attribute that holds the cell field of this name."""
    taken = f"cell_{name}" in _CONNECTIVITY or name.startswith("field_")
    taken = taken or hasattr(MeshData, f"cell_{name}")
    return f"cell_field_{name}" if taken else f"cell_{name}"


def _is_taken(name: str) -> bool:
    return (
        name in _ATTRIBUTES
        or name.startswith(("_", *_PREFIXES))
        or "index" in name
        or "batch" in name
        or any(hasattr(owner, name) for owner in (MeshData, Batch, GlobalStorage))
    )


def _is_field(key: str) -> bool:
    return key.startswith(_PREFIXES) and key != "cell_index"


torch.serialization.add_safe_globals([MeshData, DataEdgeAttr, DataTensorAttr, GlobalStorage])
