"""Named groups and curved cells, as each format spells them."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pygno

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GMSH = "$MeshFormat\n{} 0 8\n$EndMeshFormat\n$PhysicalNames\n2\n"
GMSH += '1 1 "left wall"\n2 1 "all"\n$EndPhysicalNames\n'
SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
CASES = {
    # With SaveAll, the bottom edge is saved though it is in no group.
    "41.msh": (
        GMSH.format(4.1) + "$Entities\n0 2 1 0\n1 0 0 0 0 1 0 1 -1 0\n2 0 0 0 1 0 0 0 0\n"
        "1 0 0 0 1 1 0 2 1 5 0\n$EndEntities\n"
        f"$Nodes\n1 4 1 4\n2 1 0 4\n1\n2\n3\n4\n{SQUARE}$EndNodes\n$Elements\n3 3 1 3\n"
        "1 1 1 1\n1 1 4\n1 2 1 1\n2 1 2\n2 1 3 1\n3 1 2 3 4\n$EndElements\n",
        {"left wall": [0, 3], "all": [0, 1, 2, 3], "surface_5": [0, 1, 2, 3]},
    ),
    "22.msh": (
        GMSH.format(2.2) + "$Nodes\n4\n1 0 0 0\n2 1 0 0\n3 1 1 0\n4 0 1 0\n$EndNodes\n"
        "$Elements\n3\n1 3 2 1 1 1 2 3 4\n2 1 0 1 2\n3 1 3 1 1 0 1 4\n$EndElements\n",
        {"left wall": [0, 3], "all": [0, 1, 2, 3]},
    ),
    "a.su2": (
        "NDIME= 2\nNELEM= 1\n9 0 1 2 3\nNPOIN= 4\n0 0\n1 0\n1 1\n0 1\nNMARK= 2\n"
        "MARKER_TAG= Inlet\nMARKER_ELEMS= 1\n3 0 3\nMARKER_TAG= wall\nMARKER_ELEMS= 1\n3 0 1\n",
        {"Inlet": [0, 3], "wall": [0, 1]},
    ),
    "a.mesh": (
        "MeshVersionFormatted 2\nDimension 2\nVertices\n4\n0 0 1\n1 0 1\n1 1 0\n0 1 0\n"
        "Edges\n2\n1 4 3\n1 2 0\nQuadrilaterals\n1\n1 2 3 4 3\nEnd\n",
        {"curve_3": [0, 3], "surface_3": [0, 1, 2, 3]},
    ),
    "a.inp": (
        "*Node\n10, 0, 0\n20, 1, 0\n30, 1, 1\n40, 0, 1\n*Element, type=CPS4, elset=Plate\n"
        "7, 10, 20,\n30, 40\n*Nset, nset=Odd, generate\n10, 30, 20\n*Nset, nset=more\nODD, 40,\n"
        "*Elset, elset=_s, internal\n7\n*Surface, name=top\n_s, S3\n",
        {"Plate": [0, 1, 2, 3], "Odd": [0, 2], "more": [0, 2, 3], "top": [2, 3]},
    ),
    "a.bdf": (
        "GRID           1              0.      0.\nGRID,2,,10.-1\nGRID,3,,1.,.1+1\n"
        f"GRID*   {4:16}{'':16}{'0.':>16}{'1.D0':>16}\n*       {'0.':>16}\n"
        "CTRIA3\t1\t5\t1\t2\t3\t30.\nCTRIA3*,2,6,1,3,+A\n*A,4\nENDDATA\n",
        {"property_5": [0, 1, 2], "property_6": [0, 2, 3]},
    ),
    "a.obj": (
        "o square\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\ng low\nf 1 2 3\ng high\nf 1 3 4\n",
        {"low": [0, 1, 2], "high": [0, 2, 3]},
    ),
    "a.stl": (
        "".join(
            f"solid {name}\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex {b} 0\n"
            f"vertex {c} 0\nendloop\nendfacet\nendsolid {name}\n"
            for name, b, c in [("low", "1 0", "1 1"), ("vertex", "1 1", "0 1")]
        ),
        {"low": [0, 1, 2], "vertex": [0, 2, 3]},
    ),
}


def read(folder, name, text):
    (folder / name).write_text(text)
    return pygno.read(folder / name, dtype=torch.float64)


def members(mesh):
    return {name: mask.nonzero().flatten().tolist() for name, mask in mesh.groups().items()}


@pytest.mark.parametrize("name", CASES)
def test_groups_arrive_and_survive_writing(tmp_path, name):
    text, groups = CASES[name]
    mesh = read(tmp_path, name, text)
    assert mesh.pos.tolist() == [[0, 0], [1, 0], [1, 1], [0, 1]]
    assert mesh.quad_weight.sum() == pytest.approx(1)
    assert members(mesh) == groups
    for suffix in [".msh", ".vtu", ".xdmf"] + [".su2"] * (name == "a.su2"):
        pygno.write(tmp_path / f"b{suffix}", mesh)
        assert members(pygno.read(tmp_path / f"b{suffix}")) == groups


def test_abaqus_instances_are_placed_and_keep_their_sets(tmp_path):
    (tmp_path / "nodes.txt").write_text("1, 0, 0\n2, 1, 0\n3, 0, 1\n")
    text = (
        "*Part, name=P\n*Node\n*Include, input=nodes.txt\n*Element, type=S3R\n1, 1, 2, 3\n"
        "*Nset, nset=tip\n2\n*End Part\n*Assembly\n*Instance, name=A, part=P\n*End Instance\n"
        "*Instance, name=B, part=p\n2., 0., 0.\n2., 0., 0., 2., 0., 1., 90.\n*End Instance\n"
        "*Nset, nset=held, instance=B\n1\n*Nset, nset=held\nA.tip, A.3\n*End Assembly\n"
    )
    mesh = read(tmp_path, "a.inp", text)
    assert_allclose(mesh.pos[3:], [[2, 0], [2, 1], [1, 0]], atol=1e-15)
    assert members(mesh) == {"A.tip": [1], "B.tip": [4], "held": [1, 2, 3]}


CUBE = np.array([[x, y, z] for z in (0, 1) for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]], float)
TETRA, WEDGE = CUBE[[0, 1, 3, 4]], CUBE[[0, 1, 3, 4, 5, 7]]
HEAD_22 = "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{n}\n{nodes}$EndNodes\n"
TEMPLATES = {
    ".msh": (HEAD_22 + "$Elements\n1\n1 {kind} 0 {cell}\n$EndElements\n", "{} {} {} {}\n", " "),
    ".inp": ("*Node\n{nodes}*Element, type={kind}\n1, {cell}\n", "{}, {}, {}, {}\n", ",\n"),
    ".bdf": ("{nodes}{kind},1,1,{cell}\nENDDATA\n", "GRID,{},,{},{},{}\n", ","),
}


# Each node after the corners is the mean of the corners that the format's manual gives for it.
@pytest.mark.parametrize(
    ("suffix", "kind", "corners", "means", "measure"),
    [
        (".msh", 21, TETRA[:3], "001 011 112 122 220 200 012", 1 / 2),
        (".msh", 11, TETRA, "01 12 20 30 32 31", 1 / 6),
        (".msh", 17, CUBE, "01 03 04 12 15 23 26 37 45 47 56 67", 1),
        (".msh", 18, WEDGE, "01 02 03 12 14 25 34 35 45", 1 / 2),
        (".inp", "C3D20R", CUBE, "01 12 23 30 45 56 67 74 04 15 26 37", 1),
        (".inp", "CPE6M", TETRA[:3], "01 12 20", 1 / 2),
        (".bdf", "CHEXA", CUBE, "01 12 23 30 04 15 26 37 45 56 67 74", 1),
        (".bdf", "CPENTA", WEDGE, "01 12 20 03 14 25 34 45 53", 1 / 2),
    ],
)
def test_node_orders_of_curved_cells(tmp_path, suffix, kind, corners, means, measure):
    points = [*corners, *(corners[list(map(int, mean))].mean(0) for mean in means.split())]
    template, row, delimiter = TEMPLATES[suffix]
    nodes = "".join(itertools.starmap(row.format, ((i, *p) for i, p in enumerate(points, 1))))
    cell = delimiter.join(map(str, range(1, len(points) + 1)))
    text = template.format(n=len(points), nodes=nodes, kind=kind, cell=cell)
    mesh = read(tmp_path, f"a{suffix}", text)
    assert mesh.quad_weight.sum() == pytest.approx(measure)
    for other in {suffix, ".vtu"} - {".inp"}:
        pygno.write(tmp_path / f"b{other}", mesh)
        assert pygno.read(tmp_path / f"b{other}").cell_index.tolist() == mesh.cell_index.tolist()
