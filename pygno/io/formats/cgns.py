"""CGNS, through VTK's reader."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from pygno.io.contents import Contents, Steps
from pygno.io.formats.vtk.data import Leaf, from_leaves, steps_of

FORMAT = "CGNS"


def read(path: Path) -> Steps:
    notes: list[str] = []
    return steps_of(
        FORMAT, path, functools.partial(_join, notes), functools.partial(_adapted, notes)
    )


def _join(notes: list[str], leaves: list[Leaf]) -> Contents:
    """The names run from the base through the zone to ``Internal``, or ``Patches`` and a patch."""
    for leaf in leaves:
        leaf["names"] = leaf["names"][3:] or leaf["names"][1:2]
        for key in ("Base/Zone", "ispatch", "issurface"):  # VTK's own
            leaf["field_data"].pop(key, None)
    contents = from_leaves(leaves)
    contents.notes += notes
    if leaves and "Skipping BC_t" in leaves[-1]["log"]:
        contents.notes.append("left out boundary conditions that VTK cannot read. Save it as HDF5")
    return contents


@contextlib.contextmanager
def _adapted(notes: list[str], path: Path) -> Iterator[Path]:
    """VTK knows no BCWall, BCInflow or ElementRange, and reads one solution at each location."""
    if not h5py.is_hdf5(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        for other in path.absolute().parent.glob("*.cgns"):  # which it may link to
            Path(folder, other.name).symlink_to(other)
        (copy := Path(folder, path.name)).unlink(missing_ok=True)
        with h5py.File(shutil.copyfile(path, copy), "r+") as file:
            for zone in _nodes(file, "CGNSBase_t", "Zone_t"):
                for condition in _nodes(zone, "ZoneBC_t", "BC_t"):
                    _adapt_condition(condition)
                    is_structured = zone[" data"].size > 3
                    if not is_structured and _location(condition) == b"Vertex":
                        notes.append(f"left out {condition.name!r}, which lists nodes, not faces")
                        del file[condition.name]
                if not any(
                    "FlowSolutionPointers" in n for n in _nodes(zone, "ZoneIterativeData_t")
                ):
                    notes += _unite(_nodes(zone, "FlowSolution_t"))
        yield copy


def _nodes(parent: h5py.Group, label: str, *further: str) -> list[h5py.Group]:
    found = [n for n in parent.values() if n is not None and n.attrs.get("label") == label.encode()]
    return [n for node in found for n in _nodes(node, *further)] if further else found


def _location(node: h5py.Group) -> bytes:
    return node["GridLocation/ data"][()].tobytes() if "GridLocation" in node else b"Vertex"


def _set(node: h5py.Group, text: bytes) -> None:
    node.pop(" data", None)
    node[" data"] = np.frombuffer(text, np.int8)


def _adapt_condition(node: h5py.Group) -> None:
    for old, new in (("ElementRange", "PointRange"), ("ElementList", "PointList")):
        if old in node:
            node.move(old, new)
            node[new].attrs.modify("name", new.encode())
            location = node.require_group("GridLocation")
            own = {"name": b"GridLocation", "label": b"GridLocation_t", "type": b"C1"}
            for key, value in node.attrs.items():
                location.attrs.create(key, own.get(key, value), dtype=node.attrs.get_id(key).dtype)
            _set(location, b"FaceCenter")
    _set(node, b"FamilySpecified" if "FamilyName" in node else b"BCDirichlet")


def _unite(solutions: list[h5py.Group]) -> Iterator[str]:
    first: dict[bytes, h5py.Group] = {}
    for node in solutions:
        whole = first.setdefault(_location(node), node)
        for array in _nodes(node, "DataArray_t") if whole is not node else []:
            name = array.name.rpartition("/")[2]
            if whole.pop(name, None) is not None:
                yield f"several of its solutions hold {name!r}, and this is the last"
            whole[name] = array
