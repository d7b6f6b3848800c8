"""Data sets for PyG: solved problems, folders of mesh files, and arrays in memory."""

from pygno.datasets.arrays import MeshArrays
from pygno.datasets.folder import MeshFolder
from pygno.datasets.synthetic.airfoil import airfoil_mesh
from pygno.datasets.synthetic.airfoil_study import Airfoils
from pygno.datasets.synthetic.generated import Darcy, Elasticity
from pygno.datasets.synthetic.navier_stokes import NavierStokes

__all__ = [
    "Airfoils",
    "Darcy",
    "Elasticity",
    "MeshArrays",
    "MeshFolder",
    "NavierStokes",
    "airfoil_mesh",
]
