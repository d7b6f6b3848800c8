"""The boundary of a mesh: its walls, and those of them that have a name."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.storage import Cells
from pygno.mesh.attributes import node_mask, patch_masks, pos_of
from pygno.mesh.cells import (
    cell_dims,
    cells_of,
    components,
    concatenate,
    first_copy,
    in_domain,
    per_cell,
    renumbered,
    select_cells,
    used_nodes,
)
from pygno.mesh.covering import Covering, covering
from pygno.mesh.orientation import outward
from pygno.mesh.seams import matching_nodes, touching_sides
from pygno.mesh.sides import exposed_sides, owners, simplices_of


class Sides(NamedTuple):
    """Sides of the cells of a domain.

    Attributes:
        cells: The sides, on the mesh's nodes.
        listed: The number of the mesh's own cell that each is, or -1 if it lists none, ``[s]``.
    """

    cells: Cells
    listed: Tensor

    def select(self, mask: Tensor) -> "Sides":
        return Sides(select_cells(self.cells, mask), self.listed[mask])

    def values(self, field: Tensor, owner: Tensor) -> Tensor:
        """A cell field on the sides: their own values, or without any, those of their cells."""
        own = field[self.listed.where(self.listed >= 0, owner)]
        return own.where(~own.isnan(), field[owner])


class Boundary:
    """The boundary of one mesh. Each part of it is found when it is first asked for.

    A side that belongs to one cell only is a wall, unless it is a seam: such sides of other
    cells cover it, and none of them is in a patch, or the lip of a slit or cusp.
    """

    def __init__(self, data: Data) -> None:
        self.data, self.cells, self.pos = data, cells_of(data), pos_of(data).detach().double()

    @cached_property
    def walls(self) -> Sides:
        """All sides of the boundary. A closed surface has none."""
        outer = self._with_rows(select_cells(self._exposed, ~self.is_seam))
        baffles = self._baffles()
        listed = torch.cat([outer.listed, baffles.listed])
        return Sides(concatenate(outer.cells, baffles.cells), listed)

    @cached_property
    def is_seam(self) -> Tensor:
        """Which of the sides that belong to one cell are seams."""
        first, cover = self._touching[0], self._covering
        is_unmatched = first < 0
        is_seam = self._is_inside.clone()
        if not is_seam.any():
            return is_seam
        is_named = torch.zeros_like(is_seam)
        for faces in patch_masks(self.data).values():
            is_named |= _find(self._exposed, select_cells(self.cells, faces)) >= 0
        for nodes in self._node_patches.values():
            is_named |= per_cell(self._exposed, nodes, torch.all)
        pairs = is_unmatched.nonzero().squeeze(1)[cover.pairs]
        is_seam[pairs[:, is_named[pairs].any(0)]] = False
        return is_seam & (is_unmatched | ~torch.isin(first, first[is_named]))

    @cached_property
    def weld(self) -> Tensor:
        """For each node, the lowest of its copies across the seams, ``[n]``."""
        (first, place), cover = self._touching, self._covering
        if not self.is_seam.any():
            return torch.arange(len(place), device=place.device)
        is_matched = self.is_seam & (first >= 0)
        matched = matching_nodes(select_cells(self._exposed, is_matched), first[is_matched], place)
        is_joined = self.is_seam[first < 0][cover.pairs].any(0)[cover.pair_of_copy]
        return components(len(place), *torch.cat([matched, cover.copies[:, is_joined]], 1))

    @cached_property
    def patches(self) -> dict[str, Sides]:
        """The groups that are made of sides."""
        found = {name: self._listed(faces) for name, faces in patch_masks(self.data).items()}
        found |= {name: self.within(nodes) for name, nodes in self._node_patches.items()}
        return {name: sides for name, sides in found.items() if len(sides.listed)}

    def named(self, name: str | None) -> Sides:
        """The sides in a patch, group or mask of nodes; or all walls. There is at least one."""
        if name is None:
            sides = self.walls
        elif name in (masks := patch_masks(self.data)):
            sides = self._listed(masks[name])
        else:
            sides = self.within(node_mask(self.data, name))
        if not len(sides.listed) and name is None:
            raise ValueError("data is a closed curve or surface, so it has no boundary.")
        if not len(sides.listed):
            raise ValueError(f"group {name!r} holds all the nodes of no side of the boundary.")
        return sides

    def within(self, nodes: Tensor) -> Sides:
        """The walls, and the inner sides that the mesh lists, with all their nodes in a mask."""
        is_near = per_cell(self.cells, nodes, torch.any)
        if not (is_near & in_domain(self.cells)).any():
            return self._listed(torch.zeros_like(is_near))
        sides = self._with_rows(exposed_sides(select_cells(self.cells, is_near), nodes))
        return sides.select(_find(sides.cells, select_cells(self._exposed, self.is_seam)) < 0)

    def owners(self, sides: Sides) -> Tensor:
        """The cell of the domain behind each side, ``[s]``."""
        return owners(sides.cells, self.cells, self.pos)

    def outward(self, sides: Sides, owner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The simplices of a solid's sides, the side of each, and the sign that turns it out."""
        simplices, side = simplices_of(sides.cells, self.pos)
        # Where a side is partly covered, walls meet that do not continue each other.
        is_covered = self.is_seam & (self._touching[0] < 0)
        seams = select_cells(self._exposed, is_covered)
        apart = used_nodes(seams, len(self.pos))
        return simplices, side, outward(simplices, owner[side], self.cells, self.pos, apart)

    @cached_property
    def _exposed(self) -> Cells:
        return exposed_sides(self.cells)

    @cached_property
    def _touching(self) -> tuple[Tensor, Tensor]:
        return touching_sides(self._exposed, self.cells, self.pos)

    @cached_property
    def _covering(self) -> Covering:
        """Of the sides that match none. The others are found far faster by their nodes."""
        return covering(select_cells(self._exposed, self._touching[0] < 0), self.cells, self.pos)

    @cached_property
    def _is_inside(self) -> Tensor:
        """Which exposed sides are seams if no patch says otherwise."""
        is_matched = self._touching[0] >= 0
        return is_matched.masked_scatter(~is_matched, self._covering.is_covered)

    @cached_property
    def _node_patches(self) -> dict[str, Tensor]:
        """The groups that are known only by their nodes, and are no regions of the domain."""
        groups = {key[6:]: nodes for key, nodes in self.data if key.startswith("group_")}
        listed = patch_masks(self.data)
        return {k: nodes for k, nodes in groups.items() if not (k in listed or self._fills(nodes))}

    def _fills(self, nodes: Tensor) -> bool:
        """Whether a group is a region. A patch too may hold a whole cell, in a corner."""
        whole = select_cells(
            self.cells, in_domain(self.cells) & per_cell(self.cells, nodes, torch.all)
        )
        if not len(whole.size):
            return False
        if torch.equal(used_nodes(whole, len(nodes)), nodes):
            return True
        place, outer = self._touching[1], select_cells(self._exposed, ~self._is_inside)
        outside = used_nodes(renumbered(outer, place), len(nodes))
        return not outside[place[whole.nodes]].all()

    def _with_rows(self, sides: Cells) -> Sides:
        dim = cell_dims(self.cells)
        is_face = dim == dim.max() - 1
        rows = torch.cat([is_face.nonzero().squeeze(1), dim.new_tensor([-1])])
        return Sides(sides, rows[_find(sides, select_cells(self.cells, is_face))])

    def _listed(self, mask: Tensor) -> Sides:
        """The cells under a mask as sides, once for each cell of the domain that they bound."""
        sides = Sides(select_cells(self.cells, mask), mask.nonzero().squeeze(1))
        if not mask.any():
            return sides
        first, owner = first_copy(sides.cells), self.owners(sides)
        is_first = first == torch.arange(len(first), device=first.device)
        return sides.select((owner >= 0) & (is_first | (owner != owner[first])))

    def _baffles(self) -> Sides:
        """Walls of no thickness on shared nodes, which patches list once from either side."""
        in_patch = torch.zeros_like(self.cells.size, dtype=torch.bool)
        for faces in patch_masks(self.data).values():
            in_patch |= faces
        sides = self._listed(in_patch)
        first = first_copy(sides.cells)
        return sides.select(first.bincount()[first] > 1)


def _find(cells: Cells, among: Cells) -> Tensor:
    """For each cell, the first of ``among`` that has its nodes, or -1."""
    count = len(among.size)
    if not count:
        return torch.full_like(cells.size, -1)
    first = first_copy(concatenate(among, cells))[count:]
    return first.where(first < count, -1)
