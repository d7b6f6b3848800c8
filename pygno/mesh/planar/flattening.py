"""Planar cases that were stored as one layer of solid cells."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import CELL_TYPES, ELEMENTS
from pygno.cells.lattices import SIDES
from pygno.cells.storage import Cells, blocks
from pygno.data import PATCH, MeshData, point_field_key
from pygno.mesh.attributes import BOUNDARY, drop, is_label, node_values, patch_masks, pos_of
from pygno.mesh.cells import (
    cell_dims,
    cells_of,
    concatenate,
    dim_of,
    per_cell,
    renumbered,
    replace_mesh,
    select_cells,
    used_nodes,
)
from pygno.mesh.sides import all_sides, mirrored, side_normals
from pygno.quadrature.cells.polyhedra import polyhedron_faces

# What counts as equal: coordinates to this fraction of the layer's thickness or of its width, and
# a field's two planes to this fraction of its range. Text files often keep only six digits.
_TOLERANCE = 1e-5


class NotPlanar(ValueError):
    """A mesh that is not one layer of cells, or whose fields vary through the layer."""


class Flattened(NamedTuple):
    """A planar mesh, and where the parts of the layer went.

    Attributes:
        mesh: The mesh in two dimensions.
        node: For each node of the layer, its number in ``mesh``, or -1 if no cell uses it.
        cell: For each cell of the layer, its number in ``mesh``, or -1 if it lay in a plane.
        axis: The one that was dropped.
    """

    mesh: MeshData
    node: Tensor
    cell: Tensor
    axis: int


def flatten(data: Data, fields: Sequence[str] | None = None) -> Flattened:
    """The planar mesh of a case that is stored one cell thick, along z or else along y or x.

    Hexahedra, wedges and other prisms become faces, and the faces of patches become lines. The
    patches on the two planes go. ``pos`` keeps the two other axes in their order, and vectors
    keep their three components.

    Args:
        data: One mesh.
        fields: The point fields that must be equal on the two planes; by default, all. Any other
            takes the values of the lower plane.

    Raises:
        NotPlanar: If the mesh is not one layer of straight prisms, or one of ``fields`` differs
            between the planes.
    """
    return flatten_along(data, (2, 1, 0), fields)


def flatten_along(data: Data, axes: Sequence[int], fields: Sequence[str] | None) -> Flattened:
    """:func:`flatten` along the first of ``axes`` in which the mesh is one layer."""
    if dim_of(data) != 3 or pos_of(data).size(1) != 3:
        raise NotPlanar("the mesh is not one layer of solid cells: it has none.")
    cells, pos = cells_of(data), data.pos.detach().double()
    solids = select_cells(cells, cell_dims(cells) == 3)
    for axis in axes:
        if (below := _nodes_below(solids, pos, axis)) is not None:
            break
    else:
        raise NotPlanar(
            "the mesh is not one layer of straight, linear prisms between two planes normal to "
            "x, y or z."
        )
    _check_fields(data, below, fields)
    kept = (below == torch.arange(len(pos), device=pos.device)).nonzero().squeeze(1)
    node = torch.full_like(below, -1).index_copy(0, kept, torch.arange(len(kept)).to(kept))
    node = node[below].where(below >= 0, -1)
    plane = [other for other in range(3) if other != axis]
    flat, parent = _footprints(cells, pos, below, plane)

    mesh = MeshData.from_dict(data.to_dict())
    _flatten_groups(mesh, below, parent)
    drop(mesh, "normal")
    replace_mesh(mesh, data.pos[kept][:, plane], renumbered(flat, node), parent, lambda v: v[kept])
    if "origin" in mesh:
        mesh.origin = mesh.origin[:, plane]
    cell = torch.full_like(cells.size, -1).index_copy(0, parent, torch.arange(len(parent)).to(kept))
    return Flattened(mesh, node, cell, axis)


def _nodes_below(solids: Cells, pos: Tensor, axis: int) -> Tensor | None:
    """For each node, that of the lower plane at its place, or -1; ``None`` if it is no layer."""
    used = used_nodes(solids, len(pos))
    height, across = pos[:, axis], pos.index_fill(1, solids.nodes.new_tensor([axis]), 0)
    low, high = height[used].aminmax()
    rounding = torch.finfo(torch.float32).eps * pos[used].abs().amax(0)
    slack = min(_TOLERANCE * (high - low) + rounding[axis], (high - low) / 100)
    is_low, is_high = used & (height <= low + slack), used & (height >= high - slack)
    if not torch.equal(is_low ^ is_high, used):
        return None
    if any(ELEMENTS[name].order > 1 for name, _, _ in blocks(solids)):
        return None
    below = torch.arange(len(pos), device=pos.device).where(is_low, -1)
    width = (across[used].amax(0) - across[used].amin(0)).max()
    for name, _, index in blocks(solids):
        for _, loops in all_sides(ELEMENTS[name], index):
            following = loops.roll(-1, 1)
            rises = is_low[loops] & is_high[following]
            foot, head = loops[rises], following[rises]
            if ((across[foot] - across[head]).abs() > _TOLERANCE * width + rounding).any():
                return None
            known = below[head]
            below[head] = foot
            if (below[head] != foot).any() or ((known >= 0) & (known != foot)).any():
                return None
    return below if (below[used] >= 0).all() else None


def _check_fields(data: Data, below: Tensor, fields: Sequence[str] | None) -> None:
    values, used = node_values(data), below >= 0
    keys = [key for key in values if not key.startswith("group_") and key not in BOUNDARY]
    if fields is not None:
        names = [fields] if isinstance(fields, str) else fields
        keys = [key for key in keys if key in {*names, *map(point_field_key, names)}]
    for key in keys:
        own, lower = values[key][used].detach(), values[key][below[used]].detach()
        if is_label(own):
            same = own == lower
        else:
            finite = (own.abs() if own.is_complex() else own)[own.isfinite()]
            spread = float(finite.max() - finite.min()) if len(finite) else 0
            rounding = 2 * torch.finfo(torch.float32).eps
            same = own.isclose(lower, rounding, _TOLERANCE * spread, equal_nan=True)
        if not same.all():
            name = key.removeprefix("field_")
            raise NotPlanar(f"the field {name!r} differs between the two planes of the mesh.")


def _flatten_groups(mesh: Data, below: Tensor, parent: Tensor) -> None:
    """Drops the patches on the planes, and gives each other group the nodes below its own."""
    used = below >= 0
    is_low = below == torch.arange(len(below), device=below.device)
    for name, faces in patch_masks(mesh).items():
        if faces.any() and not faces[parent].any():
            drop(mesh, PATCH + name, f"group_{name}")
    for key in [key for key, _ in mesh if key.startswith("group_")]:
        nodes = mesh[key] & used
        if torch.equal(nodes, is_low) or torch.equal(nodes, used & ~is_low):
            drop(mesh, key)
        else:
            mesh[key] = nodes.index_fill(0, below[nodes], True)


def _footprints(cells: Cells, pos: Tensor, below: Tensor, plane: list[int]) -> tuple[Cells, Tensor]:
    """What the cells that span the layer leave on the lower plane, and which cells they are."""
    is_low = below == torch.arange(len(below), device=below.device)
    spans = per_cell(cells, below >= 0, torch.all) & (cell_dims(cells) > 1)
    spans &= per_cell(cells, is_low, torch.any) & ~per_cell(cells, is_low, torch.all)
    upright = select_cells(cells, spans)
    parts = [
        (rows[chosen], _as_cells(loops))
        for name, rows, index in blocks(upright)
        for chosen, loops in _lower_sides(name, index, is_low)
    ]
    rows, found = torch.cat([part[0] for part in parts]), concatenate(*(part[1] for part in parts))
    if not torch.equal(rows.sort().values, torch.arange(len(upright.size)).to(rows)):
        raise NotPlanar("some cells of the layer are no prisms with one face on each plane.")
    order = rows.argsort()
    entries = rows.repeat_interleave(found.size).argsort(stable=True)
    flat = Cells(found.nodes[entries], found.size[order], found.kind[order])

    # Faces run anticlockwise, and a line faces the way that its face did.
    is_line, flip = flat.size == 2, torch.zeros_like(rows, dtype=torch.bool)
    flip[~is_line] = _turn(select_cells(flat, ~is_line), pos[:, plane]) < 0
    if is_line.any():
        before = side_normals(select_cells(upright, is_line), pos)[:, plane]
        flip[is_line] = (before * side_normals(select_cells(flat, is_line), pos[:, plane])).sum(
            1
        ) < 0
    return mirrored(flat, flip), spans.nonzero().squeeze(1)


def _lower_sides(name: str, index: Tensor, is_low: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows of some cells of a block, and the nodes ``[m, k]`` of their sides on the plane."""
    element, m = ELEMENTS[name], len(index)
    rows = torch.arange(m, device=index.device)
    sides = (
        polyhedron_faces(index)
        if element.shape == "polyhedron"
        else [(s, rows.repeat_interleave(len(s) // m)) for _, s in all_sides(element, index)]
    )
    for loops, cell in sides:
        chosen = is_low[loops].all(1)
        loops, cell = loops[chosen], cell[chosen]
        is_new = loops != loops.roll(1, 1)  # A wedge may come as a hexahedron that repeats nodes.
        for count in is_new.sum(1).unique().tolist():
            if count >= element.dim:
                same = is_new.sum(1) == count
                yield cell[same], loops[is_new & same[:, None]].view(-1, count)


def _as_cells(loops: Tensor) -> Cells:
    m, k = loops.shape
    kind = CELL_TYPES[SIDES.get(k, "polygon")]
    return Cells(loops.flatten(), loops.new_full([m], k), loops.new_full([m], kind))


def _turn(faces: Cells, pos: Tensor) -> Tensor:
    """Twice the signed area of each face, by the shoelace formula."""
    turn = pos.new_empty(len(faces.size))
    for _, rows, index in blocks(faces):
        x, y = (pos[index] - pos[index[:, :1]]).unbind(2)
        turn[rows] = (x * y.roll(-1, 1) - y * x.roll(-1, 1)).sum(1)
    return turn
