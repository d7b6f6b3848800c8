"""Writes tiny result files as solvers do. Use ``import solver_files``."""

import contextlib
import itertools

import h5py
import numpy as np
from scipy.io import netcdf_file

CUBE = np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))], float)


def ensight(folder):
    """A 2 x 1 rectangle with an inlet at x = 0. At the times 0.5 and 2, p is t + x."""

    def lines(*rows):
        return "".join(f"{row}\n" for row in rows)

    def reals(values):
        return lines(*(f"{value:12.5e}" for value in values))

    def integers(*rows):
        return lines(*("".join(f"{k:10d}" for k in np.atleast_1d(row)) for row in rows))

    parts = {
        "fluid": (CUBE[:4] * [2, 1, 1], "quad4", [1, 2, 3, 4]),
        "inlet": (CUBE[[0, 3]], "bar2", [1, 2]),
    }
    text = lines("a rectangle", "by the tests", "node id off", "element id off")
    for number, (name, (pos, kind, cell)) in enumerate(parts.items(), 1):
        text += f"part\n{integers(number)}{name}\ncoordinates\n{integers(len(pos))}"
        text += f"{reals(pos.T.ravel())}{kind}\n{integers(1, cell)}"
    (folder / "a.geo").write_text(text)
    for step, time in enumerate((0.5, 2)):
        blocks = (
            f"part\n{integers(number)}coordinates\n{reals(time + pos[:, 0])}"
            for number, (pos, _, _) in enumerate(parts.values(), 1)
        )
        (folder / f"a.p{step}").write_text("p\n" + "".join(blocks))
    (folder / "a.case").write_text(
        "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: a.geo\nVARIABLE\nscalar per node: 1 p a.p*\n"
        "TIME\ntime set: 1\nnumber of steps: 2\nfilename start number: 0\nfilename increment: 1\n"
        "time values: 0.5 2\n"
    )
    return folder / "a.case"


def fluent(path):
    """Two unit squares, listed by their faces alone: an inlet at x = 0, and walls."""
    path.write_text(
        '(0 "two squares")\n(2 2)\n(10 (0 1 6 0 2))\n(12 (0 1 2 0))\n(13 (0 1 7 0))\n'
        "(10 (1 1 6 1 2)(\n0 0\n1 0\n2 0\n0 1\n1 1\n2 1\n))\n(12 (2 1 2 1 3))\n"
        "(13 (3 1 1 2 2)(\n2 5 1 2\n))\n(13 (4 2 2 a 2)(\n4 1 1 0\n))\n"
        "(13 (5 3 7 3 2)(\n1 2 1 0\n2 3 2 0\n3 6 2 0\n6 5 2 0\n5 4 1 0\n))\n"
        "(45 (2 fluid air)())\n(45 (3 interior inside)())\n(45 (4 velocity-inlet inlet)())\n"
        "(45 (5 wall walls)())\n"
    )
    return path


def _node(parent, name, label, data=None):
    group = parent.create_group(name, track_order=True)
    data = np.frombuffer(data.encode(), np.int8) if isinstance(data, str) else data
    kind = (
        "MT"
        if data is None
        else {"i1": "C1", "i4": "I4", "f4": "R4", "f8": "R8"}[data.dtype.str[1:]]
    )
    _describe(group, name, label, kind)
    if data is not None:
        group[" data"] = data
    return group


def _describe(group, name, label, kind):
    for key, value, size in (("name", name, 33), ("label", label, 33), ("type", kind, 3)):
        group.attrs.create(key, value.encode(), dtype=f"S{size}")
    group.attrs["flags"] = np.int32([1])


@contextlib.contextmanager
def _cgns_file(path):
    with h5py.File(path, "w", track_order=True) as file:
        _describe(file, "HDF5 MotherNode", "Root Node of HDF5 File", "MT")
        file[" format"] = np.frombuffer(b"IEEE_LITTLE_32\0", np.int8)
        file[" hdf5version"] = np.frombuffer(b"HDF5 Version 1.10.0".ljust(33, b"\0"), np.int8)
        _node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.float32([3.4]))
        yield _node(file, "Base", "CGNSBase_t", np.int32([3, 3]))


def cgns(path):
    """Two structured zones, each a unit cube, with T = x at the nodes and an inlet at x = 0."""

    with _cgns_file(path) as base:
        for shift, name in enumerate(("front", "back")):
            zone = _node(base, name, "Zone_t", np.int32([[2] * 3, [1] * 3, [0] * 3]))
            _node(zone, "ZoneType", "ZoneType_t", "Structured")
            z, y, x = np.mgrid[:2, :2, :2].astype(float)
            grid = _node(zone, "GridCoordinates", "GridCoordinates_t")
            for axis, values in zip("XYZ", (x + shift, y, z), strict=True):
                _node(grid, f"Coordinate{axis}", "DataArray_t", values)
            _node(_node(zone, "Solution", "FlowSolution_t"), "T", "DataArray_t", x + shift)
            if not shift:
                inlet = _node(_node(zone, "ZoneBC", "ZoneBC_t"), "inlet", "BC_t", "BCInflow")
                _node(inlet, "PointRange", "IndexRange_t", np.int32([[1, 1, 1], [1, 2, 2]]))
    return path


def unstructured_cgns(path, listing):
    """A cube whose bottom is a BCWall, with p and k in two solutions on the cell."""
    with _cgns_file(path) as base:
        zone = _node(base, "zone", "Zone_t", np.int32([[8], [1], [0]]))
        _node(zone, "ZoneType", "ZoneType_t", "Unstructured")
        grid = _node(zone, "GridCoordinates", "GridCoordinates_t")
        for axis, values in zip("XYZ", CUBE.T, strict=True):
            _node(grid, f"Coordinate{axis}", "DataArray_t", values)
        for number, (kind, nodes) in enumerate([(17, range(1, 9)), (7, [1, 4, 3, 2])], 1):
            section = _node(zone, f"section {number}", "Elements_t", np.int32([kind, 0]))
            _node(section, "ElementRange", "IndexRange_t", np.int32([number, number]))
            _node(section, "ElementConnectivity", "DataArray_t", np.int32(nodes))
        wall = _node(_node(zone, "ZoneBC", "ZoneBC_t"), "floor", "BC_t", "BCWall")
        _node(wall, listing, "IndexRange_t", np.int32([[2], [2]]))
        if listing == "PointRange":
            _node(wall, "GridLocation", "GridLocation_t", "FaceCenter")
        for name, value in (("p", 3.0), ("k", 4.0)):
            solution = _node(zone, f"solution {name}", "FlowSolution_t")
            _node(solution, "GridLocation", "GridLocation_t", "CellCenter")
            _node(solution, name, "DataArray_t", np.array([value]))
    return path


def fluent_cube(path):
    """One hexahedron. Its faces have four nodes, as a tetrahedron has."""
    nodes = "".join(f"{x} {y} {z}\n" for x, y, z in CUBE)
    path.write_text(
        f"(2 3)\n(10 (0 1 8 0 3))\n(12 (0 1 1 0))\n(13 (0 1 6 0))\n(10 (1 1 8 1 3)(\n{nodes}))\n"
        "(12 (2 1 1 1 4))\n(13 (3 1 1 a 4)(\n1 2 3 4 1 0\n))\n(13 (4 2 6 3 4)(\n8 7 6 5 1 0\n"
        "5 6 2 1 1 0\n6 7 3 2 1 0\n7 8 4 3 1 0\n8 5 1 4 1 0\n))\n"
        "(45 (2 fluid air)())\n(45 (3 velocity-inlet inlet)())\n(45 (4 wall walls)())\n"
    )
    return path


def exodus(path, kind="HEX8", times=(0.0, 0.1, 0.2)):
    """The unit cube. u is the step's number, side set 7 is z = 1, and node set 3 the origin."""
    # Exodus lists the upright edges before those of the top.
    ring = list(itertools.pairwise([0, 1, 2, 3, 0]))
    edges = [*ring, *((k, k + 4) for k in range(4)), *((a + 4, b + 4) for a, b in ring)]
    pos = np.vstack([CUBE, CUBE[edges].mean(1)]) if kind == "HEX20" else CUBE
    with netcdf_file(path, "w") as file:
        file.title, file.floating_point_word_size, file.file_size = (
            "a cube",
            np.int32(8),
            np.int32(1),
        )
        file.api_version = file.version = np.float32(5.1)
        sizes = {"time_step": None, "len_string": 33, "len_name": 33, "len_line": 81, "four": 4}
        sizes |= {"num_dim": 3, "num_nodes": len(pos), "num_nod_per_el1": len(pos)}
        ones = "elem el_blk el_in_blk1 nod_var side_sets side_ss1 node_sets nod_ns1"
        for name, size in (sizes | {f"num_{name}": 1 for name in ones.split()}).items():
            file.createDimension(name, size)

        def variable(name, dims, values):
            values = np.asarray(values)
            stored = file.createVariable(
                name, {"f": "d", "i": "i", "S": "c"}[values.dtype.kind], dims.split()
            )
            stored[:] = values
            return stored

        variable("time_whole", "time_step", times)
        for axis, values in zip("xyz", pos.T, strict=True):
            variable(f"coord{axis}", "num_nodes", values)
        for key, count, number in (
            ("eb", "el_blk", 1),
            ("ss", "side_sets", 7),
            ("ns", "node_sets", 3),
        ):
            variable(f"{key}_status", f"num_{count}", [1])
            variable(f"{key}_prop1", f"num_{count}", [number]).name = "ID"
        nodes = [np.arange(len(pos)) + 1]
        variable("connect1", "num_el_in_blk1 num_nod_per_el1", nodes).elem_type = kind
        variable("elem_ss1", "num_side_ss1", [1])
        variable("side_ss1", "num_side_ss1", [6])
        variable("node_ns1", "num_nod_ns1", [1])
        variable(
            "name_nod_var", "num_nod_var len_name", [np.frombuffer(b"u".ljust(33, b"\0"), "S1")]
        )
        variable("vals_nod_var1", "time_step num_nodes", np.outer([0.0, 1, 2], np.ones(len(pos))))
    return path


def calculix(folder, name="a", length=2.0, load=1.0):
    """A bar of one brick, stretched by ``load`` x, and a deck whose set FIXED is x = 0."""
    pos, numbers = CUBE * [length, 1, 1], range(10, 90, 10)

    def rows(values):
        return "".join(
            f" -1{number:10d}{''.join(f'{value:12.5E}' for value in row)}\n"
            for number, row in zip(numbers, values, strict=True)
        )

    text = f"    1C\n    2C{8:30d}{1:38d}\n{rows(pos)} -3\n    3C{1:30d}{1:38d}\n"
    text += f" -1{1:10d}{1:5d}{0:5d}{1:5d}\n -2{''.join(f'{k:10d}' for k in numbers)}\n -3\n"
    text += (
        f"    1PSTEP{1:26d}{1:12d}{1:12d}\n  100CL  101 1.000000000{8:12d}{0:22d}{1:5d}{1:12d}\n"
    )
    text += " -4  DISP        4    1\n"
    text += "".join(f" -5  D{k}          1    2{k:5d}    0\n" for k in (1, 2, 3))
    text += f" -5  ALL         1    2    0    0    1ALL\n{rows(load * pos * [1, 0, 0])} -3\n 9999\n"
    (folder / f"{name}.frd").write_text(text)
    nodes = "".join(f"{k}, {x}, {y}, {z}\n" for k, (x, y, z) in zip(numbers, pos, strict=True))
    (folder / f"{name}.inp").write_text(
        f"*NODE\n{nodes}*ELEMENT, TYPE=C3D8\n1, {', '.join(map(str, numbers))}\n"
        "*NSET, NSET=FIXED\n10, 40, 50, 80\n"
    )
    return folder / f"{name}.frd"
