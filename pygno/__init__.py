"""Neural operators on arbitrary meshes and point clouds, for PyTorch Geometric."""

from pygno import (
    calculus,
    datasets,
    distributed,
    losses,
    mesh,
    models,
    nn,
    ops,
    testing,
    training,
    transforms,
)
from pygno.data import MeshData
from pygno.io import MeshError, from_meshio, from_pyvista, from_trimesh, read, read_series, write
from pygno.ops import radius_graph, use_backend
from pygno.plotting import plot
from pygno.quadrature import from_cells, from_points
from pygno.refinement import radius_study, refinement_study
from pygno.training import load_model

__version__ = "0.1.0"

__all__ = [
    "MeshData",
    "MeshError",
    "calculus",
    "datasets",
    "distributed",
    "from_cells",
    "from_meshio",
    "from_points",
    "from_pyvista",
    "from_trimesh",
    "load_model",
    "losses",
    "mesh",
    "models",
    "nn",
    "ops",
    "plot",
    "radius_graph",
    "radius_study",
    "read",
    "read_series",
    "refinement_study",
    "testing",
    "training",
    "transforms",
    "use_backend",
    "write",
]
