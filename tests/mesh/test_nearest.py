import itertools
import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

from pygno.mesh.nearest.tree import SimplexTree, nearest_point

SHAPES = list(itertools.product([1, 2, 3, 4], [1, 2, 3]))
BEYOND_THE_CORE = [(2, 4), (5, 4)]


def brute_force(points, corners):
    """The least distance over every pair of a point and a simplex."""
    n, s = len(points), len(corners)
    points, corners = points.repeat_interleave(s, 0), corners.repeat(n, 1, 1)
    offset = nearest_point(points, corners)[:, None] @ (corners - points[:, None])
    return offset.norm(dim=2).view(n, s).amin(1)


def regular_polygon(sides):
    angle = torch.arange(sides, dtype=torch.float64) * 2 * math.pi / sides
    nodes = torch.stack([angle.cos(), angle.sin()], 1)
    return torch.stack([nodes, nodes.roll(-1, 0)], 1)


@given(
    st.integers(1, 200),
    st.sampled_from(SHAPES + BEYOND_THE_CORE),
    st.booleans(),
    st.integers(0, 1000),
)
def test_no_simplex_is_nearer_than_the_one_found(backend, s, shape, on_lattice, seed):
    torch.manual_seed(seed)
    k, d = shape
    corners = (torch.rand(s, 1, d) + torch.rand(s, 1, 1) ** 3 * torch.randn(s, k, d)).double()
    if on_lattice:  # Then many are repeated, collinear or flat, up to rounding.
        corners = (3 * corners).round() @ torch.linalg.qr(torch.randn(d, d).double()).Q / 3
    points = torch.cat([2 * torch.randn(20, d).double(), corners[:5, 0], corners[:5].mean(1)])
    tree = SimplexTree(corners)
    simplex, barycentric = tree.nearest(points)
    assert barycentric.min() >= -1e-12
    torch.testing.assert_close(barycentric.sum(1), torch.ones_like(points[:, 0]))
    offset = (barycentric[:, None] @ corners[simplex])[:, 0] - points
    torch.testing.assert_close(offset.norm(dim=1), brute_force(points, corners), atol=1e-12, rtol=0)
    # A point of a convex set is the nearest if and only if no corner lies in a closer direction.
    towards_corners = corners[simplex] - (points + offset)[:, None]
    assert (towards_corners @ offset[..., None]).min() >= -1e-12


@given(st.integers(1, 40), st.sampled_from(SHAPES))
def test_distances_are_those_to_a_dense_sample_of_the_simplices(s, shape):
    k, d = shape
    corners = (torch.rand(s, 1, d) + torch.rand(s, 1, 1) ** 3 * torch.rand(s, k, d)).double()
    corners[0, -1] = corners[0, 0]
    points = torch.rand(30, d, dtype=torch.float64) * 2 - 0.5
    lattice = torch.cartesian_prod(*[torch.arange(21)] * k).view(-1, k)
    dense = (lattice[lattice.sum(1) == 20].double() / 20 @ corners).flatten(0, 1)
    sampled = (points[:, None] - dense).norm(dim=2).amin(1)
    exact = SimplexTree(corners).distance(points)
    assert (exact <= sampled + 1e-12).all()
    assert (sampled**2 <= exact**2 + d / 20**2).all()


@pytest.mark.parametrize("shift", [0, 1e5])
def test_a_boundary_layer_is_resolved_inside_a_far_field(backend, shift):
    wall = regular_polygon(500)
    normal = wall.mean(1) / wall.mean(1).norm(dim=1, keepdim=True)
    height = torch.logspace(-8, 1.5, 500, dtype=torch.float64)
    points = 0.25 * wall[:, 0] + 0.75 * wall[:, 1] + height[:, None] * normal
    tree = SimplexTree(torch.cat([wall, 100 * regular_polygon(40)]) + shift)
    simplex, barycentric = tree.nearest(points + shift)
    assert torch.equal(simplex, torch.arange(500))
    # Rounding at 1e5 tilts a side by 1e-9, which moves the highest foot by 3e-6 of its length.
    torch.testing.assert_close(barycentric[:, 1], torch.full_like(height, 0.75), atol=1e-5, rtol=0)
    torch.testing.assert_close(tree.distance(points + shift), height, atol=1e-10, rtol=0)


def test_sizes_may_span_many_orders_or_all_simplices_coincide(backend):
    corners = (0.5 ** torch.arange(400, dtype=torch.float64)).view(-1, 1, 1)
    if backend == "native":  # The others use the reference, which rounds to the whole set's scale.
        assert torch.equal(SimplexTree(corners).nearest(1.1 * corners[:, 0])[0], torch.arange(400))
    assert SimplexTree(torch.ones(400, 3, 2)).distance(torch.tensor([[4.0, 5]])).item() == 5


@pytest.mark.parametrize("shape", [(2, 1), (2, 2), (2, 3), (3, 2), (3, 3)])
def test_the_coordinates_are_twice_differentiable(shape):
    corners = torch.rand(3, *shape, dtype=torch.float64, requires_grad=True)
    if shape[0] > shape[1]:  # Simplices that fill space must not overlap.
        corners.data += 2 * torch.arange(3).view(3, 1, 1)
    points = (corners.detach().mean(1).repeat(2, 1) + torch.randn(6, shape[1]) / 4).requires_grad_()

    def barycentric(points, corners):
        return SimplexTree(corners).nearest(points)[1]

    plain = barycentric(points.detach(), corners.detach())
    torch.testing.assert_close(barycentric(points, corners), plain)
    assert torch.autograd.gradcheck(barycentric, (points, corners))
    assert torch.autograd.gradgradcheck(barycentric, (points, corners))


def test_degenerate_triangles_have_the_derivatives_of_what_they_cover():
    a, b, c = torch.tensor([[0.1, 0.2], [0.4, 0.6], [0.7, 1.0]], dtype=torch.float64)
    along = torch.tensor([0.6, 0.8], dtype=torch.float64)
    for triangle in ([a, a, c], [a, c, c], [a, b, c], [b, a, c]):
        corners = torch.stack(triangle)[None]
        point = torch.tensor([[0.5, 0.3]], dtype=torch.float64, requires_grad=True)
        foot = SimplexTree(corners).nearest(point)[1] @ corners[0]
        torch.testing.assert_close(torch.autograd.grad(foot @ along, point)[0][0], along)


def test_forward_mode_sees_the_foot_slide_along_its_segment():
    tree = SimplexTree(torch.tensor([[[0.0, 0], [2, 0]]]))
    with forward_ad.dual_level():
        point = forward_ad.make_dual(torch.tensor([[0.5, 1]]), torch.tensor([[1.0, 3]]))
        assert forward_ad.unpack_dual(tree.nearest(point)[1]).tangent.tolist() == [[-0.5, 0.5]]


@pytest.mark.parametrize("derivative", [torch.func.grad, torch.func.jacfwd])
def test_torch_func_gives_the_gradient_of_the_distance(backend, derivative):
    segment = torch.tensor([[[0.0, 0], [2, 0]]])
    points = torch.tensor([[0.5, 1], [5, -4]])
    gradient = derivative(lambda points: SimplexTree(segment).distance(points).sum())(points)
    torch.testing.assert_close(gradient.float(), torch.tensor([[0, 1], [0.6, -0.8]]))


def test_any_float_layout_and_count_of_points_is_taken(backend):
    tree = SimplexTree(regular_polygon(50).float())
    points = torch.randn(2, 600).T
    simplex, barycentric = tree.nearest(points)
    assert (simplex.dtype, barycentric.dtype) == (torch.int64, torch.float64)
    assert torch.equal(pickle.loads(pickle.dumps(tree)).nearest(points[7:])[0], simplex[7:])
    assert [part.shape for part in tree.nearest(points[:0])] == [(0,), (0, 2)]


def test_what_has_no_nearest_point_is_refused():
    for shape in ([0, 2, 2], [3, 2], [3, 0, 3]):
        with pytest.raises(ValueError, match="corners must be"):
            SimplexTree(torch.rand(shape))
    with pytest.raises(ValueError, match="corners must be finite"):
        SimplexTree(torch.full([1, 2, 2], torch.inf))
    tree = SimplexTree(regular_polygon(3))
    with pytest.raises(ValueError, match=r"\[n, 2\]"):
        tree.nearest(torch.rand(4, 3))
    with pytest.raises(ValueError, match="points must be finite"):
        tree.nearest(torch.tensor([[0, torch.nan]]))
