"""The result files of EnSight, Fluent, CGNS, Exodus and Tecplot, through VTK's readers."""

import functools
import re
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from scipy.io import netcdf_file

from pygno.cells.elements import CELL_TYPES
from pygno.io import foreign
from pygno.io.blocks import Block, join_blocks
from pygno.io.contents import Contents, Steps, Unreadable, text_of
from pygno.io.formats import suffix_of
from pygno.io.vtk_data import Leaf, blocks_of, from_leaves, steps_of
from pygno.io.vtk_process import load

FORMAT = "solver output"

_LINE, _POLYGON = CELL_TYPES["line"], CELL_TYPES["polygon"]
_INTERIOR = 2  # Fluent's number for that kind of zone
_END = "the end of the file"


def read(path: Path) -> Steps:
    match suffix_of(path):
        case ".case" | ".encas":
            return steps_of("EnSight", path, from_leaves)
        case ".cas" | ".msh":
            return steps_of("Fluent", path, functools.partial(_fluent, path))
        case ".cas.h5" | ".msh.h5":
            return steps_of("Fluent CFF", path, functools.partial(_fluent_cff, path))
        case ".cgns":
            return steps_of("CGNS", path, functools.partial(_cgns, path))
        case ".dat" | ".tec":
            return _tecplot(path)
    with path.open("rb") as file:
        if file.read(4) in (b"CDF\1", b"CDF\2"):  # VTK would fill one that is cut short with zeros.
            netcdf_file(path, mmap=True).close()
    return steps_of("Exodus", path, _exodus)


def write(path: Path, contents: Contents) -> None:
    if suffix_of(path) not in (".dat", ".tec", ".e", ".exo", ".ex2"):
        raise ValueError("it is only read")
    foreign.write(path, contents)


def _fluent(path: Path, leaves: list[Leaf]) -> Contents:
    """Each zone is called ``name:kind``. Interior faces would be taken for walls."""
    zones = []
    for found, are_cells in ((leaves, True), (load("Fluent faces", path)["leaves"], False)):
        for leaf in (leaf for leaf in found if len(leaf.get("types", []))):
            name, _, kind = "".join(leaf["names"]).rpartition(":")
            if kind != "interior" and are_cells == (kind in ("", "fluid", "solid")):
                zones.append(leaf | {"names": [name] * bool(name)})
    return from_leaves(zones)


def _fluent_cff(path: Path, leaves: list[Leaf]) -> Contents:
    """VTK does not tell the kind of a zone of faces, and gives those the type of some cell."""
    with h5py.File(path, "r") as file:
        zones = file["meshes/1/faces/zoneTopology"]
        names = zones["name"][0].decode(errors="replace").split(";")
        is_interior = dict(zip(names, zones["zoneType"][()] == _INTERIOR, strict=False))
    for leaf in leaves:
        if "points" in leaf and "".join(leaf["names"]) in is_interior:
            leaf["types"] = np.where(np.diff(leaf["cells"][0]) == 2, _LINE, _POLYGON)
    return from_leaves([leaf for leaf in leaves if not is_interior.get("".join(leaf["names"]))])


def _cgns(path: Path, leaves: list[Leaf]) -> Contents:
    """The names run from the base through the zone to ``Internal``, or ``Patches`` and a patch."""
    for leaf in leaves:
        leaf["names"] = leaf["names"][3:] or leaf["names"][1:2]
        for key in ("Base/Zone", "ispatch"):  # VTK's own
            leaf["field_data"].pop(key, None)
    notes, known = [], {name for leaf in leaves for name in leaf["names"]}
    if leaves and "Skipping BC_t" in leaves[-1]["log"]:  # It knows few kinds, and no BCWall.
        try:
            for leaf in load("Exodus", path)["leaves"]:
                if "points" in leaf and known.isdisjoint(leaf["names"]):
                    leaves.insert(-1, leaf | {"point_data": {}, "cell_data": {}, "field_data": {}})
        except Unreadable:
            notes.append("left out the boundary conditions that name no family")
    contents = from_leaves(leaves)
    contents.notes += notes
    return contents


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


def _tecplot(path: Path) -> Steps:
    """VTK takes what is missing for zeros, ``1D5`` for 1, and all times for one mesh."""
    text = re.sub(r"(?<=[\d.])[dD](?=[-+]?\d+(?:[\s,]|\Z))", "E", text_of(path))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_text(f'{text}\nTITLE="{_END}"\n\n', "utf-8")
        answer = load("Tecplot", copy)
    if answer["title"] != _END:
        raise Unreadable("its zones do not hold as many values as they declare. Is it cut short?")
    zones = re.split(r"(?im)^\s*ZONE\b", text)[1:]
    stamps = [re.search(r"(?i)SOLUTIONTIME\s*=\s*([-+.\dE]+)", zone) for zone in zones]
    times = [stamp and float(stamp[1]) for stamp in stamps]

    def at(time: float) -> Contents:
        blocks: list[Block] = blocks_of(answer["leaves"])
        now = [block for block, own in zip(blocks, times, strict=True) if own in (None, time)]
        return (join_blocks(now) if len(now) > 1 else now[0].contents).at(time)

    return [functools.partial(at, t) for t in sorted({t for t in times if t is not None}) or [0.0]]
