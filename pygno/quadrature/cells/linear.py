"""Any cells as straight-sided ones between the same nodes."""

import itertools
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pygno.cells.elements import ELEMENTS, Element
from pygno.cells.lattices import CORNERS, grid_lattice, node_numbers
from pygno.cells.storage import split_cells
from pygno.quadrature.cells.polygons import polygon_triangles
from pygno.quadrature.cells.polyhedra import polyhedron_tetrahedra
from pygno.quadrature.inputs import as_cells

# Kinds that are a run of simplices, each on the next few nodes.
CHAINS = {"polyvertex": "vertex", "polyline": "line", "triangle_strip": "triangle"}


def as_blocks(cells: Mapping[str, Any]) -> dict[str, Tensor]:
    """The result of ``MeshData.cells()`` or ``split_cells`` as the latter, without empty blocks."""
    blocks = {}
    for name, index in cells.items():
        if isinstance(index, Tensor) and ELEMENTS[name].nodes:
            blocks[name] = index
        else:
            blocks |= split_cells(*as_cells([(name, index)]))
    return {name: index for name, index in blocks.items() if len(index)}


def linear_cells(cells: Mapping[str, Any], pos: Tensor | None = None) -> dict[str, Tensor]:
    """Cells as vertex, line, triangle, quad, tetra, hexahedron, wedge and pyramid blocks.

    A curved cell is cut along its lattice, so that all its nodes stay in use. Pyramids and
    solids without face nodes cannot be; a mesh with any of them keeps only its corners, so
    that neighbours still match. The pieces of a cell are consecutive, except a polyhedron's.

    Args:
        cells: As from ``MeshData.cells()``, ``split_cells`` or ``domain_cells``.
        pos: Coordinates, ``[n, d]``. Only polygons and polyhedra need them.
    """
    blocks = as_blocks(cells)
    curved = [ELEMENTS[name] for name in blocks if ELEMENTS[name].order > 1]
    whole = any(e.dim == 3 and (e.shape == "pyramid" or not e.is_complete) for e in curved)
    parts: dict[str, list[Tensor]] = {}
    for name, index in blocks.items():
        element = ELEMENTS[name]
        if name in CORNERS:
            shape, pieces = name, index
        elif element.shape in CHAINS:
            shape, pieces = CHAINS[element.shape], chain_links(index, element).flatten(0, 1)
        elif not element.is_free:
            shape, columns = _pieces(element, whole)
            pieces = index[:, columns].flatten(0, 1)
        elif pos is None:
            raise ValueError(f"pos is needed to cut {element.shape} cells.")
        elif element.shape == "polygon":
            shape, pieces = "triangle", polygon_triangles(index, pos)
        else:
            shape, pieces = "tetra", polyhedron_tetrahedra(index, pos)
        parts.setdefault(shape, []).append(pieces)
    return {shape: part[0] if len(part) == 1 else torch.cat(part) for shape, part in parts.items()}


def chain_links(index: Tensor, element: Element) -> Tensor:
    """The simplices ``[m, links, dim + 1]`` of polylines or strips, all oriented alike."""
    links = index.unfold(1, element.dim + 1, 1).clone()
    if element.dim == 2:
        links[:, 1::2] = links[:, 1::2][..., [1, 0, 2]]
    return links


def surface_triangles(cells: Mapping[str, Tensor], pos: Tensor) -> Tensor:
    """The two-dimensional cells as triangles ``[f, 3]`` that keep their orientation."""
    flat = linear_cells({k: index for k, index in cells.items() if ELEMENTS[k].dim == 2}, pos)
    triangles = flat.get("triangle", pos.new_empty(0, 3, dtype=torch.long))
    if "quad" in flat:
        quads = flat["quad"]
        u, v, w = (pos.double()[quads[:, 1:]] - pos.double()[quads[:, :1]]).unbind(1)
        # (u ∧ v) · (v ∧ w) is negative where the diagonal v runs outside a non-convex quad.
        outside = (u * v).sum(1) * (v * w).sum(1) < (u * w).sum(1) * (v * v).sum(1)
        quads = torch.where(outside.unsqueeze(1), quads.roll(1, dims=1), quads)
        triangles = torch.cat([triangles, quads[:, [0, 1, 2, 0, 2, 3]].view(-1, 3)])
    return triangles


@cache
def _pieces(element: Element, whole: bool) -> tuple[str, np.ndarray]:
    """The shape and the node numbers ``[pieces, corners]`` of the linear cells in an element."""
    shape = element.shape
    if whole:
        return shape, node_numbers(element.order * CORNERS[shape][None], element.lattice)
    if not element.is_complete:  # the quad of eight nodes
        return "triangle", np.array(
            [[0, 4, 7], [1, 5, 4], [2, 6, 5], [3, 7, 6], [4, 5, 6], [4, 6, 7]]
        )
    origins = grid_lattice(shape, element.order + 1)[:, None, None] - 1
    pieces = node_numbers(origins + _tiles(shape), element.lattice).reshape(-1, len(CORNERS[shape]))
    return shape, pieces[(pieces >= 0).all(1)]


def _tiles(shape: str) -> np.ndarray:
    """Cells ``[t, corners, dim]`` of positive orientation whose shifts fill the lattice."""
    if shape == "wedge":
        return np.array([[(*xy, z) for z in (0, 1) for xy in tile] for tile in _tiles("triangle")])
    if shape not in ("triangle", "tetra"):
        return CORNERS[shape][None]
    # Freudenthal's simplices take the steps from one corner to the next in every order.
    steps = np.diff(CORNERS[shape], axis=0)
    tiles = np.array([[0 * steps[0], *path] for path in itertools.permutations(steps)]).cumsum(1)
    mirrored = np.linalg.det(tiles[:, 1:]) < 0
    tiles[mirrored, :2] = tiles[mirrored, 1::-1]
    return tiles
