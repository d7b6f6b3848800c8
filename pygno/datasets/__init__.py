"""Meshes and data that pygno generates itself."""

from pygno.datasets.airfoil import airfoil_mesh

__all__ = ["airfoil_mesh"]
