"""Neural operators on arbitrary meshes and point clouds, for PyTorch Geometric."""

from pygno import nn, ops, testing, transforms
from pygno.data import MeshData
from pygno.io import MeshError, read
from pygno.ops import radius_graph, use_backend
from pygno.quadrature import from_cells, from_points
from pygno.refinement import radius_study, refinement_study

__version__ = "0.1.0"

__all__ = [
    "MeshData",
    "MeshError",
    "from_cells",
    "from_points",
    "nn",
    "ops",
    "radius_graph",
    "radius_study",
    "read",
    "refinement_study",
    "testing",
    "transforms",
    "use_backend",
]
