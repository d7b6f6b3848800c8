"""``MeshData`` from the meshes of meshio, trimesh and pyvista, and back.

Each of them is imported only when it is asked for.
"""

import importlib
from typing import Any

import torch
from torch_geometric.data import Data

from pygno.data import MeshData
from pygno.io.exporting import to_contents
from pygno.io.importing import check_options, to_data, warn_of


def from_meshio(
    mesh: Any, *, dtype: torch.dtype = torch.float32, dim: int | None = None, center: bool = False
) -> MeshData:
    """A ``meshio.Mesh`` with its weights. Its sets of points and of cells become groups.

    The options are those of :func:`pygno.read`.
    """
    from pygno.io.formats import meshio as foreign

    _check(mesh, "meshio", "Mesh", dtype, dim)
    contents = foreign.from_mesh(mesh)
    data = to_data(contents, dtype, dim, center)
    warn_of(contents.notes, "mesh")
    return data


def from_trimesh(
    mesh: Any, *, dtype: torch.dtype = torch.float32, dim: int | None = None, center: bool = False
) -> MeshData:
    """A ``Trimesh``, ``PointCloud`` or ``Scene`` with its weights and attributes.

    A scene's parts are placed by their transforms, and become groups. The options are those of
    :func:`pygno.read`.
    """
    from pygno.io.formats import glb

    _check(mesh, "trimesh", "Trimesh PointCloud Scene", dtype, dim)
    contents = glb.from_geometry(mesh)
    data = to_data(contents, dtype, dim, center)
    warn_of(contents.notes, "mesh")
    return data


def from_pyvista(
    mesh: Any, *, dtype: torch.dtype = torch.float32, dim: int | None = None, center: bool = False
) -> MeshData:
    """Any pyvista data set with its weights. The blocks of a ``MultiBlock`` become groups.

    The options are those of :func:`pygno.read`.
    """
    from pygno.io.formats.vtk import data as vtk_data

    _check(mesh, "pyvista", "DataSet MultiBlock", dtype, dim)
    contents = vtk_data.from_dataset(mesh)
    data = to_data(contents, dtype, dim, center)
    warn_of(contents.notes, "mesh")
    return data


def to_meshio(data: Data) -> Any:
    """A ``meshio.Mesh`` of what :func:`pygno.write` would write, with groups as point sets."""
    from pygno.io.formats import meshio as foreign

    contents = to_contents(data)
    contents.leave_out(contents.case_fields, "meshio has no place for the values of a case")
    warn_of(contents.notes, "data")
    return foreign.to_mesh(contents)


def to_trimesh(data: Data) -> Any:
    """A ``Trimesh`` of the triangles in ``data.face``, or a ``PointCloud`` of a cloud.

    Point fields and groups become vertex attributes. Cell fields become face attributes if the
    cells are all triangles.
    """
    from pygno.io.formats import glb

    contents = to_contents(data)
    contents.leave_out(contents.case_fields, "trimesh has no place for the values of a case")
    geometry = glb.to_geometry(contents, getattr(data, "face", None))
    warn_of(contents.notes, "data")
    return geometry


def to_pyvista(data: Data) -> Any:
    """A ``pyvista.UnstructuredGrid`` of what :func:`pygno.write` would write to ``.vtu``."""
    from pygno.io.formats.vtk import data as vtk_data

    contents = to_contents(data)
    warn_of(contents.notes, "data")
    return vtk_data.to_grid(contents)


def _check(mesh: Any, package: str, classes: str, dtype: torch.dtype, dim: int | None) -> None:
    check_options(dtype, dim)
    module = importlib.import_module(package)
    if not isinstance(mesh, tuple(getattr(module, name) for name in classes.split())):
        wanted = " or ".join(classes.split())
        raise TypeError(f"mesh must be a {package} {wanted}, not {type(mesh).__name__}.")
