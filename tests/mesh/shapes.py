"""One domain, stored in several ways."""

import torch
from transforms.samples import block

import pygno
from pygno import transforms as T
from pygno.quadrature import cell_centers


def in_pieces(mesh, piece):
    """The mesh with nodes of its own for each piece of cells, and their old numbers as a field."""
    ((kind, index),) = mesh.cells().items()
    n = len(mesh.pos)
    copies, index = (piece[:, None] * n + index).unique(return_inverse=True)
    return pygno.from_cells(mesh.pos[copies % n], {kind: index}, point_fields={"old": copies % n})


def halves(mesh):
    return in_pieces(mesh, (cell_centers(mesh)[0][:, 0] > 0.5).long())


def turned(mesh, chosen):
    """The same lines, triangles or quads, with the chosen ones wound the other way."""
    ((kind, index),) = mesh.cells().items()
    index = index.where(~chosen[:, None], index.flip(1))
    return pygno.from_cells(mesh.pos, {kind: index}, point_fields=mesh.point_fields())


def skin(kind="hexahedron", cells=3):
    """The boundary of the unit box."""
    return T.ExtractBoundary()(block(kind, cells))


def with_holes(kind, *corners, cells=8):
    """The unit box without the cell at each of these lowest corners, counted in cells."""
    mesh = block(kind, cells)
    place = (cell_centers(mesh)[0] * cells).long()
    mesh.cell_kept = (place[:, None] != torch.tensor(corners)).any(2).all(1)
    del mesh.group_left
    return T.ExtractRegion("kept")(mesh)


def extruded(flat, axis=2, low=3.0, high=3.5):
    """Triangles or quads as one layer of wedges or hexahedra."""
    n, names = len(flat.pos), {"triangle": "wedge", "quad": "hexahedron"}
    planes = [torch.nn.functional.pad(flat.pos, (0, 1), value=z) for z in (low, high)]
    order = [0, 1]
    order.insert(axis, 2)
    cells = {names[kind]: torch.cat([i, i + n], 1) for kind, i in flat.cells().items()}
    return pygno.from_cells(
        torch.cat(planes)[:, order],
        cells,
        point_fields={name: torch.cat([v, v]) for name, v in flat.point_fields().items()},
        cell_fields=flat.cell_fields(),
        groups={name: mask.repeat(2) for name, mask in flat.groups().items()},
    )
