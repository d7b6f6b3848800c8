"""The blocks of a file as one mesh, with the patches joined to the volume that they bound."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from pygno.cells.storage import Cells
from pygno.io.connectivity import dims, select
from pygno.io.contents import Contents, common_case_fields, join
from pygno.mesh.cells import concatenate, renumbered
from pygno.mesh.seams import coincident, tolerance
from pygno.mesh.sides import owners
from pygno.quadrature.inputs import check_nodes


class GroupedBlock(NamedTuple):
    """A data set, and the names of the groups that it is in."""

    names: tuple[str, ...]
    contents: Contents


def join_blocks(blocks: Sequence[GroupedBlock]) -> Contents:
    """The blocks one after another, and then the faces of the patches.

    A patch is a block of one dimension less than the highest, whose nodes all lie on nodes of the
    others. It adds no nodes.
    """
    for names, block in blocks:
        check_nodes(block.cells, len(block.points))
        block.masks_to_groups()
        for name in names:
            block.add_to_group(name, np.arange(len(block.points)))
    pieces = [block.contents for block in blocks]
    top = max((dims(piece.cells).max(initial=0) for piece in pieces), default=0)
    volumes = [piece for piece in pieces if (dims(piece.cells) == top).any()]
    is_patch = [set(np.unique(dims(piece.cells))) == {top - 1} for piece in pieces]
    if any(is_patch):
        tree = KDTree(np.concatenate([piece.xyz() for piece in volumes]), balanced_tree=False)
        is_patch = [fits and _lies_on(p, tree) for p, fits in zip(pieces, is_patch, strict=True)]
    whole = join([piece for piece, fits in zip(pieces, is_patch, strict=True) if not fits])
    if any(is_patch):
        _add_patches(whole, [block for block, fits in zip(blocks, is_patch, strict=True) if fits])
    return whole


def join_named(parts: Sequence[tuple[str, Contents]]) -> Contents:
    """:func:`join_blocks` for a flat list. Each of several parts with a name becomes a group."""
    if len(parts) == 1:
        return parts[0][1]
    return join_blocks([GroupedBlock((name,) if name else (), part) for name, part in parts])


def _lies_on(piece: Contents, tree: KDTree) -> bool:
    pos, (nodes, size, _) = torch.from_numpy(piece.xyz()), piece.cells
    # A patch may be stored in single precision, and its volume in double.
    rounding = np.finfo(np.float32).eps * np.linalg.norm(piece.xyz(), axis=1)
    allowed = tolerance(pos, nodes, size).numpy() + rounding
    return bool((tree.query(piece.xyz())[0] <= allowed)[nodes].all())


def _add_patches(whole: Contents, patches: Sequence[GroupedBlock]) -> None:
    pieces = [patch.contents for patch in patches]
    copies = join([Contents(piece.xyz(), piece.cells) for piece in pieces])
    faces, owner = _on_volume(copies, whole)
    n, m = len(whole.points), len(whole.cells.size)
    face_rows = np.split(np.arange(len(owner)), np.cumsum([len(p.cells.size) for p in pieces]))
    entries = np.split(faces.nodes.numpy(), np.cumsum([len(p.cells.nodes) for p in pieces]))

    on_nodes = set(whole.point_fields)
    for name, value in whole.cell_fields.items():  # Labels have no NaN, so a face takes its cell's.
        rest = _blank(value, len(owner)) if value.dtype.kind == "f" else value[owner]
        whole.cell_fields[name] = np.concatenate([value, rest])
    for (names, piece), rows, nodes in zip(patches, face_rows, entries, strict=False):
        own = piece.cells.nodes.numpy()
        whole.notes += piece.notes
        for name in names:
            whole.add_to_patch(name, m + rows)
        for name, members in piece.groups.items():
            whole.add_to_group(name, nodes[np.isin(own, members)])
        for name, value in piece.cell_fields.items():
            _put(whole, whole.cell_fields, name, m + len(owner), m + rows, value)
        for name in piece.point_fields:
            if name not in on_nodes:
                _put(whole, whole.point_fields, name, n, nodes, piece.point_fields[name][own])
    whole.cells = concatenate(whole.cells, faces)
    whole.case_fields = common_case_fields([whole, *pieces], whole)


def _on_volume(copies: Contents, whole: Contents) -> tuple[Cells, np.ndarray]:
    """Faces with nodes of their own, on the nodes of the cell behind each; and those cells."""
    points, cells = whole.xyz().astype(np.float64), whole.cells
    pos, top = torch.from_numpy(points), dims(cells).max()
    pos = pos if pos[:, top:].any() else pos[:, :top]
    used = np.flatnonzero(np.bincount(select(cells, dims(cells) == top).nodes.numpy()))
    nearest = used[KDTree(points[used], balanced_tree=False).query(copies.xyz())[1]]
    faces = renumbered(copies.cells, torch.from_numpy(nearest))

    # Along a seam or a baffle the volume has several nodes at one place.
    reach = float(tolerance(pos, faces.nodes, faces.size).max())
    near = used[KDTree(points[nearest]).query(points[used], distance_upper_bound=reach)[0] < np.inf]
    nodes = torch.cat([faces.nodes, torch.from_numpy(near)])
    place = coincident(pos, nodes, torch.cat([faces.size, faces.size.new_ones(len(near))]))
    owner = owners(renumbered(faces, place), renumbered(cells, place), pos).numpy()
    behind = select(cells, owner)
    known, wanted = (
        (torch.repeat_interleave(part.size) * len(pos) + place[part.nodes]).numpy()
        for part in (behind, faces)
    )
    order = known.argsort()
    entry = order[known.searchsorted(wanted, sorter=order).clip(max=len(known) - 1)]
    found = np.where(known[entry] == wanted, behind.nodes.numpy()[entry], faces.nodes.numpy())
    return faces._replace(nodes=torch.from_numpy(found)), owner


def _blank(like: np.ndarray, rows: int) -> np.ndarray:
    return np.full((rows, *like.shape[1:]), np.nan, np.result_type(like.dtype, np.float32))


def _put(
    whole: Contents,
    fields: dict[str, np.ndarray],
    name: str,
    count: int,
    rows: np.ndarray,
    value: np.ndarray,
) -> None:
    """Gives some rows of a field a patch's values. A new field is NaN in the others."""
    if value.dtype.kind not in "biuf":
        whole.leave_out([name], "a field must hold numbers")
    elif name in fields and fields[name].shape[1:] != value.shape[1:]:
        whole.leave_out([name], "on a patch, where it has another shape than in the volume")
    else:
        field = fields[name] if name in fields else _blank(value, count)
        fields[name] = field.astype(np.result_type(field, value), copy=False)
        fields[name][rows] = value
