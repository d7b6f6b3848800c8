import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import DIMS
from transforms.samples import KINDS, block, on_outside, unit_box

import pygno
from pygno import transforms as T
from pygno.mesh.subdivision import halve
from pygno.quadrature import boundary_weights, cell_centers
from pygno.refinement.domain import mesh_of


def assert_refines(fine, mesh):
    assert torch.equal(fine.pos[: len(mesh.pos)], mesh.pos)
    torch.testing.assert_close(fine.u, 1 + fine.pos[:, 0])
    assert fine.quad_weight @ fine.u == pytest.approx(1.5)
    assert torch.equal(fine.group_left, fine.pos[:, 0] == 0)
    # A hanging node would put sides inside the box on its boundary.
    assert boundary_weights(fine).sum() == pytest.approx(2 * mesh.pos.size(1))
    measure = fine.cell_number.bincount(cell_centers(fine)[1], minlength=len(mesh.cell_size))
    torch.testing.assert_close(measure, cell_centers(mesh)[1])


@pytest.mark.parametrize("kind", KINDS)
def test_children_fill_their_parents(kind):
    mesh = unit_box(kind)
    assert_refines(T.Refine(2)(mesh), mesh)
    mesh.cell_first = mesh.cell_number == 0
    assert_refines(T.Refine(2, region="first")(mesh), mesh)


@given(st.sampled_from(list(DIMS)), st.integers(0, 99))
def test_refining_any_cells_again_and_again_leaves_no_node_hanging(kind, seed):
    fine = mesh = block(kind, 2, jitter=0.3, seed=seed)
    for _ in range(2):
        fine.cell_chosen = torch.rand(len(fine.cell_size)) < 0.3
        fine = T.Refine(region="chosen")(fine)
    assert_refines(fine, mesh)
    assert fine.quad_weight.min() > 0


def test_only_the_region_and_its_rim_get_new_nodes():
    mesh = block("quad", 4)
    new = T.Refine(2, region="left")(mesh).pos[len(mesh.pos) :]
    assert (new[:, 0] <= 0.25).sum() == 5 * 17 - 2 * 5
    assert new[:, 0].max() < 0.5


def test_a_wall_does_not_spread_across_a_corner():
    mesh = block("triangle")
    mesh.group_wall, mesh.group_half = on_outside(mesh.pos), mesh.pos[:, 0] < 0.5
    fine = T.Refine(2)(T.AddBoundaryDistance()(mesh))
    assert torch.equal(fine.group_wall, on_outside(fine.pos))
    assert torch.equal(fine.group_half, fine.pos[:, 0] < 1 / 3 + 1e-9)
    assert "boundary_distance" not in fine


def test_straightening_curved_cells_is_reported():
    arc = pygno.from_cells([[-1.0, 0], [1, 0], [0, 1]], {"line3": [[0, 1, 2]]})
    with pytest.warns(UserWarning, match="changed the measure"):
        T.Refine()(arc)


@pytest.mark.parametrize("kind", KINDS[len(DIMS) :])
def test_the_refinement_study_takes_every_kind_of_cell(kind):
    (mesh,) = halve(*halve(mesh_of(unit_box(kind))))
    assert pygno.from_cells(mesh.pos, mesh.cells).quad_weight.sum() == pytest.approx(1)
