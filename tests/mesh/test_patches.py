import json
import math
import warnings

import numpy as np
import pytest
import pyvista
import torch
from mesh.shapes import with_holes
from torch.testing import assert_close
from transforms.samples import KINDS, block, polygon, unit_box

import pygno
from pygno import transforms as T
from pygno.mesh import patch, patch_names, surface
from pygno.mesh.cells import dim_of
from pygno.mesh.diagnostics import diagnose
from pygno.mesh.sides import area_vectors
from pygno.quadrature import boundary_weights, cell_centers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# The lid's two nodes both belong to the walls as well.
CAVITY = """NDIME= 2\nNELEM= 1\n9 0 1 2 3\nNPOIN= 4\n0 0\n1 0\n1 1\n0 1\nNMARK= 2
MARKER_TAG= walls\nMARKER_ELEMS= 3\n3 3 0\n3 0 1\n3 1 2
MARKER_TAG= lid\nMARKER_ELEMS= 1\n3 2 3\n"""
GMSH = """$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$PhysicalNames\n2\n1 1 "walls"\n1 2 "lid"
$EndPhysicalNames\n$Nodes\n4\n1 0 0 0\n2 1 0 0\n3 1 1 0\n4 0 1 0\n$EndNodes\n$Elements\n5
1 1 2 1 1 4 1\n2 1 2 1 1 1 2\n3 1 2 1 1 2 3\n4 1 2 2 2 3 4\n5 3 2 0 1 1 2 3 4\n$EndElements\n"""
SIZE = {"i_resolution": 4, "j_resolution": 4}


def sizes(mesh):
    return {name: patch(mesh, name).quad_weight.sum().item() for name in patch_names(mesh)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_patch_is_a_mesh_of_its_own(kind):
    mesh = unit_box(kind)
    mesh.number, mesh.case_Re = torch.arange(len(mesh.pos)), torch.tensor([40.0])
    keys = mesh.keys()
    left = patch(mesh, "left")
    assert (patch_names(mesh), mesh.keys(), left.case_Re) == (["left"], keys, 40)
    assert_close(left.pos, mesh.pos[left.number])
    assert_close(left.quad_weight, boundary_weights(mesh, "left")[left.number])
    assert left.quad_weight.sum() == pytest.approx(1)
    if kind != "line":
        assert_close(surface(left).normals[..., 0].min().item(), 1.0)


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".vtp", ".xdmf", ".msh", ".su2", ".npz"])
@pytest.mark.parametrize(("name", "text"), [("a.su2", CAVITY), ("a.msh", GMSH)])
def test_a_face_is_in_the_patch_that_lists_it(tmp_path, name, text, suffix):
    (tmp_path / name).write_text(text)
    mesh = pygno.read(tmp_path / name)
    if suffix == ".su2":
        del mesh["cell_gmsh:physical"]
    pygno.write(tmp_path / f"b{suffix}", mesh)
    for data in (mesh, pygno.read(tmp_path / f"b{suffix}"), T.Refine()(mesh)):
        assert sizes(data) == {"walls": 3, "lid": 1}
        assert boundary_weights(data, "walls").sum() == 3
        assert set(data.cell_fields()) <= {"gmsh:physical"}


def test_unnamed_parts_are_numbered_from_the_outside_and_the_left():
    mesh = with_holes("quad", [5, 1], [1, 5], [1, 1])
    mesh.group_steel = torch.ones(len(mesh.pos), dtype=torch.bool)
    assert sizes(mesh) == {"boundary_0": 4} | {f"boundary_{i}": 0.5 for i in (1, 2, 3)}
    corners = [(8 * patch(mesh, name).pos.amin(0)).tolist() for name in patch_names(mesh)]
    assert corners == [[0, 0], [1, 1], [1, 5], [5, 1]]
    assert patch_names(polygon(5)) == patch_names(pygno.from_points(mesh.pos)) == []
    with pytest.raises(ValueError, match=r"no patch 'steel'.*boundary_3"):
        patch(mesh, "steel")


def test_a_group_that_holds_a_corner_cell_is_still_a_patch():
    mesh = block("triangle")
    mesh.group_rim = T.AddBoundaryMask()(mesh).boundary_mask
    mesh.group_half = mesh.pos.sum(1) < 1.1
    assert sizes(mesh) == pytest.approx({"left": 1, "rim": 4})


def blocks(pieces=1):
    """The unit cube as foamToVTK writes it, where each patch has nodes of its own."""
    cube = pyvista.ImageData(dimensions=(5, 5, 5), spacing=[0.25] * 3).cast_to_unstructured_grid()
    cube.cell_data["p"], cube.cell_data["zone"] = cube.cell_centers().points[:, 0], np.arange(64)
    patches = {}
    for name, x in (("inlet", 0), ("outlet", 1)):
        plane = pyvista.Plane(center=(x, 0.5, 0.5), direction=(1, 0, 0), **SIZE)
        plane.clear_data()
        patches[name] = plane
    patches["inlet"].cell_data["p"] = np.full(16, -1.0)
    patches["inlet"].cell_data["shear"] = np.ones((16, 3))
    patches["inlet"].point_data["height"] = patches["inlet"].points[:, 2]
    parts = np.array_split(np.arange(64), pieces)
    volumes = {f"part{i}": cube.extract_cells(rows) for i, rows in enumerate(parts)}
    return pyvista.MultiBlock(volumes | {"boundary": pyvista.MultiBlock(patches)})


@pytest.mark.parametrize(("pieces", "nodes"), [(1, 125), (2, 150)])
def test_patch_blocks_are_joined_to_the_volume(tmp_path, pieces, nodes):
    blocks(pieces).save(tmp_path / "a.vtm")
    mesh = pygno.read(tmp_path / "a.vtm")
    assert (len(mesh.pos), len(mesh.cell_size), diagnose(mesh)) == (nodes, 96, [])
    assert torch.equal(mesh.group_inlet, mesh.pos[:, 0] == 0)
    assert sizes(mesh) == pytest.approx({"boundary": 2, "inlet": 1, "outlet": 1})
    assert boundary_weights(mesh).sum() == pytest.approx(6)
    assert mesh.cell_shear[:64].isnan().all()
    assert mesh.cell_p[80:].isnan().all()

    mesh.cell_row = torch.arange(96)
    inlet, outlet = patch(mesh, "inlet"), patch(mesh, "outlet")
    assert (inlet.cell_p.unique(), outlet.cell_p.unique()) == (-1, 0.875)
    assert outlet.cell_row.tolist() == list(range(80, 96))
    assert_close(inlet.height, inlet.pos[:, 2])
    centers = cell_centers(mesh)[0]
    assert_close(centers[inlet.cell_zone][:, 1:], cell_centers(inlet)[0][:, 1:])
    pygno.write(tmp_path / "inlet.vtp", inlet)
    assert_close(pygno.read(tmp_path / "inlet.vtp").cell_shear, torch.ones(16, 3))


def test_the_parts_of_a_time_step_are_blocks_too(tmp_path):
    tree = blocks()
    tree["part0"].save(tmp_path / "fluid.vtu")
    tree["boundary"]["inlet"].save(tmp_path / "inlet.vtp")
    parts = '<DataSet file="fluid.vtu"/><DataSet name="inlet" file="inlet.vtp"/>'
    (tmp_path / "a.pvd").write_text(f"<VTKFile><Collection>{parts}</Collection></VTKFile>")
    mesh = pygno.read(tmp_path / "a.pvd")
    assert (len(mesh.pos), sizes(mesh)) == (125, {"inlet": 1})


def test_a_block_that_bounds_nothing_keeps_its_nodes():
    tree = blocks()
    tree["slice"] = tree["part0"].slice("x", origin=(0.3, 0, 0))
    with pytest.warns(UserWarning, match="16 of its shells bound none of its solids"):
        mesh = pygno.from_pyvista(tree)
    assert_close(mesh.pos[mesh.group_slice, 0], torch.full([25], 0.3))
    assert "slice" not in patch_names(mesh)


def test_a_patch_block_between_two_volumes_is_a_wall():
    tree = blocks(2)
    tree["membrane"] = pyvista.Plane(center=(0.5, 0.5, 0.5), **SIZE)
    assert boundary_weights(pygno.from_pyvista(tree)).sum() == pytest.approx(8)


def test_a_nested_block_with_one_child_keeps_its_name():
    tree = blocks()
    del tree["boundary"]["outlet"]
    assert sorted(pygno.from_pyvista(tree).groups()) == ["boundary", "inlet", "part0"]
    alone = pyvista.MultiBlock({"solids": pyvista.MultiBlock({"bolt": tree["part0"]})})
    assert sorted(pygno.from_pyvista(alone).groups()) == ["bolt", "solids"]


def test_every_shared_mesh_has_walls_and_patches(shared):
    for entry in json.loads((shared / "meshes/expected.json").read_text()):
        name = entry["file"]
        with warnings.catch_warnings(action="ignore"):
            mesh = pygno.read(shared / "meshes" / name, dtype=torch.float64)
        assert all(size > 0 for size in sizes(mesh).values()), name
        if len(mesh.cell_size) and dim_of(mesh) == mesh.pos.size(1):
            corners = mesh.pos[surface(mesh).simplices] - mesh.pos[0]
            enclosed = (area_vectors(corners) * corners[:, 0]).sum() / math.factorial(dim_of(mesh))
            assert abs(enclosed / mesh.quad_weight.sum() - 1) < 0.01, name


def test_the_shared_blocks(shared):
    mesh = pygno.read(shared / "faults/foam2.vtm")
    assert (len(mesh.pos), (mesh.quad_weight[mesh.group_inlet] > 0).sum()) == (125, 25)
    assert sizes(mesh) == pytest.approx({"boundary": 2, "inlet": 1, "outlet": 1})
