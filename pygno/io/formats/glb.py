"""Binary glTF, and the meshes of trimesh, which reads it."""

import dataclasses
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from torch import Tensor

from pygno.cells.elements import CELL_TYPES
from pygno.io.connectivity import face_cells
from pygno.io.contents import Contents, Unreadable, join

FORMAT = "GLB"

_POINTS, _TRIANGLES, _STRIP = 0, 4, 5


def read(path: Path) -> Contents:
    raw = path.read_bytes()
    if raw[:4] != b"glTF" or int.from_bytes(raw[8:12], "little") != len(raw):
        raise Unreadable("it is not as long as its header declares, or is not GLB.")
    # trimesh passes over what it cannot decode, or gives zeros for it.
    layout = json.loads(raw[20 : 20 + int.from_bytes(raw[12:16], "little")])
    for extension in layout.get("extensionsRequired", []):
        if "compression" in extension or "quantization" in extension:
            raise Unreadable(f"{extension} is not supported. Export it without compression.")
    for part in (part for mesh in layout.get("meshes", []) for part in mesh["primitives"]):
        positions = layout["accessors"][part["attributes"]["POSITION"]]
        if (
            part.get("mode", _TRIANGLES) not in (_POINTS, _TRIANGLES, _STRIP)
            or "sparse" in positions
        ):
            raise Unreadable("it has lines, fans or sparse vertices. Export plain triangles.")
    options = {"force": "scene", "process": False, "skip_materials": True}
    return from_geometry(trimesh.load(io.BytesIO(raw), file_type="glb", **options))


def write(path: Path, contents: Contents) -> None:
    bare = Contents(contents.points, contents.cells)
    path.write_bytes(to_geometry(bare, None).export(file_type="glb"))


def from_geometry(geometry: Any) -> Contents:
    """The arrays of a ``Trimesh``, a ``PointCloud`` or a ``Scene`` of them."""
    if isinstance(geometry, trimesh.Scene):
        pieces, names = [], list(geometry.graph.nodes_geometry)
        for matrix, key in map(geometry.graph.get, names):
            piece = from_geometry(geometry.geometry[key])
            points = piece.xyz() @ matrix[:3, :3].T + matrix[:3, 3]
            pieces.append(dataclasses.replace(piece, points=points))
        return join(pieces, list(map(str, names)))
    if not isinstance(geometry, trimesh.Trimesh | trimesh.PointCloud):
        raise Unreadable(f"a {type(geometry).__name__} is neither triangles nor points.")
    faces = np.array(getattr(geometry, "faces", []), np.int64).reshape(-1, 3)
    cells = face_cells(faces.ravel(), np.full(len(faces), 3))
    point_fields, cell_fields = (
        {name: np.asarray(value) for name, value in getattr(geometry, place, {}).items()}
        for place in ("vertex_attributes", "face_attributes")
    )
    if geometry.visual.kind in ("vertex", "face") and len(geometry.visual.vertex_colors):
        fields = point_fields if geometry.visual.kind == "vertex" else cell_fields
        colors = np.asarray(getattr(geometry.visual, f"{geometry.visual.kind}_colors"))
        fields.update(zip(("red", "green", "blue", "alpha"), colors.T, strict=False))
    return Contents(np.asarray(geometry.vertices), cells, point_fields, cell_fields)


def to_geometry(contents: Contents, face: Tensor | None) -> Any:
    """A ``PointCloud``, or a ``Trimesh`` of the cells or else of ``face``, their triangles."""
    nodes, _, kind = contents.cells
    fields = contents.fields_and_masks()
    if not len(kind):
        contents.leave_out(fields, "a PointCloud has no attributes")
        return trimesh.PointCloud(contents.xyz())
    if (kind == CELL_TYPES["triangle"]).all():
        triangles, cell_fields = nodes.view(-1, 3), contents.cell_fields
    elif face is not None and face.numel():
        triangles, cell_fields = face.T.cpu().clone(), {}
        contents.leave_out(contents.cell_fields, "the cells were split into triangles")
    else:
        raise ValueError("trimesh holds only triangles, and these cells are not")
    attributes = {"vertex_attributes": fields, "face_attributes": cell_fields}
    return trimesh.Trimesh(contents.xyz(), triangles.numpy(), process=False, **attributes)
