import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mesh.shapes import in_pieces
from refinement.meshes import CORNERS, DIMS, box
from torch.testing import assert_close

import pygno
from pygno import transforms as T
from pygno.mesh import patch_names, surface
from pygno.mesh.sides import area_vectors
from pygno.mesh.subdivision import Mesh, halve, join
from pygno.quadrature import boundary_weights

KINDS = ["triangle", "quad", "tetra", "hexahedron", "wedge"]
SEEDS = st.integers(0, 999)


def perimeter(mesh):
    return boundary_weights(mesh).sum().item()


def unit_box(kind, cells, **options):
    mesh = box(kind, cells, dtype=torch.float64, **options)
    return Mesh(mesh.pos, mesh.cells())


def refined(mesh, levels, chosen=lambda centers: torch.rand(len(centers)) < 0.4):
    """Some cells halved again and again, with nodes that hang over any number of levels."""
    leaves = []
    for _ in range(levels):
        mask = chosen(mesh.centroids())
        if mask.any():
            leaves.append(mesh.select(~mask))
            (mesh,) = halve(mesh.select(mask))
    return join(mesh, *leaves)


def stored(mesh, nodes_per_cell=False):
    data = pygno.from_cells(mesh.pos, mesh.cells)
    return in_pieces(data, torch.arange(mesh.num_cells)) if nodes_per_cell else data


def rotated(mesh):
    d = mesh.pos.size(1)
    return Mesh(mesh.pos @ torch.linalg.qr(torch.randn(d, d).double()).Q, mesh.cells)


def side_by_side(left, right, shift=(1.0,)):
    shift = left.pos.new_tensor([*shift, 0, 0][: left.dim])
    pos = torch.cat([left.pos, right.pos + shift])
    moved = {kind: index + len(left.pos) for kind, index in right.cells.items()}
    return join(Mesh(pos, left.cells), Mesh(pos, moved))


def merged(mesh, where=lambda pos: torch.ones(len(pos), dtype=torch.bool)):
    """The mesh with one node for all of the chosen ones that are at one place."""
    label = torch.arange(1, 1 + len(mesh.pos)) * ~where(mesh.pos)
    rows, number = torch.column_stack([mesh.pos, label]).unique(dim=0, return_inverse=True)
    return Mesh(rows[:, :-1], {kind: number[index] for kind, index in mesh.cells.items()})


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(st.sampled_from([0, 0.3]), st.booleans(), SEEDS)
def test_a_box_with_hanging_nodes_has_the_walls_of_the_box(kind, jitter, nodes_per_cell, seed):
    torch.manual_seed(seed)
    tree = refined(unit_box(kind, 2, jitter=jitter, seed=seed), 6 // DIMS[kind])
    mesh = stored(tree, nodes_per_cell)
    assert perimeter(mesh) == pytest.approx(2 * DIMS[kind])
    distance = mesh.pos.minimum(1 - mesh.pos).amin(1)
    assert_close(T.AddBoundaryDistance()(mesh).boundary_distance, distance)
    if kind not in ("tetra", "wedge"):  # Their nodes may hang on a wall's edge and be in no wall.
        assert torch.equal(T.AddBoundaryMask()(mesh).boundary_mask, distance == 0)
    assert patch_names(mesh) == ["boundary_0"]


@pytest.mark.filterwarnings("ignore:.*float32")
@given(st.sampled_from(KINDS), st.booleans(), st.sampled_from([0, 1e3, 1e4]), st.booleans(), SEEDS)
def test_rounding_to_float32_opens_no_seam(kind, nodes_per_cell, offset, cast_back, seed):
    torch.manual_seed(seed)
    tree = rotated(refined(unit_box(kind, 2, jitter=0.2, seed=seed), 2))
    pos = (tree.pos + offset).float()
    mesh = stored(Mesh(pos.double() if cast_back else pos, tree.cells), nodes_per_cell)
    assert perimeter(mesh) == pytest.approx(2 * DIMS[kind], rel=2e-3)


@given(st.sampled_from(["quad", "hexahedron"]), st.sampled_from([1e-4, 1e-7]), st.booleans(), SEEDS)
def test_thin_cells_have_hanging_nodes_and_keep_their_walls(kind, height, nodes_per_cell, seed):
    torch.manual_seed(seed)
    tree = refined(unit_box(kind, 2), 2)
    tree.pos[:, 0] *= height
    expected = 2 + 2 * (DIMS[kind] - 1) * height
    assert perimeter(stored(tree, nodes_per_cell)) == pytest.approx(expected, rel=1e-10)


@given(
    st.sampled_from([("triangle", "quad"), ("tetra", "hexahedron"), ("wedge", "tetra")]),
    st.integers(1, 5),
    st.integers(1, 5),
    st.sampled_from([0, 1e-5]),
    st.booleans(),
    SEEDS,
)
def test_blocks_that_abut_are_one_unless_there_is_a_gap(kinds, m, n, gap, merge, seed):
    torch.manual_seed(seed)
    blocks = unit_box(kinds[0], m, jitter=0.3), unit_box(kinds[1], n, grading=1.5)
    pair = side_by_side(*blocks, [1 + gap])
    mesh = stored(rotated(merged(pair) if merge else pair))
    assert perimeter(mesh) == pytest.approx(4 * pair.dim - 2 * (gap == 0))
    assert len(patch_names(mesh)) == 1 + (gap > 0)


@given(st.sampled_from(["quad", "hexahedron"]), SEEDS)
def test_a_side_is_a_wall_unless_cells_cover_all_of_it(kind, seed):
    torch.manual_seed(seed)
    tree = refined(unit_box(kind, 3), 1)
    tree = tree.select(torch.rand(tree.num_cells) < 0.7)
    low, high = tree.pos[tree.cells[kind]].aminmax(dim=1)
    # The middles of the finest sides, each pushed a little out of its cell.
    d, size, expected = tree.dim, high - low, 0
    for axis in range(d):
        for beyond in (-0.01, 1.01):
            steps = 0.25 + 0.5 * CORNERS[: 2**d, :d].double()
            steps[:, axis] = beyond
            points = (low[:, None] + steps * size[:, None])[:, :, None]
            is_wall = ~((points > low) & (points < high)).all(3).any(2).all(1)
            expected += (size[is_wall, 0] ** (d - 1)).sum().item()
    mesh = stored(tree)
    assert perimeter(mesh) == pytest.approx(expected)
    corners = mesh.pos[surface(mesh).simplices]
    normal = torch.nn.functional.normalize(area_vectors(corners))
    behind = (corners.mean(1) - 1e-3 * normal)[:, None]
    assert ((behind > low) & (behind < high)).all(2).any(1).all()


@given(st.sampled_from(KINDS), SEEDS)
def test_a_slit_stays_a_wall_however_its_lips_are_refined(kind, seed):
    torch.manual_seed(seed)
    pair = side_by_side(unit_box(kind, 2), unit_box(kind, 2))
    cut = merged(pair, lambda pos: pos[:, 1] >= 0.5)
    assert perimeter(stored(refined(cut, 2))) == pytest.approx(4 * pair.dim - 2 + 1)


@pytest.mark.parametrize("kind", ["quad", "hexahedron"])
@pytest.mark.parametrize("cells", [(12, 12), (12, 17)])
@pytest.mark.parametrize(("width", "power"), [(0.1, 1), (1e-3, 1), (1e-3, 3), (0.1, 6)])
def test_a_trailing_edge_or_cusp_is_a_wall_up_to_its_tip(kind, cells, width, power):
    left, right = (unit_box(kind, n) for n in cells)
    right.pos[:, 0] += width * right.pos[:, 1] ** power
    apart = perimeter(stored(left)) + perimeter(stored(right))
    cusp = merged(side_by_side(left, right), lambda pos: pos[:, 1] == 0)
    assert perimeter(stored(cusp)) == pytest.approx(apart)


def test_a_gap_between_twisted_faces_may_be_narrower_than_their_twist():
    blocks = side_by_side(unit_box("hexahedron", 2), unit_box("hexahedron", 4), [1.001])
    blocks.pos[:, 0] += 0.3 * blocks.pos[:, 1] * blocks.pos[:, 2]
    assert len(surface(stored(blocks)).simplices) == 12 * (2**2 + 4**2)


@pytest.mark.parametrize("named", [0, 1])
def test_a_patch_on_either_side_keeps_an_interface_a_wall(named):
    left = unit_box("quad", 2)
    mesh = stored(side_by_side(left, unit_box("quad", 4)))
    is_right = torch.arange(len(mesh.pos)) >= len(left.pos)
    mesh.group_membrane = (mesh.pos[:, 0] == 1) & (mesh.pos[:, 1] <= 0.5) & (is_right == named)
    assert perimeter(mesh) == 6 + 1


def test_the_rim_of_a_shell_leaves_out_its_hanging_nodes():
    torch.manual_seed(0)
    flat = refined(unit_box("quad", 4), 2)
    roof = torch.column_stack([flat.pos, 0.75 * (flat.pos[:, 0] - 0.5).abs() / 2])
    slope = (1 + 0.375**2) ** 0.5
    assert perimeter(stored(Mesh(roof, flat.cells))) == pytest.approx(2 + 2 * slope)


def test_nodes_may_hang_on_a_curved_side():
    def quad9(low, size):
        lattice = [[0, 0], [2, 0], [2, 2], [0, 2], [1, 0], [2, 1], [1, 2], [0, 1], [1, 1]]
        return torch.tensor(low).double() + size * torch.tensor(lattice) / 2

    pos = torch.cat([quad9([0, 0], 1), quad9([1, 0], 0.5), quad9([1, 0.5], 0.5)])
    pos, index = pos.unique(dim=0, return_inverse=True)
    pos[:, 0] += 0.3 * pos[:, 1] * (1 - pos[:, 1])
    mesh = pygno.from_cells(pos, {"quad9": index.view(3, 9)})
    assert len(surface(mesh).simplices) == 2 * 7


def test_nodes_may_hang_on_a_polygon_with_a_notch():
    notched = [[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]
    pos = torch.tensor([*notched, [1.5, 1], [1.5, 2], [2, 2]], dtype=torch.float64)
    cells = {"polygon": [list(range(6))], "quad": [[3, 6, 7, 4], [6, 2, 8, 7]]}
    assert perimeter(pygno.from_cells(pos, cells)) == 8
