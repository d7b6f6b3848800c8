"""``MeshData`` from coordinates that are already in memory."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from pygno.cells.storage import split_cells
from pygno.data import MeshData
from pygno.quadrature.assembly import assemble
from pygno.quadrature.cells.weights import cell_weights, domain_cells
from pygno.quadrature.clouds.delaunay import delaunay_weights
from pygno.quadrature.clouds.monte_carlo import estimated_density, monte_carlo_weights
from pygno.quadrature.clouds.surface import surface_weights
from pygno.quadrature.clouds.voronoi import voronoi_weights
from pygno.quadrature.inputs import Array, as_cells, as_pos, as_tensor, check_nodes

# The options that each rule for clouds takes.
_OPTIONS = {
    "delaunay": ("convex", "alpha"),
    "voronoi": (),
    "surface": ("convex", "alpha"),
    "monte_carlo": ("density", "measure"),
}


def from_cells(
    pos: Array,
    cells: Mapping[str, Any],
    *,
    point_fields: Mapping[str, Array] | None = None,
    cell_fields: Mapping[str, Array] | None = None,
    groups: Mapping[str, Array] | None = None,
) -> MeshData:
    r"""A mesh whose weights are the integrals of its shape functions, :math:`\int N_i`.

    The rule is of second order. Only the cells of the highest dimension carry weight, a
    repeated cell counts once, and a node that none of them uses gets zero.

    Args:
        pos: Coordinates, ``[n, d]``. A floating tensor or array sets the dtype of the result;
            lists and integers get torch's default.
        cells: The nodes of the cells of each kind, ``{"triangle": [m, 3], ...}``, with meshio's
            names and node order: linear cells, ``pixel`` and ``voxel``, quadratic cells such as
            ``tetra10`` in VTK's order, and higher ones such as ``tetra20`` in Gmsh's. A
            ``polyline``, ``triangle_strip``, ``polygon`` or ``VTK_LAGRANGE_...`` cell is a list
            of nodes of any length, and a ``polyhedron`` is a list of such faces.
        point_fields: Values at the nodes, ``[n, ...]``, by name.
        cell_fields: Values on all the cells, in the order of ``cells``, by name.
        groups: Named sets of nodes, each a mask ``[n]`` or a list of node numbers.

    Example:
        >>> square = from_cells([[0, 0], [1, 0], [1, 1], [0, 1]], {"quad": [[0, 1, 2, 3]]})
        >>> square.quad_weight
        tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """
    if not isinstance(cells, Mapping):
        raise TypeError('cells must name the kind of each block, as in {"triangle": index}.')
    points, dtype = as_pos(pos)
    _check_groups(groups or {}, len(points))
    flat = as_cells(cells.items())
    check_nodes(flat, len(points))
    domain = domain_cells(split_cells(*(part.to(points.device) for part in flat)))
    if not domain:
        raise ValueError("cells holds no lines, faces or solids. For a cloud, use from_points.")
    weight = cell_weights(points, domain)
    fields = point_fields or {}, cell_fields or {}
    return assemble(points, weight, flat, domain, *fields, dtype, groups)


def from_points(
    pos: Array,
    quadrature: str = "delaunay",
    *,
    convex: bool = True,
    alpha: float | None = None,
    density: Array | None = None,
    measure: float | None = None,
    point_fields: Mapping[str, Array] | None = None,
    groups: Mapping[str, Array] | None = None,
) -> MeshData:
    r"""A point cloud with quadrature weights, after Berner et al. (2025), appendix A.5.

    Prefer :func:`from_cells` where there are cells. The first three rules are of second order.
    A cloud in a line or plane gets that length or area, and repeated points share a weight.

    - ``"delaunay"`` shares each Delaunay simplex equally among its corners.
    - ``"voronoi"`` gives each point the part of the convex hull that is nearest to it.
    - ``"surface"`` gives each point of a curved surface, closed or open, the area of its Voronoi
      cell in its own tangent plane.
    - ``"monte_carlo"`` is :math:`\Delta_i = 1 / (n\,p(x_i))` for independent draws from the
      density :math:`p`, on any domain. Its error falls as :math:`n^{-1/2}`.

    Args:
        pos: Coordinates, ``[n, d]``. A floating tensor or array sets the dtype of the result;
            lists and integers get torch's default.
        quadrature: One of the four rules.
        convex: For Delaunay, whether the domain is the convex hull. If not, holes and notches
            that are several spacings wide are left out, as they always are of a surface.
        alpha: For Delaunay and surfaces, leave out instead exactly those simplices whose
            circumradius exceeds this length.
        density: For Monte Carlo, :math:`p` at each point, ``[n]``, or ``"estimate"`` to take it
            from the nearest neighbours. Uniform if left out.
        measure: For Monte Carlo, the domain's length, area or volume. The weights are scaled
            to this total, so ``density`` then need not be normalised.
        point_fields: Values at the points, ``[n, ...]``, by name.
        groups: Named sets of points, each a mask ``[n]`` or a list of their numbers.
    """
    points, dtype = as_pos(pos)
    _check_groups(groups or {}, len(points))
    options = {"convex": None if convex else False, "alpha": alpha}
    _check_options(quadrature, options | {"density": density, "measure": measure})
    if alpha is not None and not 0 < alpha <= math.inf:
        raise ValueError(f"alpha must be a positive length, not {alpha}.")
    if quadrature == "delaunay":
        weight = delaunay_weights(points, convex, alpha)
    elif quadrature == "voronoi":
        weight = voronoi_weights(points)
    elif quadrature == "surface":
        weight = surface_weights(points, alpha)
    elif isinstance(density, str):
        if density != "estimate":
            raise ValueError(f'density must be numbers or "estimate", not {density!r}.')
        weight = monte_carlo_weights(points, estimated_density(points), measure)
    else:
        values = None if density is None else as_tensor(density, "density")
        weight = monte_carlo_weights(points, values, measure)
    return assemble(points, weight, as_cells([]), {}, point_fields or {}, {}, dtype, groups)


def _check_groups(groups: Mapping[str, Array], n: int) -> None:
    """Refuses a mask of integers, which would pass for the numbers of the first two nodes."""
    for name, value in groups.items():
        chosen = as_tensor(value, f"group {name!r}")
        if n > 2 and chosen.dtype == torch.long and len(chosen.flatten()) == n and chosen.max() < 2:
            raise TypeError(f"group {name!r} looks like a mask of integers. Make it boolean.")


def _check_options(quadrature: str, options: Mapping[str, object]) -> None:
    if quadrature not in _OPTIONS:
        raise ValueError(f"quadrature must be one of {list(_OPTIONS)}, not {quadrature!r}.")
    for name, value in options.items():
        if value is not None and name not in _OPTIONS[quadrature]:
            rules = " or ".join(f'"{rule}"' for rule in _OPTIONS if name in _OPTIONS[rule])
            raise ValueError(f"{name} needs quadrature={rules}.")
