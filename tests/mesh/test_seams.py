import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mesh.shapes import halves, in_pieces
from torch.testing import assert_close
from transforms.samples import block

import pygno
from pygno import transforms as T
from pygno.cli.info import describe
from pygno.mesh import patch_names, surface
from pygno.quadrature import boundary_weights, cell_centers


def features(mesh):
    mesh = T.AddNormals()(T.AddBoundaryMask()(T.AddBoundaryDistance()(mesh)))
    return torch.column_stack([mesh.boundary_mask, mesh.boundary_distance, mesh.normal])


def perimeter(mesh):
    return boundary_weights(mesh).sum().item()


@given(
    st.sampled_from(["line", "triangle", "quad", "tetra", "hexahedron", "wedge"]),
    st.sampled_from([2, 5, 10**6]),
    st.sampled_from([0, 1e-9]),
    st.integers(0, 999),
)
def test_a_mesh_in_pieces_has_the_walls_of_the_whole(kind, count, rounding, seed):
    torch.manual_seed(seed)
    whole = block(kind, 3, jitter=0.2)
    piece = torch.randint(count, whole.cell_size.shape)
    mesh = in_pieces(whole, piece)
    mesh.pos = mesh.pos + rounding * torch.rand_like(mesh.pos)
    assert perimeter(mesh) == pytest.approx(2 * whole.pos.size(1))
    assert_close(features(mesh), features(whole)[mesh.old], atol=1e-6, rtol=0)
    assert len(surface(mesh).simplices) == len(surface(whole).simplices)
    assert patch_names(mesh) == patch_names(in_pieces(whole, 0 * piece))


def slit_square():
    """4 x 4 quads, cut along y = 0.5 from x = 0 to a tip at x = 0.5."""
    mesh = block("quad", 4)
    quads, n = mesh.cells()["quad"], len(mesh.pos)
    on_slit = (mesh.pos[:, 1] == 0.5) & (mesh.pos[:, 0] < 0.5)
    above = cell_centers(mesh)[0][:, 1:] > 0.5
    used, quads = (quads + n * (on_slit[quads] & above)).unique(return_inverse=True)
    return pygno.from_cells(mesh.pos[used % n], {"quad": quads})


def test_a_slit_in_one_piece_stays_a_wall():
    whole = slit_square()
    mesh = in_pieces(whole, (cell_centers(whole)[0][:, 0] > 0.75).long())
    assert perimeter(whole) == perimeter(mesh) == 5
    assert_close(features(mesh), features(whole)[mesh.old])
    lips = (mesh.pos == torch.tensor([0.25, 0.5])).all(1)
    assert sorted(T.AddNormals()(mesh).normal[lips].tolist()) == [[0, -1], [0, 1]]


def test_a_named_patch_between_two_pieces_stays_a_wall():
    mesh = halves(block("quad", 4))
    x, y = mesh.pos.T
    mesh.group_fluid = torch.arange(len(x)) < len(x) // 2
    mesh.group_low = y < 0.6
    assert perimeter(mesh) == 4
    assert boundary_weights(mesh, "fluid").sum() == 2
    mesh.group_membrane = (x == 0.5) & (y <= 0.5) & mesh.group_fluid
    assert perimeter(mesh) == 5
    assert patch_names(mesh) == ["membrane"]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_narrow_gap_is_no_seam(scale):
    mesh = halves(block("quad", 4))
    mesh.pos[len(mesh.pos) // 2 :, 0] += 1e-5
    mesh.pos *= scale
    assert perimeter(mesh) == pytest.approx(6 * scale)


def test_thin_cells_do_not_merge_their_own_nodes():
    whole = block("hexahedron", 2)
    whole.pos[:, 2] *= 1e-7
    mesh = in_pieces(whole, torch.arange(8))
    assert len(surface(mesh).simplices) == 48


def test_a_mesh_stored_twice_keeps_its_walls():
    one = block("quad", 2)
    quads = one.cells()["quad"]
    assert (
        perimeter(pygno.from_cells(one.pos.repeat(2, 1), {"quad": torch.cat([quads, quads + 9])}))
        == 8
    )


def test_info_counts_the_seams():
    about = json.loads(json.dumps(describe(halves(block("quad", 4)), [0.3])))
    assert (about["boundary"], about["seams"], about["trouble"]) == (4, 8, [])
    assert about["patches"] == {"boundary_0": 4}


@pytest.mark.parametrize("name", ["whole.vtu", "two.pvtu", "nodes_per_cell.vtu"])
def test_the_shared_square(shared, name):
    mesh, whole = (pygno.read(shared / "faults" / file) for file in (name, "whole.vtu"))
    assert perimeter(mesh) == pytest.approx(4)
    assert T.AddBoundaryDistance()(mesh).boundary_distance.max() == pytest.approx(0.5)
    assert_close(features(mesh), features(whole)[torch.cdist(mesh.pos, whole.pos).argmin(1)])
