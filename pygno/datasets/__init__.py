"""Data sets for PyG: solved problems, folders of mesh files, and arrays in memory."""

from pygno.datasets.airfoil import airfoil_mesh
from pygno.datasets.generated import Darcy, Elasticity

__all__ = ["Darcy", "Elasticity", "airfoil_mesh"]
