"""Quadrature weights for meshes and point clouds."""

from pygno.quadrature.cells.boundary import boundary_weights
from pygno.quadrature.cells.centers import cell_centers
from pygno.quadrature.constructors import from_cells, from_points
from pygno.quadrature.grids import sphere_grid, tensor_grid

__all__ = [
    "boundary_weights",
    "cell_centers",
    "from_cells",
    "from_points",
    "sphere_grid",
    "tensor_grid",
]
