"""The container for a mesh or point cloud with its quadrature weights."""

import copy
import sys
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric import transforms
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from pygno.cells.storage import Cells, list_cells

__all__ = ["MeshData"]

# The attributes that hold coordinates. Whatever moves one of them must move all.
POINT_SETS = ("pos", "query_pos", "latent_pos")
# Before the name of a patch, the attribute that marks its faces among the cells.
PATCH = "cell_patch:"

_CONNECTIVITY = ("cell_index", "cell_size", "cell_type")
_PREFIXES = ("field_", "cell_", "group_", "case_")
_ATTRIBUTES = {"pos", "quad_weight", "origin", "x", "y", "face", "batch", "ptr", "time"}
# PyG counts the nodes by these, or takes them for a graph.
_ATTRIBUTES |= {"feat", "node_type", "n_id", "tf", "adj", "adj_t", "edge_type", "e_id"}
_LATENT = ("latent_pos", "latent_quad_weight", "latent_batch")
_TRANSFORM = transforms.BaseTransform.__call__.__code__
_SAMPLERS = {
    transforms.FixedPoints: "Subsample",
    transforms.SamplePoints: "Subsample",
    transforms.GridSampling: "Coarsen",
}
NO_WEIGHTS = (
    "data has no quad_weight, which PyG's transforms remove if they stretch a mesh. Apply "
    "pygno.transforms.ComputeWeights, or use pygno.transforms.NormalizeCoordinates in their place."
)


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
    has a meaning here or in PyG (``x``, ``size``, ``query_*``, anything with ``index`` or
    ``batch`` in it) is stored as ``field_<name>``, which batching leaves as it is. A named group
    is the mask of nodes ``data["group_" + name]``, and if it is a patch whose faces the file
    lists, ``data["cell_patch:" + name]`` marks them among the cells. A value of the whole case,
    such as VTK's field data, is ``data["case_" + name]``.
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
        """The point fields, ``[n, ...]``, under their original names.

        What lies on the queries or on the latent grid is not among them.
        """
        return {k.removeprefix("field_"): v for k, v in self.items() if self._is_point_field(k)}

    def cell_fields(self) -> dict[str, Tensor]:
        """The cell fields, ``[m, ...]``, under their original names."""
        return {
            key.removeprefix("cell_").removeprefix("field_"): value
            for key, value in self.items()
            if key.startswith("cell_") and key not in _CONNECTIVITY and not key.startswith(PATCH)
        }

    def case_fields(self) -> dict[str, Tensor | str]:
        """The values of the whole case, ``[1]``, ``[1, k]`` or text, under their original names."""
        return {
            key.removeprefix("case_").removeprefix("field_"): value
            for key, value in self.items()
            if is_case_field(self, key)
        }

    def subgraph(self, subset: Tensor) -> Self:
        """The nodes under a mask, or those listed in their new order, with the weights they had.

        This takes a region of a cloud, or whole pieces of a mesh with their cells. It refuses to
        cut through a cell, which would leave the weights along the cut too large.
        """
        if isinstance(self, Batch):
            raise TypeError("subgraph takes one sample, not a Batch. Take batch[i] first.")
        nodes = torch.arange(len(self.pos), device=self.pos.device)[subset]
        if nodes.dim() != 1 or len(nodes.unique()) < len(nodes):
            raise ValueError("subset must be a mask of the nodes, or list each at most once.")
        number = nodes.new_full([len(self.pos)], -1)
        number[nodes] = torch.arange(len(nodes), device=nodes.device)

        # PyG guesses what lies on the nodes from names and sizes, so it gets only the rest.
        known = self._cells_among(number)
        for key, value in self.items():
            if key == "origin" or lies_apart(self, key) or is_case_field(self, key):
                known[key] = value
            elif key == "pos" or key.startswith("group_") or self._is_point_field(key):
                known[key] = value[nodes]
        rest = copy.copy(self)
        for key in known.keys() - {"pos"}:
            del rest[key]
        return Data.subgraph(rest, nodes).update(known)

    def _cells_among(self, number: Tensor) -> dict[str, Tensor]:
        """``face`` and the attributes of the cells, for new node numbers that are -1 if dropped."""
        found, cut = {}, False
        if "face" in self:
            kept = number[self.face] >= 0
            cut = bool((kept != kept[:1]).any())
            found["face"] = number[self.face[:, kept.all(0)]]
        if "cell_index" in self:
            kept = number[self.cell_index] >= 0
            whole = kept[self.cell_size.cumsum(0) - self.cell_size]
            cut |= not torch.equal(kept, whole.repeat_interleave(self.cell_size))
            keys = [key for key, _ in self if key.startswith("cell_") and key != "cell_index"]
            found |= {key: self[key][whole] for key in keys}
            found["cell_index"] = number[self.cell_index[kept]]
        if cut:
            raise ValueError(
                "subset cuts through cells, so the weights along the cut would be wrong. Store it "
                "as data.group_part and use pygno.transforms.ExtractRegion('part'), or take "
                "random points with pygno.transforms.Subsample."
            )
        return found

    def _is_point_field(self, key: str) -> bool:
        value = self[key]
        is_free = key.startswith("field_") or not (_is_taken(key) or lies_apart(self, key))
        is_free |= key.startswith("case_") and not is_case_field(self, key)
        return is_free and isinstance(value, Tensor) and value.shape[:1] == (self.num_nodes,)

    def __copy__(self) -> Self:
        # Each of PyG's transforms begins with a copy. Later, stale weights cannot be told.
        caller = sys._getframe(1).f_back
        transform = caller and caller.f_code is _TRANSFORM and caller.f_locals["self"]
        if "quad_weight" in self and (ours := _SAMPLERS.get(type(transform))):
            raise ValueError(
                f"PyG's {type(transform).__name__} would leave the cells and quad_weight wrong. "
                f"Use pygno.transforms.{ours}."
            )
        out = super().__copy__()
        if _stretches(transform):
            del out["quad_weight"]
        return out

    def __getattr__(self, key: str) -> Any:
        if key == "quad_weight" and key not in self:
            raise AttributeError(NO_WEIGHTS)
        return super().__getattr__(key)

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if "edge_index" in key and "query_pos" in self and not _is_field(key) and value.numel():
            # The edges end in the smaller set of points that holds all their ends.
            sizes = sorted([self.num_nodes, len(self.query_pos)])
            ends = len(self.query_pos) if "query" in key else sizes[int(value[1].max() >= sizes[0])]
            if ends != self.num_nodes:
                return torch.tensor([[self.num_nodes], [ends]], device=value.device)
        return 0 if _is_field(key) else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return 0 if _is_field(key) else super().__cat_dim__(key, value, *args, **kwargs)


def lies_apart(data: Data, key: str) -> bool:
    """Whether an attribute belongs to the queries or to the latent grid."""
    return key in _LATENT or (key.startswith("query_") and "query_pos" in data)


def is_case_field(data: Data, key: str) -> bool:
    """Whether an attribute is a value of the whole case, and no point field of such a name."""
    if not key.startswith("case_"):
        return False
    shape = getattr(data[key], "shape", ())
    return shape[:1] == (1,) or shape[:1] != (data.num_nodes,)


def split_into(data: Data) -> int:
    """How many parts the mesh has, if ``pygno.distributed.partition`` gave this; else one."""
    is_part = "n_id" in data and "num_parts" in data
    return int(torch.as_tensor(data.num_parts).max()) if is_part else 1


def point_field_key(name: str) -> str:
    """The attribute that holds the point field of this name."""
    taken = _is_taken(name) or name in _LATENT or name.startswith("query_")
    return f"field_{name}" if taken else name


def cell_field_key(name: str) -> str:
    """The attribute that holds the cell field of this name."""
    taken = f"cell_{name}" in _CONNECTIVITY or name.startswith("field_")
    taken = taken or hasattr(MeshData, f"cell_{name}")
    return f"cell_field_{name}" if taken else f"cell_{name}"


def case_field_key(name: str) -> str:
    """The attribute that holds the case's value of this name."""
    taken = name.startswith("field_") or hasattr(MeshData, f"case_{name}")
    return f"case_field_{name}" if taken else f"case_{name}"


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


def _stretches(transform: Any) -> bool:
    if isinstance(transform, transforms.LinearTransformation):
        return not torch.linalg.svdvals(transform.matrix.double()).sub(1).abs().max() < 1e-5
    return isinstance(transform, transforms.NormalizeScale | transforms.RandomScale)
