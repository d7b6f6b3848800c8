"""XDMF with its data in XML, HDF5 or raw files. meshio reads only its own time series."""

import functools
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import h5py
import numpy as np
import torch

from pygno.cells.storage import Cells
from pygno.io.blocks import join_named
from pygno.io.connectivity import dims, group_cells, select
from pygno.io.contents import Contents, Steps, Unreadable
from pygno.io.formats.xdmf.items import Document, option
from pygno.io.formats.xdmf.topology import read_topology, topology_of

FORMAT = "XDMF"

_SHAPES = {1: "Scalar", 2: "Vector", 3: "Vector", 6: "Tensor6", 9: "Tensor"}
# XDMF lists xx xy xz yy yz zz, and pygno follows VTK: xx yy zz xy yz xz.
_TENSOR6 = np.array([0, 3, 5, 1, 4, 2])


def read(path: Path) -> Steps:
    document = Document(path)
    domains = document.top.findall("Xdmf/Domain")
    grids = [leaf for domain in domains for leaf in _leaves(document, domain, None)]
    times = sorted({time for time, _ in grids if time is not None})
    return [functools.partial(_at, time, document, grids) for time in times or [0.0]]


def _leaves(document: Document, parent: Element, time: float | None) -> Iterator[tuple]:
    """Each grid that is not a collection, with its time if it has one."""
    grids = document.children(parent, "Grid")
    times: list[float | None] = [time] * len(grids)
    if option(parent, "CollectionType") == "temporal":
        times = _times(document, parent.find("Time"), len(grids))
    for grid, inherited in zip(grids, times, strict=True):
        stamp = grid.find("Time[@Value]")
        own = inherited if stamp is None else float(stamp.attrib["Value"])
        if option(grid, "GridType", default="uniform") == "uniform":
            yield own, grid
        else:
            yield from _leaves(document, grid, own)


def _times(document: Document, stamp: Element | None, count: int) -> list[Any]:
    kind = "single" if stamp is None else option(stamp, "TimeType", "Type", default="single")
    if stamp is None or kind == "single":
        return list(range(count))
    values = document.array(stamp).ravel()
    if kind == "hyperslab":
        values = values[0] + values[1] * np.arange(min(values[2], count))
    if kind == "range" or len(values) < count:
        raise Unreadable(f"it does not give the time of each of its {count} steps.")
    return values[:count].tolist()


def _at(time: float, document: Document, grids: list[tuple]) -> Contents:
    """Grids on the same nodes are one mesh. Those on other nodes are further pieces."""
    meshes: list[tuple[str, Contents]] = []
    is_series = len({own for own, _ in grids} - {None}) > 1
    # A series may move the mesh that it was first given without a time.
    current = [grid for own, grid in grids if own == time]
    timeless = [grid for own, grid in grids if own is None]
    for grid in [*current, *timeless]:
        piece = _grid(document, grid)
        same = next((m for _, m in meshes if np.array_equal(m.points, piece.points)), None)
        if same is not None:
            _merge(same, piece, grid.get("Name", "tags"))
        elif not (is_series and grid in timeless and grid.find("Attribute") is None):
            meshes.append((grid.get("Name", ""), piece))
    return join_named(meshes).at(time)


def _merge(mesh: Contents, other: Contents, name: str) -> None:
    mesh.point_fields |= other.point_fields
    mesh.notes += other.notes
    for group, nodes in other.groups.items():
        mesh.add_to_group(group, nodes)
    if all(map(torch.equal, mesh.cells, other.cells)):
        mesh.cell_fields |= other.cell_fields
        return
    # Other cells on the same nodes mark a boundary or a region, as FEniCS's mesh tags do.
    is_tagged = False
    for key, tags in other.cell_fields.items():
        if (tags == tags.round()).all() and tags.size == len(tags):
            is_tagged = True
            for tag in np.unique(tags).astype(np.int64):
                chosen = select(other.cells, tags.ravel() == tag)
                mesh.add_to_group(f"{key}_{tag}", chosen.nodes.numpy())
        else:
            mesh.leave_out([key], "it lies on other cells than the first grid's")
    if not is_tagged:
        mesh.add_to_group(name, other.cells.nodes.numpy())
    # Unless they only tag cells that are there already, they are more of the domain.
    if len(other.cells.size) and dims(other.cells).max() >= dims(mesh.cells).max(initial=0):
        known = np.isin(other.cells.nodes, mesh.cells.nodes).all()
        if not (is_tagged and known and dims(other.cells).max() == dims(mesh.cells).max()):
            mesh.leave_out(mesh.cell_fields, "they cover only the first grid's cells")
            mesh.cells = Cells(*map(torch.cat, zip(mesh.cells, other.cells, strict=True)))
            mesh.cell_fields = {}


def _grid(document: Document, grid: Element) -> Contents:
    (topology,), (geometry,) = (document.children(grid, tag) for tag in ("Topology", "Geometry"))
    cells = read_topology(document, topology)
    layout = option(geometry, "GeometryType", "Type", default="xyz")
    if layout in ("xy", "xyz"):
        points = document.array(geometry).reshape(-1, len(layout))
    elif layout in ("x_y", "x_y_z"):
        axes = map(document.item, document.children(geometry, "DataItem"))
        points = np.column_stack([axis.ravel() for axis in axes])
    else:
        raise Unreadable(f"{layout} geometry is not supported. Save the coordinates of each node.")
    contents = Contents(points, cells)
    places = {
        "node": (contents.point_fields, len(points)),
        "cell": (contents.cell_fields, len(cells.size)),
    }
    for attribute in document.children(grid, "Attribute"):
        name, place = attribute.attrib["Name"], option(attribute, "Center", default="node")
        if place not in places or attribute.get("ItemType"):
            contents.leave_out([name], "it is not one value for each node or cell")
            continue
        (fields, count), values = places[place], document.array(attribute)
        if len(values) != count:
            values = values.reshape(count, -1)
        if option(attribute, "AttributeType", "Type") == "tensor6":
            values = values.reshape(count, 6)[:, _TENSOR6]
        fields[name] = values.ravel() if values.size == count else values
    for subset in document.children(grid, "Set"):
        if (place := option(subset, "SetType", "Type")) in places:
            rows = document.array(subset).ravel().astype(np.int64)
            if place == "node":
                contents.add_to_group(subset.attrib["Name"], rows)
            else:
                group_cells(contents, [(subset.attrib["Name"], rows)])
    return contents


def write(path: Path, contents: Contents) -> None:
    """The arrays go to an HDF5 file that has the XDMF file's name followed by ``.h5``."""
    root = Element("Xdmf", Version="3.0")
    grid = SubElement(SubElement(root, "Domain"), "Grid", Name="mesh", GridType="Uniform")
    # With the suffix replaced, it would overwrite a solver's own data of the same stem.
    store_path, image = path.with_name(f"{path.name}.h5"), io.BytesIO()
    with h5py.File(image, "w") as store:  # HDF5 crashes on a full disk.

        def add(tag: str, values: np.ndarray, **options: str) -> None:
            key = f"/array_{len(store)}"
            store[key] = values
            item = SubElement(SubElement(grid, tag, options), "DataItem", Format="HDF")
            item.set("NumberType", {"f": "Float", "i": "Int", "u": "UInt"}[values.dtype.kind])
            item.set("Precision", str(values.itemsize))
            item.set("Dimensions", " ".join(map(str, values.shape)))
            item.text = f"{store_path.name}:{key}"

        index, options = topology_of(contents)
        add("Topology", index, **options)
        add("Geometry", contents.xyz(), GeometryType="XYZ")
        tables = {"Node": contents.fields_and_masks(), "Cell": contents.cell_fields_and_masks()}
        for place, fields in tables.items():
            for name, value in fields.items():
                shape = _SHAPES.get(value[0].size, "Matrix")
                if shape == "Tensor6":
                    value = value.reshape(-1, 6)[:, _TENSOR6.argsort()]
                wide = value.astype(np.int32) if value.itemsize < 4 else value
                add("Attribute", wide, Name=name, Center=place, AttributeType=shape)
    store_path.write_bytes(image.getbuffer())
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
