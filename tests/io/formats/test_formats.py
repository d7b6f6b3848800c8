"""One mesh in every format: a unit square with a triangle of area 1/2 beside it."""

import contextlib
import itertools
import struct

import meshio
import numpy as np
import pytest
import pyvista
import torch
import trimesh
from numpy.testing import assert_allclose

from pygno import MeshError, read
from pygno.io.registry import SUFFIXES

POINTS = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0]])
CELLS = {"quad": [[0, 1, 2, 3]], "triangle": [[1, 4, 2]]}
WEIGHTS = [1 / 4, 5 / 12, 5 / 12, 1 / 4, 1 / 6]
XYZ = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n2 0 0\n"
NODE_DATA = '$NodeData\n1\n"u"\n1\n0\n3\n0\n1\n5\n9 14\n1 10\n2 11\n4 13\n3 12\n$EndNodeData\n'
ELEMENT_DATA = '$ElementData\n1\n"k"\n1\n0\n3\n0\n1\n2\n1 21\n2 20\n$EndElementData\n'
TEXTS = {
    "22.msh": "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n"
    "$Nodes\n5\n1 0 0 0\n2 1 0 0\n3 1 1 0\n4 0 1 0\n9 2 0 0\n$EndNodes\n"
    "$Elements\n2\n1 3 2 7 1 1 2 3 4\n2 2 2 8 1 2 9 3\n$EndElements\n",
    "41.msh": "$MeshFormat\n4.1 0 8\n$EndMeshFormat\n"
    f"$Nodes\n1 5 1 9\n2 1 0 5\n2\n1\n3\n4\n9\n{XYZ}"
    "$EndNodes\n$Elements\n2 2 1 2\n2 1 3 1\n2 2 1 3 4\n2 1 2 1\n1 1 9 3\n$EndElements\n",
    "a.su2": "% größe\nNDIME= 2\nNELEM= 2\n9 0 1 2 3 0\n5 1 4 2 1\n"
    "NPOIN= 5\n0 0 0\n1 0 1\n1 1 2\n0 1 3\n2 0\nNMARK= 0\n",
    "a.inp": "*Heading\n*Node\n1, 0., 0.\n2, 1., 0.\n** größe\n3, 1., 1.\n*Node, nset=b\n4, 0, 1\n"
    "9, 2, 0\n*Element, type=CPE4R\n1, 1, 2, 3, 4\n*Element, type=cax3\n2, 2, 9, 3\n",
    "a.bdf": "$ größe\nBEGIN BULK\nGRID,1,,0.,0.,0.\nGRID,2,,1.,0.,0.\nGRID,3,,1.,1.,0.\n"
    "GRID,4,,0.,1.,0.\nGRID,9,,2.,0.,0.\nCQUAD4,1,1,1,2,3,4\nCTRIA3,2,1,2,9,3\nENDDATA\n",
    "a.obj": "# größe\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 1\nf 1/1 2/1 3/1 4/1\n"
    "v 2 0 0\nf 2/2 -1/2 -3/2\n",
    "a.off": f"OFF\n# größe\n5 2 0\n{XYZ}4 0 1 2 3 0.5 0.5 0.5\n3 1 4 2\n",
    "a.ply": "ply\nformat ascii 1.0\ncomment größe\nelement vertex 5\nproperty float x\n"
    "property float y\nproperty float z\nelement face 2\n"
    f"property list uchar int vertex_indices\nend_header\n{XYZ}4 0 1 2 3\n3 1 4 2\n",
    "a.mesh": "MeshVersionFormatted 1\n# größe\nDimension\n2\nVertices 5\n0 0 0\n1 0 0\n1 1 0\n"
    "0 1 0\n2 0 0\nQuadrilaterals\n1\n1 2 3 4 7\nTriangles\n1\n2 5 3 8\nRequiredEdges\n0\nEnd\n",
    "a.xdmf": '<Xdmf><Domain><Grid>\n<Topology TopologyType="Mixed"><DataItem Dimensions="9">\n'
    "5 0 1 2 3\n4 1 4 2\n</DataItem></Topology>\n"
    f'<Geometry><DataItem Dimensions="5 3">\n{XYZ}</DataItem></Geometry></Grid></Domain></Xdmf>\n',
    "a.vtk": "# vtk DataFile Version 3.0\na\nASCII\n"
    f"DATASET UNSTRUCTURED_GRID\nPOINTS 5 float\n{XYZ}"
    "CELLS 2 9\n4 0 1 2 3\n3 1 4 2\nCELL_TYPES 2\n9\n5\n",
}


def write(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def check(mesh):
    assert mesh.pos.tolist() == POINTS[:, :2].tolist()
    assert {name: index.tolist() for name, index in mesh.cells().items()} == CELLS
    assert_allclose(mesh.quad_weight, WEIGHTS, rtol=1e-6)


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("latin-1"),
        lambda text: text + "\n\n",
    ],
)
def test_text_formats(tmp_path, capfd, name, saved):
    check(read(write(tmp_path, name.upper(), saved(TEXTS[name]))))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["a.vtu", "a.vtk", "a.xdmf", "a.vtp"])
def test_binary_formats_with_fields(tmp_path, name):
    u, k = np.arange(15.0).reshape(5, 3), np.array([7, 8])
    if name == "a.vtp":
        surface = pyvista.PolyData(POINTS, [4, 0, 1, 2, 3, 3, 1, 4, 2])
        surface.point_data["u"], surface.cell_data["k"] = u, k
        surface.save(tmp_path / name)
    else:
        meshio.Mesh(POINTS, CELLS, {"u": u}, {"k": [k[:1], k[1:]]}).write(tmp_path / name)
    mesh = read(tmp_path / name)
    check(mesh)
    assert (mesh.u.tolist(), mesh.u.dtype) == (u.tolist(), torch.float32)
    assert mesh.cell_k.tolist() == [7, 8]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("suffix", [".stl", ".ply"])
def test_close_vertices_of_a_surface_stay_apart(tmp_path, suffix, binary):
    path = tmp_path / f"a{suffix}"
    pyvista.PolyData(POINTS * 1e-10, [3, 0, 1, 2, 3, 0, 2, 3, 3, 1, 4, 2]).save(path, binary=binary)
    path = path.rename(path.with_suffix(suffix.upper()))
    assert_allclose(read(path).quad_weight * 6e20, [2, 2, 3, 1, 1], rtol=1e-5)
    for end in range(1, path.stat().st_size - 60, 13):
        with pytest.raises(MeshError):
            read(write(tmp_path, f"cut{suffix}", path.read_bytes()[:end]))


def test_stl_with_four_corners_to_a_facet_is_refused(tmp_path):
    corners = "".join(f"vertex {row}\n" for row in XYZ.splitlines()[:4])
    facet = f"facet normal 0 0 1\nouter loop\n{corners}endloop\nendfacet\n"
    with pytest.raises(MeshError, match="not all triangles"):
        read(write(tmp_path, "a.stl", f"solid\n{facet * 3}endsolid\n"))


def test_voxels_are_hexahedra(tmp_path):
    pyvista.ImageData(dimensions=(3, 2, 2)).save(tmp_path / "a.vti")
    assert_allclose(read(tmp_path / "a.vti").quad_weight, [1 / 8, 1 / 4, 1 / 8] * 4)


def test_gmsh_fields_follow_their_tags(tmp_path):
    mesh = read(write(tmp_path, "a.msh", TEXTS["41.msh"] + NODE_DATA + ELEMENT_DATA))
    assert (mesh.u.tolist(), mesh.cell_k.tolist()) == ([11, 10, 12, 13, 14], [20, 21])


def test_gmsh_time_steps_and_fields_on_part_of_the_mesh(tmp_path):
    later = '$NodeData\n1\n"u"\n1\n0.5\n3\n1\n1\n1\n9 -1\n$EndNodeData\n'
    path = write(tmp_path, "a.msh", TEXTS["22.msh"] + NODE_DATA + later + ELEMENT_DATA)
    assert read(path, step=0).u.tolist() == [10, 11, 12, 13, 14]
    with pytest.warns(UserWarning, match="last of 2 time steps"):
        last = read(path)
    assert_allclose(last.u, [np.nan] * 4 + [-1])
    assert last.cell_k.tolist() == [21, 20]
    with pytest.raises(MeshError, match="step=2 is out of range"):
        read(path, step=2)


def test_gmsh_cell_in_two_groups_counts_once_and_has_both_tags(tmp_path):
    text = TEXTS["22.msh"].replace("$Elements\n2\n", "$Elements\n3\n3 3 2 6 1 1 2 3 4\n")
    mesh = read(write(tmp_path, "a.msh", text))
    assert_allclose(mesh.quad_weight, WEIGHTS, rtol=1e-6)
    assert mesh["cell_gmsh:physical"].tolist() == [6, 7, 8]
    assert mesh.group_surface_6.tolist() == mesh.group_surface_7.tolist() == [1, 1, 1, 1, 0]


# Abaqus and OBJ declare no counts and mark no end.
@pytest.mark.parametrize("name", sorted(set(TEXTS) - {"a.inp", "a.obj"}))
@pytest.mark.filterwarnings("error")
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, capfd, name):
    for end in range(len(TEXTS[name])):
        try:
            mesh = read(write(tmp_path, name, TEXTS[name][:end]))
        except (MeshError, UserWarning):
            continue
        check(mesh)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", [*(f"a{suffix}" for suffix in SUFFIXES), "a.pkl"])
@pytest.mark.parametrize("content", [b"", b"hello, world\n", np.random.default_rng(0).bytes(999)])
def test_junk_is_refused_in_silence(tmp_path, capfd, caplog, name, content):
    with pytest.raises(MeshError, match=name):
        read(write(tmp_path, name, content))
    assert not [record for record in caplog.records if record.levelname != "DEBUG"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("22.msh", "2 2 2 8 1 2 9 3", "2 20 2 8 1 2 9 3", "type 20"),
        ("22.msh", "2 9 3\n", "2 8 3\n", "node 8"),
        ("41.msh", "2 1 0 5", "2 1 0 5000000000000", "declares"),
        ("22.msh", "$Elements\n2", "$Elements\n1", "as many"),
        ("a.su2", "NMARK= 0", "NDIME= 2", "zones"),
        ("a.inp", "*Heading", "*Ngen\n1, 9", "Ngen"),
        ("a.inp", "*Heading", "*Include, input=b.inp", "b.inp, which is missing"),
        ("a.inp", "*Heading", "*Include, input=a.inp", "includes itself"),
        ("a.inp", "4, 0, 1", "1, 0, 1", "repeats node"),
        ("a.inp", "CPE4R", "CPE8R", "CPE8R"),
        ("a.bdf", "GRID,9,,", "GRID,9,5,", "coordinate systems"),
        ("a.bdf", "CQUAD4", "CQUADX", "not supported"),
        ("a.ply", "vertex 5", "vertex 5000000000000", "declares"),
        ("a.mesh", "Vertices 5", "Vertices 5000000000000", "declares"),
        ("a.xdmf", "5 3", "5000000000000 3", "declares"),
        ("a.vtk", "POINTS 5", "POINTS 5000000000", "damaged"),
        ("a.obj", "4/1", "0/1", "node -1"),
        ("a.obj", "v 2 0 0", "v nan 0 0", "finite"),
        ("a.off", "5 2 0", "5000000000000 2 0", "declares"),
        ("a.vtk", "9\n5\n", "9\n5\nPOINT_DATA 5\nVECTORS u float\n1 2 3", "damaged"),
        ("a.vtk", "3 1 4 2", "3 1 9 2", "node 9"),
        ("a.vtk", "3 1 4 2", "90000000 1 4 2", "damaged"),
        ("a.vtk", "9\n5\n", "9\n5\nFIELD f 1\nu 9 9000000000 float\n1\n", "damaged"),
        ("a.su2", "5 1 4 2 1", "5 1 4", "lacks nodes"),
        ("a.su2", "1 1 2\n", "1,5 1 2\n", "'1,5' where a number belongs"),
        ("a.off", "3 1 4 2", "3 1 4 2.5", "fraction"),
        ("a.obj", "f 2/2 -1/2 -3/2", "f", "no vertices"),
        ("a.vtk", "9\n5\n", "9\n75\n", "bezier_curve"),
        ("a.vtk", "9\n5\n", "5\n5\n", "3 nodes"),
    ],
)
def test_what_would_give_a_wrong_mesh_is_refused(tmp_path, name, old, new, cause):
    with pytest.raises(MeshError, match=f"{name}: .*{cause}"):
        read(write(tmp_path, name, TEXTS[name].replace(old, new)))


@pytest.mark.parametrize("suffix", [".mdpa", ".vol", ".avs", ".post", ".meshb"])
@pytest.mark.filterwarnings("ignore")
def test_meshio_formats_pass_through_and_never_hang_or_print(tmp_path, capfd, suffix):
    whole = tmp_path / f"a{suffix}"
    meshio.Mesh(POINTS, {"triangle": [[0, 1, 2], [0, 2, 3], [1, 4, 2]]}).write(whole)
    capfd.readouterr()
    assert_allclose(read(whole).quad_weight * 6, [2, 2, 3, 1, 1], rtol=1e-6)
    for end in range(1, whole.stat().st_size, 11):
        with contextlib.suppress(MeshError):
            read(write(tmp_path, f"cut{suffix}", whole.read_bytes()[:end]))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("order", "<>")
def test_binary_ply_with_faces_of_mixed_sizes(tmp_path, order):
    encoding = {"<": "binary_little_endian", ">": "binary_big_endian"}[order]
    header = TEXTS["a.ply"].partition("end_header")[0].replace("ascii", encoding)
    body = struct.pack(f"{order}15f B4ih B3ih", *POINTS.flat, 4, 0, 1, 2, 3, -7, 3, 1, 4, 2, 8)
    mesh = read(write(tmp_path, "a.ply", f"{header}property short k\nend_header\n".encode() + body))
    check(mesh)
    assert mesh.cell_k.tolist() == [-7, 8]


def test_obj_cube_with_normals_and_seams_keeps_its_eight_nodes(tmp_path):
    corners = list(itertools.product((0, 1), repeat=3))
    text = "".join(f"v {x} {y} {z}\n" for x, y, z in corners) + "vt 0 0\nvn 0 0 1\n" * 6
    for side, face in enumerate(["1243", "5786", "1562", "3487", "1375", "2684"], 1):
        text += "f " + " ".join(f"{node}/{side}/{side}" for node in face) + "\n"
    cube = read(write(tmp_path, "a.obj", text))
    assert list(map(tuple, cube.pos.tolist())) == corners
    assert_allclose(cube.quad_weight, 6 / 8)


def test_obj_counts_back_from_the_latest_vertex(tmp_path):
    block = "v {0} 0 0\nvn 0 0 1\nV {0} 2 0 # a remark\n  v {0} 0 \\\n{0}\nf -3//1 -2//1 -1//1\n"
    mesh = read(write(tmp_path, "a.obj", block.format(3) + block.format(6) + "l 1 4\n"))
    assert mesh.cell_index.tolist() == [0, 1, 2, 3, 4, 5, 0, 3]
    assert_allclose(mesh.quad_weight, [1, 1, 1, 2, 2, 2])


def test_dolfin_xml_with_a_missing_vertex_is_refused(tmp_path):
    meshio.Mesh(POINTS[:, :2], {"triangle": CELLS["triangle"]}).write(tmp_path / "a.xml")
    assert_allclose(read(tmp_path / "a.xml").quad_weight * 6, [0, 1, 1, 0, 1])
    text = (tmp_path / "a.xml").read_text().replace('size="5"', 'size="6"')
    with pytest.raises(MeshError, match="as many vertices"):
        read(write(tmp_path, "a.xml", text))


def test_glb_parts_are_placed_by_their_transforms(tmp_path):
    scene, part = trimesh.Scene(), trimesh.Trimesh(POINTS[:3], [[0, 1, 2]])
    scene.add_geometry(part, node_name="parent", transform=np.diag([2.0, 2, 2, 1]))
    lift = trimesh.transformations.translation_matrix([0, 0, 5])
    scene.add_geometry(part, node_name="child", parent_node_name="parent", transform=lift)
    mesh = read(write(tmp_path, "a.glb", scene.export(file_type="glb")))
    assert_allclose(mesh.pos[mesh.group_child], 2 * POINTS[:3] + [0, 0, 10])
    assert_allclose(mesh.quad_weight, [2 / 3] * 6)
