"""Gmsh 2.2 and 4.1, through meshio."""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import meshio
import numpy as np

from pygno.io.contents import Contents, Unreadable, meshio_contents

FORMAT = "Gmsh"


def read(path: Path) -> Contents:
    raw = path.read_bytes()
    header = re.search(rb"\$MeshFormat\s+(2|4\.1)\S*\s+([01])\s+(\d)", raw)
    if not header:
        raise Unreadable("it has no $MeshFormat header of Gmsh version 2.2 or 4.1.")
    last = re.search(rb"\$End(\w+)\s*\Z", raw[-4096:])
    if not (last and re.search(rb"\$%s\s" % last[1], raw)):
        raise Unreadable("its last section has no end. The file is cut short.")
    mesh = _parse(path)
    contents = meshio_contents(mesh)
    contents.point_fields.pop("gmsh:dim_tags", None)
    contents.cell_fields.pop("gmsh:geometrical", None)

    binary = header[2] == b"1"
    if header[1] == b"4.1":
        tags = _tags_41(path, raw, mesh, binary, np.dtype(f"u{int(header[3])}"))
    else:
        tags = _tags_22(raw, contents, binary)
    if tuple(map(len, tags)) != (len(contents.points), len(contents.cells.size)):
        raise Unreadable("it does not hold as many nodes and elements as it declares.")
    _order_by_tag(contents.point_fields, _sections(raw, b"NodeData"), tags[0], binary)
    _order_by_tag(contents.cell_fields, _sections(raw, b"ElementData"), tags[1], binary)
    return contents


def _parse(path: Path) -> Any:
    # meshio prints its doubts.
    with contextlib.redirect_stderr(io.StringIO()) as doubts:
        try:
            mesh = meshio.gmsh.read(path)
        except ValueError as error:
            if "gmsh:physical" not in str(error):
                raise
            raise Unreadable(
                "only some of its elements are in physical groups, which is not supported. "
                "Save it with Mesh.SaveAll = 0."
            ) from error
    if "closed" in doubts.getvalue():
        raise Unreadable("one of its sections has no end.")
    return mesh


def _sections(raw: bytes, name: bytes) -> list[bytes]:
    bodies = re.split(rb"\$%s[ \t\r]*\n" % name, raw)[1:]
    return [body[: body.index(b"$End" + name)] for body in bodies]


def _tags_22(raw: bytes, contents: Contents, binary: bool) -> list[np.ndarray]:
    """The file's numbers for its nodes and for its elements, which meshio discards."""
    if binary:
        return [np.arange(len(rows)) + 1 for rows in (contents.points, contents.cells.size)]
    tables = (_sections(raw, name)[0] for name in (b"Nodes", b"Elements"))
    return [np.array(re.findall(rb"\n[ \t]*(\d+)", table), np.int64) for table in tables]


def _tags_41(path: Path, raw: bytes, mesh: Any, binary: bool, size_t: np.dtype) -> list[np.ndarray]:
    """The same for version 4.1, which lists nodes and elements in blocks."""
    with path.open("rb") as file:

        def take(count: int, dtype: Any = size_t) -> np.ndarray:
            return np.fromfile(file, dtype, count, sep="" if binary else " ")

        def block_sizes(section: bytes) -> Iterator[int]:
            file.seek(raw.index(b"\n", raw.index(section)) + 1)
            for _ in range(take(4)[0]):
                take(3, np.int32)
                yield int(take(1)[0])

        nodes = []
        for n in block_sizes(b"$Nodes"):
            nodes.append(take(n))
            take(3 * n, np.float64)
        widths = (1 + block.data.shape[1] for block in mesh.cells)
        sizes = zip(block_sizes(b"$Elements"), widths, strict=True)
        return [np.concatenate(nodes), np.concatenate([take(m * k)[::k] for m, k in sizes])]


def _order_by_tag(
    fields: dict[str, np.ndarray], sections: list[bytes], tags: np.ndarray, binary: bool
) -> None:
    """Gives each value to the node or element that it names. meshio goes by position."""
    seen = set()
    for section in sections:
        lines = io.BytesIO(section)
        strings, _, _ = ([next(lines) for _ in range(int(next(lines)))] for _ in range(3))
        name = strings[0].decode().strip().replace('"', "")
        if name in seen:
            raise Unreadable(f"field {name!r} has several time steps, which is not supported.")
        seen.add(name)
        # meshio has checked that binary values are numbered from one.
        given = np.arange(len(tags)) + 1 if binary else np.loadtxt(lines, int, usecols=0, ndmin=1)
        if not np.array_equal(np.sort(given), np.sort(tags)):
            raise Unreadable(f"field {name!r} does not cover the mesh, which is not supported.")
        fields[name] = fields[name][given.argsort()[tags.argsort().argsort()]]
