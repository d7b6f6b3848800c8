import math

import pytest
import torch
from torch_geometric.data import Data
from transforms.samples import KINDS, block, on_outside, polygon, shuffled, unit_box

import pygno
from pygno import transforms as T
from pygno.quadrature import boundary_weights


def box_normals(pos):
    sides = ((pos - 1).abs() < 1e-12).double() - (pos.abs() < 1e-12).double()
    return sides / sides.norm(dim=1, keepdim=True).clamp(min=1)


@pytest.mark.parametrize("kind", KINDS)
def test_mask_distance_and_normals_of_the_unit_box(kind):
    mesh = unit_box(kind)
    assert torch.equal(T.AddBoundaryMask()(mesh).boundary_mask, on_outside(mesh.pos))
    distance = torch.minimum(mesh.pos, 1 - mesh.pos).amin(1)
    torch.testing.assert_close(T.AddBoundaryDistance()(mesh).boundary_distance, distance)
    torch.testing.assert_close(
        T.AddBoundaryDistance("left")(mesh).boundary_distance, mesh.pos[:, 0]
    )
    torch.testing.assert_close(T.AddNormals()(mesh).normal, box_normals(mesh.pos))


@pytest.mark.parametrize("kind", KINDS)
def test_the_extracted_boundary_has_its_own_weights_and_faces_out(kind):
    mesh = unit_box(kind)
    skin, outside = T.ExtractBoundary()(mesh), on_outside(mesh.pos)
    assert torch.equal(skin.u, mesh.u[outside])
    torch.testing.assert_close(skin.quad_weight, boundary_weights(mesh)[outside])
    assert T.ExtractBoundary("left")(mesh).quad_weight.sum() == pytest.approx(1)
    if kind != "line":
        torch.testing.assert_close(T.AddNormals()(skin).normal, box_normals(skin.pos))


@pytest.mark.parametrize("kind", ["line", "triangle", "tetra"])
def test_normals_point_out_however_the_cells_are_turned(kind):
    mesh = shuffled(block(kind, grading=2))
    torch.testing.assert_close(T.AddNormals()(mesh).normal, box_normals(mesh.pos))


def test_each_side_takes_the_fields_of_its_cell():
    mesh = block("tetra")
    skin = T.ExtractBoundary()(mesh)
    sides, cells = skin.pos[skin.cells()["triangle"]], mesh.pos[mesh.cells()["tetra"]]
    assert (sides[:, :, None] == cells[skin.cell_number, None]).all(3).any(2).all()


def test_an_open_surface_faces_the_way_that_most_of_it_does():
    skin = T.ExtractBoundary("left")(block("tetra"))
    face = torch.where(torch.arange(skin.face.size(1)) % 3 == 0, skin.face.flip(0), skin.face)
    for turned, sign in ((face, 1), (face.flip(0), -1)):
        normal = T.AddNormals()(Data(pos=skin.pos, face=turned)).normal
        torch.testing.assert_close(normal, sign * normal.new_tensor([-1, 0, 0]).expand_as(normal))


def test_what_has_no_boundary_or_no_normals_is_refused():
    assert not T.AddBoundaryMask()(polygon(5)).boundary_mask.any()
    with pytest.raises(ValueError, match="no boundary"):
        T.AddBoundaryDistance()(polygon(5))
    with pytest.raises(ValueError, match="cloud"):
        T.AddNormals()(Data(pos=torch.rand(5, 3)))
    band = (torch.arange(5) + torch.arange(3)[:, None]) % 5
    with pytest.raises(ValueError, match="one side"):
        T.AddNormals()(Data(pos=torch.rand(5, 3), face=band))


def test_the_centre_of_a_polygon_is_nearer_to_its_sides_than_to_its_corners():
    outline = polygon(7)
    pos = torch.cat([outline.pos, torch.zeros(1, 2)]) + 1e7
    fan = torch.column_stack([outline.cells()["line"], torch.full([7], 7)])
    distance = T.AddBoundaryDistance()(pygno.from_cells(pos, {"triangle": fan})).boundary_distance
    assert distance.tolist() == pytest.approx([0] * 7 + [math.cos(math.pi / 7)])


@pytest.mark.parametrize("kind", ["line", "quad", "tetra"])
def test_a_region_is_weighted_by_its_own_cells(kind):
    mesh = block(kind, 4)
    mesh.group_half = mesh.pos[:, 0] <= 0.5
    mesh.cell_chosen = pygno.quadrature.cell_centers(mesh)[0][:, 0] < 0.5
    for region in ((0, [0.5, 1, 1][: mesh.pos.size(1)]), "half", "chosen"):
        part = T.ExtractRegion(region)(mesh)
        assert part.quad_weight @ part.u == pytest.approx(0.5 + 0.5**2 / 2)
        assert torch.equal(part.cell_number, mesh.cell_number[mesh.cell_chosen])
    with pytest.raises(ValueError, match="ExtractBoundary"):
        T.ExtractRegion("left")(mesh)


def test_a_region_of_a_cloud_keeps_its_weights():
    cloud = pygno.from_points([0.0, 1, 3, 4])
    assert T.ExtractRegion((0.5, 3))(cloud).quad_weight.tolist() == [1.5, 1.5]
