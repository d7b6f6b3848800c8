import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mesh.shapes import halves, in_pieces, skin, turned, with_holes
from torch.testing import assert_close
from transforms.samples import KINDS, polygon, unit_box

import pygno
from pygno import transforms as T
from pygno.mesh import surface
from pygno.mesh.sides import area_vectors


def enclosed(mesh):
    """By the divergence theorem: the measure that the surface faces out of."""
    corners, d = mesh.pos[surface(mesh).simplices], mesh.pos.size(1)
    return (area_vectors(corners) * corners[:, 0]).sum().item() / math.factorial(d)


@pytest.mark.parametrize("kind", KINDS)
def test_the_walls_of_the_unit_box_face_out_and_keep_their_edges(kind):
    mesh = unit_box(kind)
    simplices, normals = surface(mesh)
    middle = mesh.pos[simplices].mean(1, keepdim=True)
    expected = (middle > 1 - 1e-9).double() - (middle < 1e-9).double()
    assert_close(normals, expected.expand_as(normals))
    assert kind == "line" or enclosed(mesh) == pytest.approx(1)


@given(
    st.sampled_from(["quad", "tetra", "hexahedron"]),
    st.floats(0, 1),
    st.sampled_from([1, 3, 999]),
    st.integers(0, 999),
)
def test_a_closed_surface_faces_out_however_it_is_wound_and_cut(
    kind, reversed_fraction, pieces, seed
):
    torch.manual_seed(seed)
    whole = skin(kind)
    m = len(whole.cell_size)
    mesh = turned(in_pieces(whole, torch.randint(pieces, [m])), torch.rand(m) < reversed_fraction)
    assert enclosed(mesh) == pytest.approx(1)
    sides = (mesh.pos == 1).double() - (mesh.pos == 0).double()
    assert_close(T.AddNormals()(mesh).normal, sides / sides.norm(dim=1, keepdim=True))


def test_a_tie_between_the_two_windings_leaves_no_face_behind():
    ring = skin("quad")
    for _ in range(100):
        assert enclosed(turned(ring, torch.randperm(12) < 6)) == pytest.approx(1)


@pytest.mark.parametrize("cut", [lambda mesh: mesh, halves])
def test_two_halves_of_opposite_winding(cut):
    mesh = cut(skin(cells=2))
    assert enclosed(turned(mesh, pygno.quadrature.cell_centers(mesh)[0][:, 0] > 0.5)) == 1


@pytest.mark.parametrize("kind", ["quad", "hexahedron"])
def test_the_wall_of_a_cavity_faces_into_it(kind):
    d = 2 if kind == "quad" else 3
    solid = with_holes(kind, [1] * d, [3] * d, cells=5)
    walls = T.ExtractBoundary()(solid)
    for mesh in (solid, walls, turned(walls, torch.rand(len(walls.cell_size)) < 0.5)):
        assert enclosed(mesh) == pytest.approx(1 - 2 / 5**d)


def test_a_body_in_the_notch_of_another_is_no_cavity():
    outline = [[0, 0], [0, 5], [5, 5], [5, 4], [1, 4], [1, 1], [5, 1], [5, 0]]
    pos = torch.tensor([*outline, [2, 2], [2, 3], [3, 3], [3, 2]], dtype=torch.float64)
    mesh = pygno.from_cells(pos, {"polyline": [[*range(8), 0], [8, 9, 10, 11, 8]]})
    assert enclosed(mesh) == 13 + 1


def test_a_curve_that_ends_where_it_starts_is_closed_and_smooth():
    pos = polygon(24).pos.flip(0)
    mesh = pygno.from_cells(torch.cat([pos, pos[:1] + 1e-12]), {"polyline": [list(range(25))]})
    simplices, normals = surface(mesh)
    assert_close(normals, mesh.pos[simplices])


def test_the_normals_of_a_torus_converge():
    def error(n):
        angle = torch.arange(n, dtype=torch.float64) * 2 * math.pi / n
        u, v = torch.cartesian_prod(angle, angle).T
        ring = torch.stack([u.cos(), u.sin(), 0 * u], 1)
        normal = ring * v.cos()[:, None] + torch.stack([0 * v, 0 * v, v.sin()], 1)
        node = torch.arange(n * n).view(n, n)
        quads = torch.stack([node.roll(s, (0, 1)) for s in ((0, 0), (0, 1), (1, 1), (1, 0))], 2)
        simplices, normals = surface(
            pygno.from_cells(3 * ring + normal, {"quad": quads.view(-1, 4)})
        )
        return (normals - normal[simplices]).norm(dim=2).max()

    assert math.log2(error(24) / error(48)) == pytest.approx(2, abs=0.1)


def test_what_has_no_walls_or_no_one_normal():
    assert surface(pygno.from_points(torch.rand(9, 2))) is None
    wire = surface(pygno.from_cells(torch.rand(3, 3), {"line3": [[0, 1, 2]]}))
    assert (wire.simplices.tolist(), wire.normals.any()) == ([[0, 2], [2, 1]], False)
    band = (torch.arange(5)[:, None] + torch.arange(3)) % 5
    normals = surface(pygno.from_cells(torch.rand(5, 3), {"triangle": band})).normals
    assert_close(normals.norm(dim=2), torch.ones(5, 3))
