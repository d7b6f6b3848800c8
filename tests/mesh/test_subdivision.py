import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from refinement.meshes import DIMS, box

import pygno
from pygno.mesh.subdivision import SHAPES, halve
from pygno.refinement.domain import cell_widths, mesh_of
from pygno.refinement.families import families, zoom


def weights(mesh):
    return pygno.from_cells(mesh.pos, mesh.cells).quad_weight


def both_families(data, levels=2, seed=0):
    return families(mesh_of(data), levels, torch.Generator().manual_seed(seed))


@settings(max_examples=30)
@given(st.sampled_from(list(DIMS)), st.integers(2, 3), st.integers(0, 99))
def test_families_are_nested_and_cover_the_domain(kind, cells, seed):
    data = box(kind, cells, jitter=0.3, seed=seed, dtype=torch.float64)
    for family in both_families(data, seed=seed):
        for mesh in family:
            assert torch.equal(mesh.pos[: len(data.pos)], data.pos)
            assert len(mesh.pos.round(decimals=9).unique(dim=0)) == len(mesh.pos)
            assert weights(mesh).min() > 0
            assert weights(mesh).sum() == pytest.approx(1, rel=1e-12)
            assert weights(mesh) @ mesh.pos[:, 0] == pytest.approx(0.5, rel=1e-12)


@pytest.mark.parametrize("kind", [kind for kind in DIMS if kind != "pyramid"])
def test_a_halved_lattice_is_the_lattice_of_half_the_spacing(kind):
    fine = both_families(box(kind, 2))[0][-1]
    assert torch.equal(fine.pos.unique(dim=0).float(), box(kind, 8).pos.unique(dim=0))


@pytest.mark.parametrize("kind", DIMS)
def test_both_families_integrate_at_second_order(kind):
    for family in both_families(box(kind, 2, dtype=torch.float64), levels=3):
        coarse, fine = (float(weights(m) @ m.pos[:, 0] ** 2) - 1 / 3 for m in family[-2:])
        assert coarse / fine == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("kind", DIMS)
def test_children_keep_their_parents_orientation(kind):
    # Three neighbours of the first node that span the cell.
    axes = {"quad": [1, 3], "hexahedron": [1, 3, 4], "pyramid": [1, 3, 4]}
    pos = torch.tensor(SHAPES[kind].corners, dtype=torch.float64)
    mesh = mesh_of(pygno.from_cells(pos, {kind: [list(range(len(pos)))]}))
    for name, index in mesh.cells.items():
        spanning = index[:, axes.get(name, list(range(1, mesh.dim + 1)))]
        assert (torch.linalg.det(mesh.pos[spanning] - mesh.pos[index[:, :1]]) > 0).all()


def test_tetrahedra_do_not_get_flatter():
    mesh, widths = mesh_of(box("tetra", 2, jitter=0.4)), []
    for level in range(4):
        (mesh,) = halve(mesh)
        widths.append(float(cell_widths(mesh).max()) * 2**level)
    assert widths[-1] == pytest.approx(widths[0])


def test_the_graded_family_keeps_its_contrast():
    uniform, graded = both_families(box("quad", 4), levels=3)
    for level in (1, 2, 3):
        assert graded[level].num_cells == uniform[level].num_cells * (1 + 1 / 4) / 2


def test_zoom_shrinks_only_the_cells_at_a_node():
    mesh = mesh_of(box("triangle", 4))
    close = zoom(mesh, torch.tensor([12]))
    assert (close.pos - close.pos[12]).norm(dim=1).sort().values[1] == 0.25 / 2**12
    assert len(close.pos) < 200
    assert weights(close).sum() == pytest.approx(1)
