"""Samples for the transforms: every kind of cell, with fields and groups."""

import math

import torch
from refinement.meshes import DIMS, box

import pygno


def block(kind, cells=3, **options):
    """The unit box with the fields u = 1 + x and ``cell_number``, and its side x = 0 as a group."""
    mesh = box(kind, cells, dtype=torch.float64, **options)
    mesh.u = 1 + mesh.pos[:, 0]
    mesh.cell_number = torch.arange(len(mesh.cell_size))
    mesh.group_left = mesh.pos[:, 0] == 0
    return mesh


def shuffled(mesh):
    """The same simplices, half of them turned over."""
    ((kind, index),) = mesh.cells().items()
    swapped = index[:, [1, 0, *range(2, index.size(1))]]
    return pygno.from_cells(mesh.pos, {kind: index.where(torch.rand(len(index), 1) < 0.5, swapped)})


def polygon(sides):
    """The outline of a regular polygon in the unit circle, anticlockwise."""
    angle = torch.arange(sides, dtype=torch.float64) * 2 * math.pi / sides
    ends = torch.stack([torch.arange(sides), torch.arange(sides).roll(-1)], dim=1)
    return pygno.from_cells(torch.stack([angle.cos(), angle.sin()], dim=1), {"line": ends})


def unusual():
    """The unit square or cube in cells that are not the linear ones, by name."""
    square = torch.tensor([[0, 0], [1, 0], [1, 1], [0, 1]], dtype=torch.float64)
    middles = torch.cat([square, (square + square.roll(-1, 0)) / 2, square.mean(0, keepdim=True)])
    notch = torch.cat([square, square.new_tensor([[0.3, 0.3]])])
    cube = torch.cat([torch.column_stack([square, square.new_full([4], z)]) for z in (0, 1)])
    faces = [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    return {
        "triangle6": (middles, {"triangle6": [[0, 1, 2, 4, 5, 8], [0, 3, 2, 7, 6, 8]]}),
        "quad8": (middles[:8], {"quad8": [list(range(8))], "line3": [[0, 1, 4]]}),
        "quad9": (middles, {"quad9": [list(range(9))], "vertex": [[0]]}),
        "strip": (square, {"triangle_strip": [[0, 1, 3, 2]]}),
        "polygon": (middles, {"polygon": [[0, 4, 1, 5, 8, 6, 3, 7]], "quad": [[8, 5, 2, 6]]}),
        "dart": (notch, {"quad": [[0, 1, 4, 3], [1, 2, 3, 4]]}),
        "polyhedron": (cube, {"polyhedron": [faces]}),
        "voxel": (cube, {"voxel": [[0, 1, 3, 2, 4, 5, 7, 6]]}),
        "collapsed": (cube, {"hexahedron": [[0, 1, 2, 2, 4, 5, 6, 6], [3, 0, 2, 2, 7, 4, 6, 6]]}),
    }


def unit_box(name):
    """Any of the above, with the fields of ``block``."""
    if name in DIMS:
        return block(name, jitter=0.3)
    mesh = pygno.from_cells(*unusual()[name])
    mesh.u, mesh.cell_number = 1 + mesh.pos[:, 0], torch.arange(len(mesh.cell_size))
    mesh.group_left = mesh.pos[:, 0] == 0
    return mesh


def on_outside(pos):
    return ((pos.abs() < 1e-12) | ((pos - 1).abs() < 1e-12)).any(1)


KINDS = [*DIMS, *unusual()]
