"""Times weights, ``pygno.read`` and wall distances, each at two sizes. Linux only."""

import argparse
import contextlib
import functools
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import igl
import meshio
import numpy as np
import pyvista
import torch
import trimesh
from measure import describe_machine, extra_bytes

import pygno
from pygno.io.reading import parse
from pygno.mesh.nearest.tree import SimplexTree
from pygno.transforms import AddBoundaryDistance

Save = Callable[[Path, meshio.Mesh], object]
PATIENCE = 1.5


def cube(cells: int, shuffled: bool = False) -> meshio.Mesh:
    """The unit cube as at least this many tetrahedra, with its inner nodes off the grid."""
    n, rng = int(np.ceil((cells / 6) ** (1 / 3))), np.random.default_rng(0)
    nodes = np.indices((n + 1,) * 3).reshape(3, -1).T
    points = (nodes + rng.uniform(-0.1, 0.1, nodes.shape) * (nodes % n > 0)) / n
    strides = itertools.permutations([(n + 1) ** 2, n + 1, 1])
    paths = np.cumsum([(0, *steps) for steps in strides], axis=1)
    index = (np.flatnonzero((nodes < n).all(1))[:, None, None] + paths).reshape(-1, 4)
    if shuffled:
        order = rng.permutation(len(points))
        points, index = points[order], order.argsort()[index[rng.permutation(len(index))]]
    return meshio.Mesh(points, {"tetra": index}, {"u": points[:, 0] ** 2})


def square(cells: int) -> meshio.Mesh:
    """The unit square as at least this many triangles, tilted out of its plane."""
    n, rng = int(np.ceil((cells / 2) ** (1 / 2))), np.random.default_rng(0)
    nodes = np.indices((n + 1,) * 2).reshape(2, -1).T
    points = (nodes + rng.uniform(-0.1, 0.1, nodes.shape) * (nodes % n > 0)) / n
    corners = np.array([[0, n + 1, n + 2], [0, n + 2, 1]])
    index = (np.flatnonzero((nodes < n).all(1))[:, None, None] + corners).reshape(-1, 3)
    return meshio.Mesh(points @ [[1, 0, 0], [0, 0.6, 0.8]], {"triangle": index})


def airfoil(nodes: int) -> meshio.Mesh:
    """About this many nodes, graded from an airfoil to a far field."""
    mesh = pygno.datasets.airfoil_mesh(round((nodes / 0.404) ** 0.5))
    points = np.pad(mesh.pos.double().numpy(), [(0, 0), (0, 1)])
    return meshio.Mesh(points, {"triangle": mesh.face.T.numpy()}, {"p": mesh.pressure.numpy()})


def box(nodes: int) -> meshio.Mesh:
    """About this many nodes in the cube, whose walls suit boxes that follow the axes."""
    return cube(6 * (round(nodes ** (1 / 3)) - 1) ** 3 - 1)


def bent_box(nodes: int) -> meshio.Mesh:
    """The same as a sector of a ring, with curved and slanted walls."""
    mesh = box(nodes)
    x, y, z = mesh.points.T
    mesh.points = np.column_stack([(1 + x) * np.cos(y), (1 + x) * np.sin(y), z + x * y / 2])
    return mesh


def by_meshio(kind: str, **options: object) -> Save:
    def save(path: Path, mesh: meshio.Mesh) -> None:
        # meshio's text Gmsh fields are unreadable, and the other text formats hold none.
        bare = meshio.Mesh(mesh.points, mesh.cells)
        with contextlib.redirect_stderr(io.StringIO()):
            (mesh if options.get("binary") else bare).write(path, kind, **options)

    return save


def by_pyvista(**options: object) -> Save:
    return lambda path, mesh: pyvista.from_meshio(mesh).save(path, **options)


def by_trimesh(path: Path, mesh: meshio.Mesh) -> None:
    trimesh.Trimesh(mesh.points, mesh.cells[0].data, process=False).export(path)


def by_pygno(path: Path, mesh: meshio.Mesh) -> None:
    pygno.write(path, pygno.from_cells(mesh.points, mesh.cells_dict))


def as_table(path: Path, mesh: meshio.Mesh) -> None:
    """With weights of its own, or the time would be that of a Delaunay triangulation."""
    table = np.column_stack([mesh.points, np.full(len(mesh.points), 1 / len(mesh.points))])
    np.savetxt(path, table, "%.9g", ",", header="x,y,z,quad_weight", comments="")


READERS: dict[str, Callable[[Path], object]] = {
    "meshio": meshio.read,
    "meshio.gmsh": meshio.gmsh.read,  # meshio.read would try ANSYS first.
    "pyvista": pyvista.read,
    "trimesh": functools.partial(trimesh.load, process=False),
    "trimesh, merging": trimesh.load,  # STL has no shared vertices until they are merged.
    "numpy.loadtxt": functools.partial(np.loadtxt, delimiter=",", skiprows=1),
}
# The label, the suffix, the mesh, what writes it, and the reader to compare with.
FILES: list[tuple[str, str, Callable[[int], meshio.Mesh], Save, str]] = [
    ("VTU, zlib", ".vtu", cube, by_pyvista(), "pyvista"),
    ("VTK, binary", ".vtk", cube, by_pyvista(), "pyvista"),
    ("VTK, text", ".vtk", cube, by_pyvista(binary=False), "pyvista"),
    ("Gmsh 4.1, binary", ".msh", cube, by_meshio("gmsh", binary=True), "meshio.gmsh"),
    ("Gmsh 4.1, text", ".msh", cube, by_meshio("gmsh", binary=False), "meshio.gmsh"),
    ("Gmsh 2.2, text", ".msh", cube, by_meshio("gmsh22", binary=False), "meshio.gmsh"),
    ("XDMF, gzip", ".xdmf", cube, by_meshio("xdmf"), "meshio"),
    ("SU2", ".su2", cube, by_pygno, "meshio"),
    ("Abaqus", ".inp", cube, by_meshio("abaqus"), "meshio"),
    ("Medit, text", ".mesh", cube, by_meshio("medit"), "meshio"),
    ("STL, binary", ".stl", square, by_trimesh, "trimesh, merging"),
    ("PLY, binary", ".ply", square, by_trimesh, "trimesh"),
    ("OBJ", ".obj", square, by_trimesh, "trimesh"),
    ("OFF", ".off", square, by_trimesh, "trimesh"),
    ("CSV", ".csv", lambda points: square(2 * points), as_table, "numpy.loadtxt"),
]
# Left to --all, since they would double the time of a run.
SLOW = ("VTK, text", "Gmsh 2.2, text", "Abaqus", "Medit, text", "OFF")


def medians(*runs: Callable[[], object], repeats: int) -> list[float]:
    """A slow call is not repeated once it has taken ``PATIENCE`` seconds in all."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(repeats):  # In turns, so that a slow spell of the machine falls on all.
        for run, own in zip(runs, times, strict=True):
            if sum(own) < PATIENCE:
                start = time.perf_counter()
                run()
                own.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def checked(run: Callable[[], pygno.MeshData]) -> Callable[[], pygno.MeshData]:
    """Warms the call up, and makes sure that it finds the measure of the cube or square."""
    torch.testing.assert_close(run().quad_weight.sum().item(), 1.0, rtol=1e-4, atol=0)
    return run


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def growth(folder: Path, cells: int, repeats: int) -> None:
    def weights(mesh: meshio.Mesh) -> Callable[[], pygno.MeshData]:
        return functools.partial(pygno.from_cells, mesh.points, mesh.cells_dict)

    def reading(mesh: meshio.Mesh) -> Callable[[], pygno.MeshData]:
        path = folder / f"{len(mesh.points)}.vtu"
        by_pyvista()(path, mesh)
        return functools.partial(pygno.read, path)

    row("workload", "tetrahedra", "seconds", "extra MB", "ns a cell", "bytes a cell")
    print("|---|--:|--:|--:|--:|--:|")
    for label, shuffled, prepare in [
        ("`from_cells`", False, weights),
        ("`from_cells`, shuffled", True, weights),
        ("`read`, VTU", False, reading),
    ]:
        meshes = [cube(size, shuffled) for size in (cells, 10 * cells)]
        runs = list(map(prepare, meshes))
        checked(runs[0])
        memories = [extra_bytes(functools.partial(checked, run)) for run in runs]
        times = medians(*runs, repeats=repeats)
        for mesh, seconds, memory in zip(meshes, times, memories, strict=True):
            m = len(mesh.cells[0])
            each = f"{1e9 * seconds / m:.0f}", f"{memory / m:.0f}"
            row(label, f"{m:,}", f"{seconds:.3g}", f"{memory / 1e6:,.0f}", *each)


def formats(folder: Path, cells: int, repeats: int, skipped: tuple[str, ...]) -> None:
    row("file", "MB", "reader", "its seconds", "`read`", "ratio", "parsing alone", "ratio")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for label, suffix, make, save, reader in FILES:
        if label in skipped:
            continue
        path = folder / f"mesh{suffix}"
        save(path, make(cells))
        ours = checked(functools.partial(pygno.read, path))
        others = (functools.partial(run, path) for run in (parse, READERS[reader]))
        *times, theirs = medians(ours, *others, repeats=repeats)
        size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        results = [text for own in times for text in (f"{own:.3g}", f"{own / theirs:.2f}")]
        row(label, f"{size:.0f}", reader, f"{theirs:.3g}", *results)
        for file in folder.iterdir():
            file.unlink()


def wall_row(label: str, path: Path, repeats: int) -> None:
    mesh = pygno.read(path, dtype=torch.float64)
    pos, sides = mesh.pos, pygno.mesh.surface(mesh).simplices
    wall_nodes, wall_sides = sides.unique(return_inverse=True)
    arrays = pos.numpy(), pos[wall_nodes].numpy(), wall_sides.numpy()

    def ours() -> torch.Tensor:
        return SimplexTree(pos[sides]).distance(pos)

    def libigl() -> torch.Tensor:
        return torch.from_numpy(igl.point_mesh_squared_distance(*arrays)[0]).sqrt()

    torch.testing.assert_close(ours(), libigl())
    runs = functools.partial(pygno.read, path), lambda: AddBoundaryDistance()(mesh), ours, libigl
    times = medians(*runs, repeats=repeats)
    sizes = f"{len(pos):,}", f"{len(sides):,}"
    row(label, *sizes, *(f"{own:.3g}" for own in times), f"{times[-1] / times[-2]:.1f}")


def walls(folder: Path, cells: int, repeats: int) -> None:
    """Reading, and the distance from each node to the boundary, with ``cells`` counting nodes."""
    searches = "`AddBoundaryDistance`", "its search alone", "libigl's", "times pygno's"
    row("mesh", "nodes", "sides", "`read`, VTU", *searches)
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for label, make in [("airfoil", airfoil), ("cube", box), ("bent cube", bent_box)]:
        for nodes in (cells // 10, cells):
            by_pyvista()(folder / "mesh.vtu", make(nodes))
            wall_row(label, folder / "mesh.vtu", repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--all", action="store_true", help="also time the slow text formats")
    parser.add_argument("--only", choices=["growth", "formats", "walls"], help="print one table")
    arguments = parser.parse_args()
    print(describe_machine("cpu"))
    tables = {
        "growth": growth,
        "formats": functools.partial(formats, skipped=() if arguments.all else SLOW),
        "walls": walls,
    }
    for table in [tables[arguments.only]] if arguments.only else tables.values():
        print()
        with tempfile.TemporaryDirectory() as scratch:
            table(Path(scratch), arguments.cells, arguments.repeats)
