"""More points on the same domain."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.lattices import CORNERS
from pygno.cells.storage import Cells, blocks
from pygno.checks import check_count
from pygno.mesh.attributes import is_label, pos_of
from pygno.mesh.cells import cells_of, domain_of, replace_mesh
from pygno.mesh.sides import boundary_cells
from pygno.mesh.subdivision import is_concave
from pygno.quadrature.cells.linear import linear_cells, surface_triangles
from pygno.quadrature.cells.weights import cell_weights
from pygno.quadrature.inputs import as_cells
from pygno.transforms.mesh import Region, cells_in
from pygno.transforms.splitting import CellBlock, Splitting, joined
from pygno.transforms.transform import Transform


class Refine(Transform):
    """Halve the edges of the cells, and interpolate the fields linearly.

    The old nodes keep their numbers. Children take their parent's cell fields, and a new node the
    least of the integers around it. Cells other than linear ones are first cut into those.

    Args:
        levels: How often to halve.
        region: Where to halve, if not everywhere: a box ``(low, high)``, which takes the cells
            whose centres it holds; the name of a group or mask of nodes, which takes the cells
            that touch it; or the name of a boolean cell field. The cells next to the region are
            cut into triangles, tetrahedra and pyramids, so that no node hangs.
    """

    def __init__(self, levels: int = 1, *, region: Region | None = None) -> None:
        self.levels, self.region = check_count(levels, "levels"), region

    def forward(self, data: Data) -> Data:
        cells, pos = cells_of(data), pos_of(data).double()
        chosen = torch.ones_like(cells.size, dtype=torch.bool)
        if self.region is not None:
            chosen = cells_in(data, self.region, torch.any)
        before = cell_weights(pos.detach(), domain_of(data)).sum().item()
        mesh, steps = joined(_convex(_linear(cells, pos), pos)), []
        for _ in range(self.levels if chosen.any() else 0):
            halved = [b.select(chosen[b.parent]) for b in mesh if b.kind != "vertex"]
            splitting = Splitting(len(pos), mesh, halved)
            steps.append((mesh, splitting))
            mesh, pos = splitting.blocks, splitting.interpolate(pos)

        def carry(value: Tensor) -> Tensor:
            for coarse, splitting in steps:
                value = _carry(value, coarse, splitting)
            return value

        parent = torch.cat([block.parent for block in mesh])
        replace_mesh(data, pos, as_cells(block[:2] for block in mesh), parent, carry)
        if abs(change := data.quad_weight.double().sum().item() / before - 1) > 1e-3:
            warnings.warn(
                f"Refine changed the measure by {change:+.2%}, because its cells have straight "
                "edges and these were curved or folded. Mesh the geometry again to follow it.",
                stacklevel=2,
            )
        return data


def _carry(value: Tensor, mesh: list[CellBlock], splitting: Splitting) -> Tensor:
    fine = splitting.interpolate(value, torch.amin if is_label(value) else torch.mean)
    if value.dtype != torch.bool or value.dim() != 1 or value.all():
        return fine
    # An edge may join two nodes of a wall and yet run through the inside. So a mask that is
    # made of sides spreads only along them.
    on_sides = torch.zeros_like(fine)
    for kind, index in boundary_cells({block.kind: block.nodes for block in mesh}, value).items():
        for piece in splitting.split(CellBlock(kind, index, index[:, 0])):
            on_sides[piece.nodes] = True
    return on_sides if torch.equal(on_sides[: len(value)], value) else fine


def _convex(mesh: Iterator[CellBlock], pos: Tensor) -> Iterator[CellBlock]:
    """The same cells, with two triangles for each concave quad of a surface."""
    listed = list(mesh)
    is_solid = any(ELEMENTS[block.kind].dim == 3 for block in listed)
    for block in listed:
        if block.kind == "quad" and not is_solid:
            concave = is_concave(pos, block.nodes)
            triangles = surface_triangles({"quad": block.nodes[concave]}, pos)
            yield CellBlock("triangle", triangles, block.parent[concave].repeat_interleave(2))
            block = block.select(~concave)
        yield block


def _linear(cells: Cells, pos: Tensor) -> Iterator[CellBlock]:
    """``linear_cells``, with the cell that each piece comes from."""
    found = list(blocks(cells))
    first = [
        linear_cells({name: index[:1]}) for name, _, index in found if ELEMENTS[name].order > 1
    ]
    # If one kind of curved cell keeps only its corners, all must, or neighbours would not match.
    corners_only = any(len(pieces) == 1 for cut in first for pieces in cut.values())
    for name, rows, index in found:
        element = ELEMENTS[name]
        if element.order > 1 and corners_only:
            yield CellBlock(element.shape, index[:, : len(CORNERS[element.shape])], rows)
        elif element.shape == "polyhedron":
            # With its own copy of each node, a cell can be told from any of its tetrahedra.
            copies, own = (index + len(pos) * rows[:, None]).unique(return_inverse=True)
            tetra = copies[linear_cells({name: own}, pos[copies % len(pos)])["tetra"]]
            yield CellBlock("tetra", tetra % len(pos), tetra[:, 0] // len(pos))
        else:
            for kind, pieces in linear_cells({name: index}, pos).items():
                yield CellBlock(kind, pieces, rows.repeat_interleave(len(pieces) // len(rows)))
