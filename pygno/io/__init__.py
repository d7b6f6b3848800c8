"""Mesh files, and the meshes of other libraries, as ``MeshData`` and back."""

from pygno.io.contents import MeshError
from pygno.io.conversion import (
    from_meshio,
    from_pyvista,
    from_trimesh,
    to_meshio,
    to_pyvista,
    to_trimesh,
)
from pygno.io.reading import read, read_series
from pygno.io.writing import write

__all__ = [
    "MeshError",
    "from_meshio",
    "from_pyvista",
    "from_trimesh",
    "read",
    "read_series",
    "to_meshio",
    "to_pyvista",
    "to_trimesh",
    "write",
]
