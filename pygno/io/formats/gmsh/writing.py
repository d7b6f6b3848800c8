"""Binary Gmsh 2.2, which unlike 4.1 takes cells in any order and needs no geometric entities."""

import dataclasses
from pathlib import Path

import numpy as np

from pygno.io.connectivity import runs, select, tagged_cells
from pygno.io.contents import PATCH_PREFIX, Contents
from pygno.io.formats.gmsh.mesh import PHYSICAL, TYPES, stored_order

_NUMBERS = {name: number for number, name in TYPES.items()}


def write(path: Path, contents: Contents) -> None:
    cell_fields = contents.cell_fields_and_masks()
    tags = cell_fields.pop(PHYSICAL, np.zeros(len(contents.cells.size))).astype(np.int64).ravel()
    # A group is a physical group where it has the nodes of a tag, and a mask where it has not.
    groups, names = dict(contents.groups), []
    for (dim, tag), tagged in tagged_cells(contents.cells, tags).items():
        members = np.flatnonzero(np.bincount(select(contents.cells, tagged).nodes))
        fitting = (
            name
            for name, nodes in groups.items()
            if np.array_equal(nodes, members)
            and np.array_equal(contents.patches.get(name, tagged), tagged)
        )
        if name := next(fitting, None):
            cell_fields.pop(PATCH_PREFIX + name, None)
            names.append(f'{dim} {tag} "{name}"')
            del groups[name]
    point_fields = dataclasses.replace(contents, groups=groups).fields_and_masks()

    with path.open("wb") as file:

        def section(name: str, lines: list[object], *data: bytes) -> None:
            file.write("".join(f"{line}\n" for line in [f"${name}", *lines]).encode())
            file.writelines([*data, b"\n"] if data else [])
            file.write(f"$End{name}\n".encode())

        section("MeshFormat", ["2.2 1 8"], np.array(1, "<i4").tobytes())
        if names:
            section("PhysicalNames", [len(names), *names])
        section("Nodes", [len(contents.points)], _numbered(contents.xyz()))
        blocks = [
            _block(name, rows, index, tags[rows]) for name, rows, index in runs(contents.cells)
        ]
        section("Elements", [len(tags)], *blocks)
        for place, fields in (("NodeData", point_fields), ("ElementData", cell_fields)):
            for name, value in fields.items():
                table = value.reshape(len(value), -1)
                header = [1, f'"{name}"', 1, 0.0, 3, 0, table.shape[1], len(table)]
                section(place, header, _numbered(table))


def _numbered(values: np.ndarray) -> bytes:
    rows = np.empty(len(values), [("tag", "<i4"), ("values", "<f8", values.shape[1:])])
    rows["tag"], rows["values"] = np.arange(len(values)) + 1, values
    return rows.tobytes()


def _block(name: str, rows: slice, index: np.ndarray, tags: np.ndarray) -> bytes:
    if name not in _NUMBERS:
        raise ValueError(f"it has no {name} cells")
    nodes = index[:, stored_order(name).argsort()] + 1
    # Gmsh gives physical groups to whole entities, so each tag needs an entity of its own.
    table = np.column_stack([np.arange(rows.start, rows.stop) + 1, tags, abs(tags) + 1, nodes])
    return np.append([_NUMBERS[name], len(index), 2], table).astype("<i4").tobytes()
