"""The mesh that a study starts from: the user's, or as much of it as the budget allows."""

import itertools
from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Generator, Tensor
from torch_geometric.data import Data

from pygno.cells.elements import family_name
from pygno.cells.storage import split_cells
from pygno.mesh.subdivision import SHAPES, Mesh, halve, is_concave
from pygno.quadrature.cells.linear import linear_cells, surface_triangles
from pygno.quadrature.cells.weights import cell_weights, domain_cells
from pygno.quadrature.clouds.delaunay import triangulate
from pygno.quadrature.inputs import as_pos

# Qhull takes seconds on this many points, and no budget covers more of them.
_MAX_CLOUD = 50_000
_MIN_CELLS = 4
_MIN_BALLS = 4


@dataclass(frozen=True)
class StudyRegion:
    """A mesh and the nodes at which outputs are compared.

    Attributes:
        mesh: Cells, and only the nodes that they use.
        queries: Distinct nodes, ``[q]``.
        fraction: The fraction of the domain that each query stands for, ``[q]``.
    """

    mesh: Mesh
    queries: Tensor
    fraction: Tensor


def mesh_of(data: Data) -> Mesh:
    """The cells of ``data``, made linear; else its ``face``; else its Delaunay simplices."""
    if not isinstance(data, Data) or data.pos is None:
        raise TypeError("data must be a Data with pos, as pygno.read and from_points return.")
    if data.batch is not None and data.batch.any():
        raise ValueError("data is a batch of several samples. Study one of them, as data[0].")
    stored = as_pos(data.pos)[0].detach().cpu()
    cells = _convex(linear_cells(stored_domain(data), stored), stored)
    if not cells:
        if len(stored) > _MAX_CLOUD:
            distance = (stored - stored.mean(0)).norm(dim=1)
            stored = stored[distance.topk(_MAX_CLOUD, largest=False).indices]
        cells = _simplices(stored)
    mesh = _compact(Mesh(stored.double(), cells))[0]
    return mesh if mesh.num_cells > 1 else halve(mesh)[0]


def stored_domain(data: Data) -> dict[str, Tensor]:
    """The domain's cells as ``data`` has them, or else its ``face``. A cloud has none."""
    cells = {}
    if "cell_index" in data:
        flat = (data.cell_index.cpu(), data.cell_size.cpu(), data.cell_type.cpu())
        cells = domain_cells(split_cells(*flat))
    if not cells and data.face is not None and data.face.numel():
        if data.face.size(0) != 3:
            raise ValueError("data.face must be [3, m]. Give other cells to pygno.from_cells.")
        cells = domain_cells({"triangle": data.face.T.cpu()})
    return cells


def how_cut(data: Data, mesh: Mesh) -> tuple[int, list[str]]:
    """The most nodes of ``data`` that a study can use, and notes on how ``mesh_of`` changed it."""
    cells, used = stored_domain(data), torch.zeros(len(data.pos), dtype=torch.bool)
    if not cells:
        return len(used), []
    for index in cells.values():
        used[index] = True
    n, notes = min(int(used.sum()), len(mesh.pos)), []
    if cut := dict.fromkeys(family_name(name) for name in cells if name not in mesh.cells):
        measure = cell_weights(data.pos.detach().cpu(), cells).sum()
        change = float(cell_weights(mesh.pos, mesh.cells).sum() / measure) - 1
        effect = f", which changes the measure by {change:+.2%}" if abs(change) > 1e-3 else ""
        notes.append(f"The levels use linear cells in place of {' and '.join(cut)} cells{effect}.")
    if n < used.sum():
        notes.append(
            f"Those have only {n:,} of the {int(used.sum()):,} nodes, so the error is that of a "
            "coarser mesh, with the weights of its own cells."
        )
    return n, notes


def choose_domain(
    mesh: Mesh, capacity: float, max_queries: int, radius: float | None, generator: Generator
) -> StudyRegion:
    """The whole mesh if its cells bring at most ``capacity`` nodes, and else an excerpt.

    An operator that is known to see only a ball needs only the cells around its queries. Any
    other gets a patch around the coarsest place, where a fixed radius holds the fewest points.
    """
    weight = cell_weights(mesh.pos, mesh.cells)
    queries, fraction = sample_nodes(weight, max_queries, generator)
    cost = cell_cost(mesh)
    if cost.sum() <= capacity:
        return StudyRegion(mesh, queries, fraction)

    if radius is not None:
        ball = mesh.least(_first_ball(mesh.pos, queries, radius, capacity))
        spent = torch.bincount(ball, cost, minlength=len(queries) + 1).cumsum(0)
        balls = int((spent[:-1] <= capacity).sum())
        if balls >= _MIN_BALLS:
            part, number = _compact(mesh.select(ball < balls))
            return StudyRegion(
                part, number[queries[:balls]], fraction[:balls] / fraction[:balls].sum()
            )

    order = (mesh.centroids() - mesh.pos[weight.argmax()]).norm(dim=1).argsort(stable=True)
    near = order[cost[order].cumsum(0) <= capacity]
    if len(near) < _MIN_CELLS:
        raise ValueError(
            f"max_nodes leaves room for fewer than {_MIN_CELLS} cells of this mesh. Raise "
            f"max_nodes or lower levels: each level has {2**mesh.dim} times as many nodes."
        )
    chosen = torch.zeros_like(order, dtype=torch.bool).index_fill(0, near, 1)
    part = _compact(mesh.select(chosen))[0]
    return StudyRegion(
        part, *sample_nodes(cell_weights(part.pos, part.cells), max_queries, generator)
    )


def cell_cost(mesh: Mesh) -> Tensor:
    """The number of nodes that each cell brings, ``[m]``."""
    blocks = mesh.cells.items()
    return torch.cat([mesh.pos.new_full([len(c)], SHAPES[k].nodes_per_cell) for k, c in blocks])


def cell_widths(mesh: Mesh) -> Tensor:
    """The largest distance between two nodes of each cell, ``[m]``."""
    widths = []
    for index in mesh.cells.values():
        pairs = itertools.combinations(index.T, 2)
        widths.append(torch.stack([(mesh.pos[a] - mesh.pos[b]).norm(dim=1) for a, b in pairs]))
    return torch.cat([width.amax(0) for width in widths])


def sample_nodes(weight: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """At most ``count`` nodes in random order, and weights that make them a quadrature rule."""
    fraction = weight / weight.sum()
    if len(weight) > count:
        start = torch.rand((), generator=generator, dtype=fraction.dtype)
        drawn = torch.searchsorted(fraction.cumsum(0), (torch.arange(count) + start) / count)
        fraction = drawn.clamp(max=len(weight) - 1).bincount().double() / count
    nodes = fraction.nonzero().squeeze(1)
    nodes = nodes[torch.randperm(len(nodes), generator=generator)]
    return nodes, fraction[nodes]


def _first_ball(pos: Tensor, queries: Tensor, radius: float, capacity: float) -> Tensor:
    """The first of the queries within ``radius`` of each node, or their number if none is."""
    tree = KDTree(pos.numpy(), balanced_tree=False, compact_nodes=False)
    first = torch.full([len(pos)], len(queries))
    for i, query in enumerate(queries):
        ball = torch.tensor(tree.query_ball_point(pos[query].numpy(), radius))
        first[ball] = first[ball].clamp(max=i)
        if (first <= i).sum() > 2 * capacity:
            return first.clamp(max=i)  # no later ball can fit, so this one may take the rest
    return first


def _convex(cells: dict[str, Tensor], pos: Tensor) -> dict[str, Tensor]:
    """The same cells, or all of them as triangles if any is a concave quad."""
    if "quad" in cells and is_concave(pos, cells["quad"]).any():
        return {"triangle": surface_triangles(cells, pos)}
    return cells


def _simplices(pos: Tensor) -> dict[str, Tensor]:
    simplices = triangulate(pos)
    if simplices.size(1) > 4:
        raise ValueError(
            f"data fills {simplices.size(1) - 1} dimensions, and only lines, surfaces and "
            "solids can be refined. Study the operator on a domain of at most three."
        )
    return {("line", "triangle", "tetra")[simplices.size(1) - 2]: simplices.long()}


def _compact(mesh: Mesh) -> tuple[Mesh, Tensor]:
    """The mesh without its unused nodes, and the new number of each used one."""
    used = torch.zeros(len(mesh.pos), dtype=torch.bool)
    for index in mesh.cells.values():
        used[index] = True
    number = used.cumsum(0) - 1
    return Mesh(mesh.pos[used], {name: number[c] for name, c in mesh.cells.items()}), number
