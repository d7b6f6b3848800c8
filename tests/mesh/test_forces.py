import pytest
import torch
from mesh.shapes import skin, turned, with_holes
from torch.testing import assert_close
from transforms.samples import KINDS, block, unit_box

import pygno
from pygno.mesh import force, moment, patch


def vector(*entries):
    return torch.tensor(entries, dtype=torch.float64)


@pytest.mark.parametrize("reversed_fraction", [0, 0.5, 1])
def test_the_pressure_x_pushes_the_unit_cube_with_one(reversed_fraction):
    cube = turned(skin(cells=10), torch.rand(600) < reversed_fraction)
    cube.p = cube.pos[:, 0]
    cube.cell_q = pygno.quadrature.cell_centers(cube)[0][:, 0]
    for name in "pq":
        assert_close(force(cube, name), vector(-1, 0, 0), atol=1e-14, rtol=0)
        assert_close(moment(cube, name), vector(0, -0.5, 0.5), atol=1e-14, rtol=0)
    assert_close(moment(cube, "p", about=[0.5, 0.5, 0.5]), vector(0, 0, 0))
    cube.group_right = cube.pos[:, 0] == 1
    assert_close(force(cube, "p", patch="right"), vector(-1, 0, 0))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "line"])
def test_a_fluid_pushes_its_vessel_along_the_gradient_of_its_pressure(kind):
    mesh = unit_box(kind)
    d = mesh.pos.size(1)
    gradient = vector(2, -3, 5)[:d]
    mesh.p = 7 + mesh.pos @ gradient
    assert_close(force(mesh, "p"), gradient)
    assert_close(moment(mesh, "p"), vector(4, -1.5, -2.5)[... if d == 3 else 2])


def test_a_patch_gives_the_same_force_alone_and_in_its_domain():
    channel, plate = block("triangle"), with_holes("quad", [2, 5])
    channel.p, plate.p = channel.pos[:, 1], -plate.pos[:, 1]
    # A triangular load acts at two thirds of the height, and buoyancy at the centroid.
    for mesh, name, push, turn in (
        (channel, "left", vector(-0.5, 0), 1 / 3),
        (plate, "boundary_1", vector(0, 1 / 64), 2.5 / 8 / 64),
    ):
        for data, options in ((mesh, {"patch": name}), (patch(mesh, name), {})):
            assert_close(force(data, "p", **options), push)
            assert moment(data, "p", **options) == pytest.approx(turn)


def test_shear_adds_its_integral_and_moments_are_about_the_file_s_origin(tmp_path):
    mesh = block("quad")
    mesh.tau = torch.nn.functional.pad(mesh.pos * vector(0, 4), (0, 1))
    assert_close(force(mesh, "u", "tau", patch="left"), vector(-1, 2))
    mesh.pos += vector(10, 0)
    pygno.write(tmp_path / "a.vtu", mesh)
    centred = pygno.read(tmp_path / "a.vtu", center=True)
    assert moment(centred, shear="tau", patch="left") == pytest.approx(20)


def test_what_gives_no_force_is_refused():
    mesh = block("quad")
    mesh.gap, mesh.swirl = mesh.u * torch.nan, torch.ones(len(mesh.pos), 3)
    for options, message in [
        ({}, "Name a field"),
        ({"pressure": "swirl"}, "1 component"),
        ({"shear": "swirl"}, "third component"),
        ({"pressure": "gap"}, "NaN"),
        ({"pressure": "u", "patch": "wing"}, r"patches are \['left'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            force(mesh, **options)
    with pytest.raises(ValueError, match="need the cells"):
        force(pygno.from_points(mesh.pos), "u")
