"""NumPy archives: those that pygno wrote, and those of arrays that the user named."""

import math
import zipfile
from pathlib import Path

import numpy as np

from pygno.cells.elements import ELEMENTS
from pygno.data import MeshData
from pygno.io.contents import MAX_COMPRESSION, Contents, Unreadable
from pygno.io.formats.npz.archive import HEADER, load
from pygno.quadrature.inputs import as_cells

FORMAT = "NPZ"

_POINTS = ("pos", "points", "coords", "coordinates", "vertices", "nodes", "xyz", "xy")
_CELLS = {name: name for name in ELEMENTS} | {"triangles": "triangle", "quads": "quad"}
# These tell neither the kind of the cells nor, for some of them, which axis lists the cells.
_VAGUE = ("cells", "elements", "connectivity", "face", "faces")


def read(path: Path) -> Contents | MeshData:
    room = MAX_COMPRESSION * path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        arrays = {
            entry.filename.removesuffix(".npy"): _array(archive, entry, room)
            for entry in archive.infolist()
        }
    if HEADER in arrays:
        return load(arrays)

    contents = Contents(_pop_points(arrays))
    kinds = {name: _CELLS[name] for name in arrays if name in _CELLS}
    if "faces" in arrays and arrays["faces"].shape[1:] == (3,):
        kinds["faces"] = "triangle"
    contents.cells = as_cells((kind, arrays.pop(name)) for name, kind in kinds.items())
    if not kinds and (vague := [name for name in _VAGUE if name in arrays]):
        raise Unreadable(
            f"{vague[0]!r} does not tell the kind of cell. Call it triangle, tetra, ..."
        )
    n, m = len(contents.points), len(contents.cells.size)
    for name, array in arrays.items():
        if name.startswith("cell_") and array.shape[:1] == (m,):
            contents.cell_fields[name.removeprefix("cell_")] = array
        elif array.shape[:1] == (n,):
            contents.point_fields[name] = array
        else:
            contents.leave_out([name], f"a field must have a row for each of the {n:,} points")
    return contents


def _array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, room: int) -> np.ndarray:
    npy = np.lib.format
    with archive.open(entry) as file:
        first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.hasobject:
            raise Unreadable(f"{entry.filename} is a pickle, which is never loaded. Save numbers.")
        if math.prod(shape) * dtype.itemsize > min(entry.file_size, room):
            raise Unreadable(f"{entry.filename} declares more than it holds.")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _pop_points(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """The coordinates, which are one named array, or ``x``, ``y`` and ``z``, or the only array."""
    named = [name for name in arrays if name.lower() in _POINTS]
    if len(named) > 1:
        raise Unreadable(f"both {named[0]!r} and {named[1]!r} may be the coordinates. Rename one.")
    if named:
        return arrays.pop(named[0])
    axes = [axis for axis in "xyz" if axis in arrays]
    if axes[:2] == ["x", "y"] and all(arrays[axis].shape == (arrays["x"].size,) for axis in axes):
        points = np.column_stack([arrays.pop(axis) for axis in axes])
        grid = (len(points),) * len(axes)
        for name, array in arrays.items():
            if array.shape[: len(axes)] == grid and len(points) > 3:
                raise Unreadable(
                    f"{name!r} has the shape of a grid whose axes are {', '.join(axes)}. Save each "
                    "point as a row of 'pos', and the fields likewise."
                )
        return points
    if len(arrays) == 1 and next(iter(arrays.values())).shape[1:] in ((2,), (3,)):
        return arrays.popitem()[1]
    raise Unreadable(f"none of its arrays {list(arrays)} is the coordinates. Call them 'pos'.")
