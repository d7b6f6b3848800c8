"""Quadrature weights for meshes and point clouds."""

from pygno.quadrature.constructors import from_cells, from_points

__all__ = ["from_cells", "from_points"]
