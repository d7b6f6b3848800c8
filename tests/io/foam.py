"""Writes tiny OpenFOAM cases: a planar mesh of polygons, one cell thick. Use ``import foam``."""

import gzip
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np


def rectangle(nx=4, ny=3, width=1.0, height=1.0):
    """The nodes and the anticlockwise quads of a grid."""
    pos = [(width * i / nx, height * j / ny) for j in range(ny + 1) for i in range(nx + 1)]
    first = [j * (nx + 1) + i for j in range(ny) for i in range(nx)]
    return np.array(pos), [[k, k + 1, k + nx + 2, k + nx + 1] for k in first]


def channel(x, y):
    """Names the side at x = 0 ``inlet``, that at y = 0 ``wall``, and the rest ``far``."""
    return "inlet" if x == 0 else "wall" if y == 0 else "far"


def write_case(
    path,
    times=None,
    *,
    mesh=None,
    patch_of=channel,
    zero_gradient=(),
    baffle=lambda x, y: False,
    planes="empty",
    axes=(0, 1, 2),
    processors=1,
    compressed=False,
):
    """Writes a case and returns its path.

    Args:
        path: Its directory.
        times: ``{time: {name: f(x, y)}}``, where ``f`` gives a number or three at the mean of the
            nodes of a cell or face. Without any, the case has only constant/ and system/.
        mesh: Nodes ``[n, 2]`` and anticlockwise polygons. By default ``rectangle()``.
        patch_of: The name of the patch, from the middle of a side of the boundary.
        zero_gradient: The patches that store no values.
        baffle: Which inner sides are the patches ``master`` and ``slave``, from their middles.
        planes: The type of the patch ``planes``, which lies at z = 0 and z = 0.1.
        axes: Which of x, y and z each stored coordinate is. It must be a cyclic order.
        processors: Among how many the cells are shared, in their order.
        compressed: Whether the files are gzipped.
    """
    path, (pos, polygons) = Path(path), mesh or rectangle()
    pos = np.asarray(pos, float)
    _write(path / "system/controlDict", "dictionary", "deltaT 1; writeInterval 1;", False)
    rank = np.arange(len(polygons)) * processors // len(polygons)
    left_of = {side: cell for cell, loop in enumerate(polygons) for side in _sides(loop)}
    names = [patch_of(*pos[[a, b]].mean(0)) for a, b in left_of if (b, a) not in left_of]
    if any(baffle(*pos[list(side)].mean(0)) for side in left_of):
        names += ["master", "slave"]
    for part in range(processors):
        root = path / f"processor{part}" if processors > 1 else path
        cells = np.flatnonzero(rank == part).tolist()
        inner, patches = [], defaultdict(list, {name: [] for name in [*names, "planes"]})
        for cell in cells:
            loop, n = list(polygons[cell]), len(pos)
            patches["planes"] += [(loop[::-1], cell), ([k + n for k in loop], cell)]
            for a, b in _sides(loop):
                face, other = ([a, b, b + n, a + n], cell), left_of.get((b, a))
                if other is None:
                    patches[patch_of(*pos[[a, b]].mean(0))].append(face)
                elif baffle(*pos[[a, b]].mean(0)):
                    patches["master" if cell < other else "slave"].append(face)
                elif rank[other] != part:
                    patches[f"procBoundary{part}to{rank[other]}"].append(face)
                elif cell < other:
                    inner.append((*face, other))
        inner.sort(key=lambda face: face[1:])
        points = np.vstack([np.column_stack([pos, np.full(len(pos), z)]) for z in (0, 0.1)])
        files = _mesh_files(points[:, axes], cells, inner, patches, planes)
        for name, (kind, body) in files.items():
            _write(root / "constant/polyMesh" / name, kind, body, compressed)
        for time, fields in (times or {}).items():
            for name, function in fields.items():
                loops = [polygons[cell] for cell in cells]
                text = _field(function, points, loops, patches, planes, zero_gradient)
                _write(root / f"{time:g}" / name, *text, compressed)
    return path


def _sides(loop):
    return itertools.pairwise([*loop, loop[0]])


def _mesh_files(points, cells, inner, patches, planes):
    faces = [*inner, *itertools.chain(*patches.values())]
    used = sorted({node for face in faces for node in face[0]})
    node, cell = ({old: new for new, old in enumerate(kept)} for kept in (used, cells))
    entries, start = [], len(inner)
    for name, members in patches.items():
        kind = planes if name == "planes" else "processor" if "procB" in name else "patch"
        entries.append(f"{name} {{ type {kind}; nFaces {len(members)}; startFace {start}; }}")
        start += len(members)
    loops = [f"{len(face[0])}{_entry([node[k] for k in face[0]])}" for face in faces]
    return {
        "points": ("vectorField", _list(map(_entry, points[used]))),
        "faces": ("faceList", _list(loops)),
        "owner": ("labelList", _list(cell[face[1]] for face in faces)),
        "neighbour": ("labelList", _list(cell[face[2]] for face in inner)),
        "boundary": ("polyBoundaryMesh", _list(entries)),
    }


def _field(function, points, loops, patches, planes, zero_gradient):
    kind = "vector" if np.ndim(function(*points[loops[0], :2].mean(0))) else "scalar"

    def values(loops):
        rows = (_entry(function(*points[loop, :2].mean(0))) for loop in loops)
        return f"nonuniform List<{kind}> {_list(rows)};"

    body = f"dimensions [0 0 0 0 0 0 0];\ninternalField {values(loops)}\nboundaryField {{\n"
    for name, faces in patches.items():
        if name == "planes" and planes == "empty":
            body += f"{name} {{ type empty; }}\n"
        elif name in zero_gradient:
            body += f"{name} {{ type zeroGradient; }}\n"
        else:
            body += f"{name} {{ type fixedValue; value {values(face[0] for face in faces)} }}\n"
    return f"vol{kind.title()}Field", body + "}"


def _entry(value):
    return f"({' '.join(map(str, value))})" if np.ndim(value) else str(value)


def _list(entries):
    rows = list(map(str, entries))
    return "\n".join([str(len(rows)), "(", *rows, ")"])


def _write(file, kind, body, compressed):
    file.parent.mkdir(parents=True, exist_ok=True)
    text = f"FoamFile {{ version 2.0; format ascii; class {kind}; object {file.name}; }}\n{body}\n"
    if compressed:
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(text.encode()))
    else:
        file.write_text(text)
