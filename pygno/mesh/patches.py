"""The named parts of a boundary, each as a mesh of its own."""

import copy

import torch
from torch_geometric.data import Data

from pygno.data import PATCH, MeshData
from pygno.mesh.attributes import cell_values, drop, patch_masks
from pygno.mesh.boundary import Boundary, Sides
from pygno.mesh.cells import dim_of, first_nodes, keep_cells, pieces_of, renumbered
from pygno.mesh.sides import mirrored

# Unnamed parts are ordered along this direction, on which a row or grid of holes has no ties.
_READING_ORDER = (1.0, 0.618, 0.271)


def patch_names(data: Data) -> list[str]:
    """The names of the patches: the groups that are made of sides of the domain.

    Where the mesh names none, they are the connected parts of the boundary: ``boundary_0``, the
    outer one, then ``boundary_1`` and so on, from the lower left to the upper right. A cloud and
    a closed surface have none.

    Args:
        data: One mesh.
    """
    if not dim_of(data):
        return []
    return list(all_patches(Boundary(data)))


def patch(data: Data, name: str) -> MeshData:
    """A patch as a mesh of one dimension less, weighted by its own length or area.

    It keeps the point fields, groups and case fields. A face has its own values of the cell
    fields where the mesh lists it as a cell, and where not, or where they are NaN, those of the
    cell behind it. The faces look into the domain, as a body's surface looks into the flow.

    Args:
        data: One mesh.
        name: One of :func:`patch_names`.

    Example:
        >>> outlet = patch(mesh, "outlet")
        >>> flux = outlet.quad_weight @ outlet.velocity[:, 0]
    """
    if not dim_of(data):
        raise ValueError(f"data is a cloud, so it has no patch {name!r}. Give it its cells.")
    boundary = Boundary(data)
    mesh = MeshData.from_dict(data.to_dict())
    return keep_sides(mesh, boundary, patch_sides(boundary, name), inward=True)


def patch_sides(boundary: Boundary, name: str) -> Sides:
    """The sides of one of :func:`patch_names`."""
    if name in patch_masks(boundary.data):
        return boundary.named(name)
    patches = all_patches(boundary)
    if name not in patches:
        raise ValueError(f"data has no patch {name!r}. Its patches are {list(patches)}.")
    return patches[name]


def all_patches(boundary: Boundary) -> dict[str, Sides]:
    """The sides of each of :func:`patch_names`."""
    return boundary.patches or _connected_parts(boundary)


def keep_sides(data: Data, boundary: Boundary, sides: Sides, inward: bool = False) -> Data:
    """A copy of ``data`` with some of its sides for cells. A solid's face out, or ``inward``."""
    cells, owner = sides.cells, boundary.owners(sides)
    if dim_of(data) == data.pos.size(1) > 1:
        _, side, sign = boundary.outward(sides, owner)
        faces_in = torch.zeros_like(owner).index_add(0, side, sign) < 0
        cells = mirrored(cells, faces_in != inward)
    data = copy.copy(data)
    drop(data, *(PATCH + name for name in patch_masks(data)))
    fields = {key: sides.values(value, owner) for key, value in cell_values(data).items()}
    return keep_cells(data, cells, owner).update(fields)


def _connected_parts(boundary: Boundary) -> dict[str, Sides]:
    walls, pos = boundary.walls, boundary.pos
    joined = renumbered(walls.cells, boundary.weld)
    labels, part = pieces_of(joined, len(pos))[first_nodes(joined)].unique(return_inverse=True)
    rows = part.repeat_interleave(joined.size)[:, None].expand(-1, pos.size(1))
    low = pos.new_full([len(labels), pos.size(1)], torch.inf)
    low = low.scatter_reduce(0, rows, pos[joined.nodes], "amin")[:, :3]
    order = (low @ low.new_tensor(_READING_ORDER[: low.size(1)])).argsort(stable=True)
    return {f"boundary_{i}": walls.select(part == label) for i, label in enumerate(order)}
