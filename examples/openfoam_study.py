"""Writes airfoils in exact potential flow as OpenFOAM cases, to try pygno without a solver."""

import argparse
from pathlib import Path

import numpy as np

import pygno


def write_file(path: Path, kind: str, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    header = f"FoamFile {{ version 2.0; format ascii; class {kind}; object {path.name}; }}"
    path.write_text(f"{header}\n{body}\n")


def listed(rows: object, counted: bool = False) -> str:
    """An OpenFOAM list of numbers, of vectors, or of faces, which begin with their size."""
    items = [
        f"{len(row) if counted else ''}({' '.join(map(str, row))})" if np.ndim(row) else str(row)
        for row in rows
    ]
    return f"{len(items)}\n(\n" + "\n".join(items) + "\n)"


def write_case(folder: Path, airfoil: pygno.MeshData) -> None:
    """The triangles become one layer of prisms between two `empty` planes."""
    pos, triangles, n = airfoil.pos.numpy(), airfoil.face.T.tolist(), airfoil.num_nodes
    left_of = {(t[k - 1], t[k]): cell for cell, t in enumerate(triangles) for k in range(3)}
    inner, patches = [], {"wall": [], "far_field": [], "planes": []}
    for (a, b), cell in left_of.items():
        face = [a, b, b + n, a + n], cell
        if (b, a) not in left_of:
            patches["wall" if airfoil.group_wall[a] else "far_field"].append(face)
        elif cell < left_of[b, a]:
            inner.append((*face, left_of[b, a]))
    for cell, corners in enumerate(triangles):
        patches["planes"] += [(corners[::-1], cell), ([k + n for k in corners], cell)]
    faces, boundary = sorted(inner, key=lambda face: face[1:]), ""
    neighbours = [face[2] for face in faces]
    for (name, own), kind in zip(patches.items(), ("wall", "patch", "empty"), strict=True):
        boundary += f"{name} {{ type {kind}; nFaces {len(own)}; startFace {len(faces)}; }}\n"
        faces += own

    mesh = folder / "constant" / "polyMesh"
    points = np.vstack([np.column_stack([pos, np.full(n, z)]) for z in (0, 0.1)])
    write_file(folder / "system" / "controlDict", "dictionary", "deltaT 1; writeInterval 1;")
    write_file(mesh / "points", "vectorField", listed(points))
    write_file(mesh / "faces", "faceList", listed([face[0] for face in faces], counted=True))
    write_file(mesh / "owner", "labelList", listed([face[1] for face in faces]))
    write_file(mesh / "neighbour", "labelList", listed(neighbours))
    write_file(mesh / "boundary", "polyBoundaryMesh", f"3\n(\n{boundary})")

    velocity = np.pad(airfoil.velocity.numpy(), ((0, 0), (0, 1)))
    for name, kind, nodal in ("p", "scalar", airfoil.pressure.numpy()), ("U", "vector", velocity):
        body = f"dimensions [0 {'2 -2' if name == 'p' else '1 -1'} 0 0 0 0];\n"
        body += f"internalField nonuniform List<{kind}> {listed(nodal[triangles].mean(1))};\n"
        body += "boundaryField {\nplanes { type empty; }\n"
        for patch in ("wall", "far_field"):
            values = listed(nodal[[face[0][:2] for face in patches[patch]]].mean(1))
            body += f"{patch} {{ type calculated; value nonuniform List<{kind}> {values}; }}\n"
        write_file(folder / "1" / name, f"vol{kind.title()}Field", body + "}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int, default=80)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), ["case,aoa,CL"]
    for k, airfoil in enumerate(pygno.datasets.Airfoils(arguments.cases, seed=arguments.seed)):
        write_case(arguments.folder / f"case_{k:03}", airfoil)
        rows.append(f"case_{k:03},{airfoil.case_aoa.item():.6g},{airfoil.case_CL.item():.6g}")
    (arguments.folder / "cases.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
