import pytest
import torch
from mesh.shapes import extruded, halves
from torch.testing import assert_close
from transforms.samples import block, unit_box

import pygno
from pygno import transforms as T
from pygno.mesh import NotPlanar, flatten, patch
from pygno.quadrature import cell_centers


def mixed():
    pos = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0)).double() / 2
    cells = {"triangle": [[3, 6, 7], [3, 4, 7]], "quad": [[0, 3, 4, 1], [1, 2, 5, 4], [4, 7, 8, 5]]}
    fields = {"point_fields": {"u": pos.sum(1)}, "cell_fields": {"number": torch.arange(5)}}
    return pygno.from_cells(pos, cells, groups={"left": pos[:, 0] == 0}, **fields)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("flat", [block("quad", jitter=0.3), block("triangle"), mixed()])
def test_flattening_undoes_an_extrusion(flat, axis):
    layer = extruded(flat, axis)
    mesh, node, cell, _ = flatten(layer)
    assert layer.pos.size(1) == 3
    for key in ("pos", "quad_weight", "u", "cell_number", "group_left", "cell_type", "origin"):
        assert_close(mesh[key], flat[key])
    assert_close(cell_centers(mesh), cell_centers(flat))
    assert node.tolist() == list(range(len(flat.pos))) * 2
    assert cell.tolist() == flat.cell_number.tolist()
    assert (torch.linalg.det(mesh.pos[mesh.face.T].diff(dim=1)) > 0).all()


@pytest.mark.parametrize("kind", ["polyhedron", "voxel", "collapsed"])
def test_prisms_of_other_kinds(kind):
    mesh = flatten(unit_box(kind)).mesh
    assert mesh.quad_weight.sum() == pytest.approx(1)
    assert mesh.quad_weight @ mesh.u == pytest.approx(1.5)


def test_pieces_stay_apart_and_listed_faces_become_lines():
    flat = halves(block("quad", 2))
    layer, n = extruded(flat), len(flat.pos)
    solids = layer.cells()["hexahedron"]
    a, b = (flat.pos[:, 0] == 0).nonzero().flatten()[:2].tolist()
    cells = {"quad": [solids[0, :4].tolist(), [a, b, b + n, a + n]], "hexahedron": solids}
    groups = {"front": torch.arange(n), "gate": [a, b, a + n, b + n], "probe": [a + n]}
    pos = torch.cat([layer.pos, torch.ones(1, 3)])
    mesh, node, cell, _ = flatten(pygno.from_cells(pos, cells, groups=groups))
    assert (node[-1], cell.tolist()) == (-1, [-1, 0, 1, 2, 3, 4])
    assert_close(mesh.pos, flat.pos)
    assert sorted(mesh.groups()) == ["gate", "probe"]
    assert mesh.group_probe.nonzero().item() == a
    assert patch(mesh, "gate").quad_weight.sum() == 0.5


@pytest.mark.parametrize("suffix", [".vtu", ".npz", ".msh"])
def test_read_flattens_when_asked(tmp_path, suffix):
    file = tmp_path / f"layer{suffix}"
    pygno.write(file, extruded(mixed()))
    assert pygno.read(file).pos.size(1) == 3
    mesh = pygno.read(file, dim=2, center=True)
    assert (mesh.pos.dtype, mesh.origin.tolist()) == (torch.float32, [[0.5, 0.5]])
    assert T.AddBoundaryDistance()(mesh).boundary_distance.max() == 0.5


def test_a_field_that_differs_between_the_planes_is_refused(tmp_path):
    layer = extruded(mixed())
    layer.u = layer.u + 1e-9 * layer.pos[:, 2]
    layer.field_size = 101325 + layer.pos[:, 2]
    assert_close(flatten(layer, ["u", "number", "Re"]).mesh.u, mixed().u)
    for fields in (None, ["size"]):
        with pytest.raises(NotPlanar, match="'size' differs"):
            flatten(layer, fields)
    pygno.write(tmp_path / "a.vtu", layer)
    with pytest.raises(pygno.MeshError, match=r"'size' differs.*Leave dim out"):
        pygno.read(tmp_path / "a.vtu", dim=2)


def test_what_is_not_one_layer_is_refused():
    sheared, bent = extruded(mixed()), extruded(mixed())
    sheared.pos[:, 0] += 0.01 * sheared.pos[:, 2]
    bent.pos[0, 2] -= 0.01
    solids = [block("hexahedron", 2), block("tetra", 1), block("pyramid", 1), sheared, bent]
    for mesh in [*solids, mixed(), pygno.from_points(sheared.pos)]:
        with pytest.raises(NotPlanar):
            flatten(mesh, [])
