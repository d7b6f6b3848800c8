"""``MeshData`` from coordinates that are already in memory."""

from collections.abc import Mapping
from typing import Any

from pygno.data import MeshData, split_cells
from pygno.quadrature.assembly import assemble
from pygno.quadrature.cells import cell_weights, domain_cells
from pygno.quadrature.delaunay import delaunay_weights
from pygno.quadrature.inputs import Array, as_cells, as_pos, as_tensor, check_nodes
from pygno.quadrature.monte_carlo import monte_carlo_weights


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
    density: Array | None = None,
    measure: float | None = None,
    point_fields: Mapping[str, Array] | None = None,
) -> MeshData:
    r"""A point cloud with quadrature weights, after Berner et al. (2025), appendix A.5.

    ``"delaunay"`` shares each Delaunay simplex equally among its corners. It is of second order
    and covers the convex hull, holes included, so prefer :func:`from_cells` where there are
    cells. A cloud in a line or plane gets that length or area; repeated points share a weight.

    ``"monte_carlo"`` is :math:`\Delta_i = 1 / (n\,p(x_i))` for independent draws from the
    density :math:`p`, on any domain. Its error falls as :math:`n^{-1/2}`.

    Args:
        pos: Coordinates, ``[n, d]``. A floating tensor or array sets the dtype of the result;
            lists and integers get torch's default.
        quadrature: ``"delaunay"`` or ``"monte_carlo"``.
        density: For Monte Carlo, :math:`p` at each point, ``[n]``. Uniform if left out.
        measure: For Monte Carlo, the domain's length, area or volume. The weights are scaled
            to this total, so ``density`` then need not be normalised.
        point_fields: Values at the points, ``[n, ...]``, by name.
    """
    points, dtype = as_pos(pos)
    if quadrature == "monte_carlo":
        values = None if density is None else as_tensor(density, "density")
        weight = monte_carlo_weights(points, values, measure)
    elif quadrature != "delaunay":
        raise ValueError(f'quadrature must be "delaunay" or "monte_carlo", not {quadrature!r}.')
    elif density is not None or measure is not None:
        raise ValueError('density and measure need quadrature="monte_carlo".')
    else:
        weight = delaunay_weights(points)
    return assemble(points, weight, as_cells([]), {}, point_fields or {}, {}, dtype)
