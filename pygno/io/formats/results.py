"""The result files of EnSight, Fluent and Exodus, through VTK's readers."""

import functools
import re
from pathlib import Path

import h5py
import numpy as np
import torch
from scipy.io import netcdf_file

from pygno.cells.elements import CELL_TYPES
from pygno.io.companions import companions
from pygno.io.contents import Contents, Steps, Unreadable, text_of
from pygno.io.formats import meshio as foreign
from pygno.io.formats.vtk.data import Leaf, from_leaves, steps_of
from pygno.io.formats.vtk.process import load
from pygno.io.registry import suffix_of

FORMAT = "solver output"

_INTERIOR = 2  # Fluent's number for that kind of zone
_VARIABLE = re.compile(r'(?im)^\s*\w[\w ]* per (node|element):[\s\d]*?(\S+)\s+"?([^\s"]+)"?\s*$')


def read(path: Path) -> Steps:
    """VTK would fill a file that is cut short with zeros, so each is checked for that."""
    match suffix_of(path):
        case ".case" | ".encas":
            return steps_of("EnSight", path, functools.partial(_ensight, path))
        case ".cas" | ".msh":
            for file in filter(Path.is_file, (path, *companions(path))):
                if not file.read_bytes().rstrip().endswith(b")"):
                    raise Unreadable(f"{file.name} ends within a section. Is it cut short?")
            return steps_of("Fluent", path, functools.partial(_fluent, path))
        case ".cas.h5" | ".msh.h5":
            return steps_of("Fluent CFF", path, functools.partial(_fluent_cff, path))
        case ".dat.h5":
            raise Unreadable("it holds no mesh. Open the .cas.h5 of the same name beside it.")
    if len(set(times := _exodus_times(path))) < len(times):
        raise Unreadable("several of its steps have one time, and VTK would read only the first.")
    return steps_of("Exodus", path, _exodus)


def write(path: Path, contents: Contents) -> None:
    if suffix_of(path) not in (".e", ".exo", ".ex2"):
        raise ValueError("it is only read")
    foreign.write(path, contents)


def _ensight(path: Path, leaves: list[Leaf]) -> Contents:
    """In text, each value has a decimal point. A solver that was stopped has cut the last file."""
    for place, name, pattern in _VARIABLE.findall(text_of(path)):
        key = "point_data" if place.lower() == "node" else "cell_data"
        count = sum(np.isfinite(leaf.get(key, {}).get(name, [])).sum() for leaf in leaves)
        files = sorted(path.parent.glob(pattern.replace("*", "?")))
        if files and b"\0" not in (raw := files[-1].read_bytes()) and raw.count(b".") < count:
            raise Unreadable(f"{files[-1].name} lacks some of its values. Is it cut short?")
    return from_leaves(leaves)


def _fluent(path: Path, leaves: list[Leaf]) -> Contents:
    """Each zone is called ``name:kind``. Interior faces would be taken for walls."""
    zones = []
    for found, are_cells in ((leaves, True), (load("Fluent faces", path)["leaves"], False)):
        for leaf in (leaf for leaf in found if len(leaf.get("types", []))):
            name, _, kind = "".join(leaf["names"]).rpartition(":")
            if kind != "interior" and are_cells == (kind in ("", "fluid", "solid")):
                zones.append((leaf if are_cells else _faces(leaf)) | {"names": [name] * bool(name)})
    return from_leaves(zones)


def _fluent_cff(path: Path, leaves: list[Leaf]) -> Contents:
    """VTK does not tell the kind of a zone of faces."""
    with h5py.File(path, "r") as file:
        zones = file["meshes/1/faces/zoneTopology"]
        names = zones["name"][0].decode(errors="replace").split(";")
        is_interior = dict(zip(names, zones["zoneType"][()] == _INTERIOR, strict=False))
    kinds = [(leaf, is_interior.get("".join(leaf["names"]))) for leaf in leaves if "points" in leaf]
    return from_leaves([leaf if kind is None else _faces(leaf) for leaf, kind in kinds if not kind])


def _faces(leaf: Leaf) -> Leaf:
    """VTK gives Fluent's faces the type of some cell."""
    is_line = np.diff(leaf["cells"][0]) == 2
    return leaf | {"types": np.where(is_line, CELL_TYPES["line"], CELL_TYPES["polygon"])}


def _exodus_times(path: Path) -> list[float]:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            return list(file.get("time_whole", []))
    with path.open("rb") as stream:
        if stream.read(4) not in (b"CDF\1", b"CDF\2"):
            return []
    with netcdf_file(path, mmap=True) as file:  # which fails if it is cut short
        return file.variables["time_whole"][:].tolist() if "time_whole" in file.variables else []


def _exodus(leaves: list[Leaf]) -> Contents:
    """VTK gives each block and set copies of its nodes, which their numbers join again."""
    node_sets = [leaf for leaf in leaves if _is_node_set(leaf)]
    others = [leaf for leaf in leaves if not _is_node_set(leaf)]
    for leaf in others:
        leaf["field_data"] = {k: v for k, v in leaf["field_data"].items() if v.dtype.kind == "f"}
        for key in ("ids", "object_id", "element_side"):
            leaf.get("cell_data", {}).pop(key, None)
    whole = from_leaves(others)
    if len(whole.points):
        numbers = whole.point_fields.pop("ids")
        numbers, first, row = np.unique(numbers, return_index=True, return_inverse=True)
        whole.points = whole.points[first]
        whole.cells = whole.cells._replace(nodes=torch.from_numpy(row)[whole.cells.nodes])
        whole.point_fields = {name: value[first] for name, value in whole.point_fields.items()}
        whole.groups = {name: row[nodes] for name, nodes in whole.groups.items()}
        for leaf in node_sets:
            nodes = np.flatnonzero(np.isin(numbers, leaf["point_data"]["ids"]))
            whole.add_node_set(leaf["names"][-1], nodes)
    return whole


def _is_node_set(leaf: Leaf) -> bool:
    return "points" in leaf and {"ids", "element_side"}.isdisjoint(leaf["cell_data"])
