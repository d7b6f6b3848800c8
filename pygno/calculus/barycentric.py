"""Stencils from the function that is linear on each simplex of a mesh."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pygno.calculus.least_squares import StencilRows
from pygno.calculus.parts import Part
from pygno.mesh.nearest.tree import SimplexTree, nearest_point
from pygno.mesh.sides import boundary_cells
from pygno.ops.graph.geometry import Balls
from pygno.quadrature.cells.linear import linear_cells, surface_triangles
from pygno.quadrature.clouds.delaunay import triangulate


def barycentric(balls: Balls, part: Part) -> Iterator[StencilRows]:
    """A query takes its nearest simplex. A node takes the mean over those around it, by size."""
    pos, device = part.balls.source_pos, balls.source_pos.device
    meshed = solid_simplices(part.cells, pos) if part.cells else None
    for sources, queries in part.samples:
        if meshed is None:
            is_point = (pos[sources] == pos[sources[0]]).all()
            simplices = sources[None, :1] if is_point else sources[triangulate(pos[sources])]
        else:
            simplices = meshed[(meshed[:, 0] >= sources[0]) & (meshed[:, 0] <= sources[-1])]
        if not len(simplices):
            raise ValueError("the cells of a sample are all flat, so they have no interpolant.")
        if part.is_at_nodes:
            yield from _at_corners(balls.source_pos, simplices.to(device))
            queries = queries[~torch.isin(queries, simplices)]
        if len(queries):
            tree = SimplexTree(pos[simplices])
            found = simplices[tree.nearest_untied(part.balls.query_pos[queries])[0]]
            queries, found = queries.to(device), found.to(device)
            corners = balls.source_pos[found]
            value = nearest_point(balls.query_pos[queries], corners).unsqueeze(1)
            weights = torch.cat([value, hat_gradients(corners)[0]], 1)
            yield StencilRows(queries, found, weights, torch.ones_like(queries))


def _at_corners(pos: Tensor, simplices: Tensor) -> Iterator[StencilRows]:
    gradients, size = hat_gradients(pos[simplices])
    around = size.new_zeros(len(pos)).index_add(
        0, simplices.T.flatten(), size.repeat(simplices.shape[1])
    )
    for node, value in zip(simplices.T, torch.eye(simplices.shape[1]).to(pos), strict=True):
        weights = torch.cat([value.expand(len(node), 1, -1), gradients], 1)
        yield StencilRows(
            node, simplices, weights * (size / around[node])[:, None, None], torch.ones_like(node)
        )


def hat_gradients(corners: Tensor) -> tuple[Tensor, Tensor]:
    """The barycentric coordinates' gradients, ``[m, d, k]``, and a multiple of the measures."""
    q, r = torch.linalg.qr((corners[:, 1:] - corners[:, :1]).mT)
    rest = torch.linalg.solve_triangular(r, q.mT, upper=True).mT
    return torch.cat([-rest.sum(2, keepdim=True), rest], 2), r.diagonal(0, 1, 2).prod(1).abs()


def solid_simplices(cells: dict[str, Tensor], pos: Tensor) -> Tensor:
    """The cells as simplices, without the flat ones."""
    simplices = as_simplices(cells, pos)
    edges = (pos[simplices[:, 1:]] - pos[simplices[:, :1]]).mT
    heights = torch.linalg.qr(edges, mode="r").R.diagonal(0, 1, 2).abs()
    return simplices[(heights > 1e-12 * edges.norm(dim=1)).all(1)]


def as_simplices(cells: dict[str, Tensor], pos: Tensor) -> Tensor:
    """Cells of one dimension as lines, triangles or tetrahedra between the same nodes."""
    linear = linear_cells(cells, pos)
    if "line" in linear:
        return linear["line"]
    if linear.keys() & {"triangle", "quad"}:
        return surface_triangles(linear, pos)
    return torch.cat([x if name == "tetra" else _cones(name, x) for name, x in linear.items()])


def _cones(name: str, cells: Tensor) -> Tensor:
    """Tetrahedra from each cell's lowest node. Sides are cut likewise, so neighbours match."""
    triangles = []
    for sides in boundary_cells({name: torch.arange(cells.shape[1])[None]}).values():
        nodes, corners = cells[:, sides], sides.shape[1]
        turn = (nodes.argmin(2, keepdim=True) + torch.arange(corners)) % corners
        triangles += [nodes.gather(2, turn)[..., [0, k, k + 1]] for k in range(1, corners - 1)]
    bases = torch.cat(triangles, 1)
    apex = cells.amin(1)[:, None, None].expand(-1, bases.shape[1], 1)
    return torch.cat([bases, apex], 2)[(bases != apex).all(2)]
