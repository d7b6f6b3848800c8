import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box, cloud, saddle
from torch_geometric.data import Data

from pygno.training.data.case import Case
from pygno.training.data.sample import solved
from pygno.training.data.sampling.drawing import drawn, rounds_of
from pygno.training.data.sampling.jitter import Jitter
from pygno.training.data.schema import Schema
from pygno.training.data.splitting import split
from pygno.training.data.statistics import spacing
from pygno.training.fit.soap import Soap


def minimise(optimizer, loss, steps):
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = 0.2 * (1 - step / steps)
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    return loss().item()


def test_soap_is_adam_for_what_is_no_matrix():
    ours, theirs = (
        [torch.ones(3).requires_grad_(), torch.ones(2, 2, 2).requires_grad_()] for _ in "ab"
    )
    for p, optimizer in (
        (ours, Soap(ours, 1, (0.9, 0.95))),
        (theirs, torch.optim.Adam(theirs, 1, (0.9, 0.95))),
    ):
        minimise(
            optimizer, lambda p=p: (p[0].cumsum(0).sin().sum() - p[1].cumsum(1).sum()) ** 2, 12
        )
    torch.testing.assert_close(ours, theirs)


def test_soap_solves_a_least_squares_problem_too_ill_conditioned_for_adam():
    left, right = (torch.linalg.qr(torch.randn(n, n)).Q * torch.logspace(0, -2, n) for n in (5, 7))
    wanted, left_over = torch.randn(2, 5, 7), []
    for kind in (Soap, torch.optim.Adam):
        p = [torch.zeros(5, 7, requires_grad=True) for _ in wanted]
        optimizer = kind(p, 1, (0.9, 0.95))
        minimise(
            optimizer, lambda p=p: (left.T @ (torch.stack(p) - wanted) @ right).square().sum(), 200
        )
        left_over.append((torch.stack(p) - wanted).norm() / wanted.norm())
    assert left_over[0] < 0.1 < 0.3 < left_over[1]


@pytest.mark.parametrize(("kind", "dim"), [("line", 1), ("triangle", 2), ("tetra", 3)])
def test_jittered_nodes_integrate_a_square_without_the_bias_of_the_nodes(kind, dim):
    mesh = box(kind, 2, grading=2, dtype=torch.float64)
    (pos,) = Jitter(mesh)(torch.arange(len(mesh.pos)).repeat(4000), mesh.pos)
    assert mesh.quad_weight @ mesh.pos[:, 0] ** 2 > 0.39
    found = mesh.quad_weight @ pos.view(4000, -1, dim).square().mean(0)
    torch.testing.assert_close(found, torch.full([dim], 1 / 3).double(), rtol=0, atol=0.007)


@pytest.mark.parametrize("kind", ["quad", "hexahedron", "wedge", "pyramid", "surface"])
def test_jitter_keeps_linear_functions_and_stays_near_each_node(kind):
    mesh = (saddle(4) if kind == "surface" else box(kind, 4)).apply(torch.Tensor.double, "pos")
    pos, value = Jitter(mesh)(torch.arange(len(mesh.pos)), mesh.pos, mesh.pos.sum(1))
    torch.testing.assert_close(value, pos.sum(1))
    moved = (pos - mesh.pos).abs().amax(1)
    assert 0 < moved.min() < moved.max() < 0.3


def test_jitter_leaves_a_cloud_and_an_unused_node_alone():
    points = cloud(20, 2).apply(torch.Tensor.double, "pos")
    assert torch.equal(Jitter(points)(torch.arange(20), points.pos)[0], points.pos)
    mesh = Data(pos=points.pos[:4], face=torch.tensor([[0], [2], [3]]))
    torch.testing.assert_close(Jitter(mesh)(torch.tensor([1]), mesh.pos)[0], mesh.pos[1:2])


def test_each_draw_keeps_the_measure_of_each_part_and_all_together_keep_it_better():
    mesh = box("triangle", 40, grading=2, dtype=torch.float64)
    case = Case(mesh.update({"u": mesh.pos[:, 0]}))
    schema = Schema([], [case.describe("u", False)], 2, False)
    draws = drawn(rounds_of(case, solved(case, schema), schema, 10**6, 1), [300], 50)
    assert all(len(pos.unique(dim=0)) == 300 for pos in draws.pos)
    assert draws.weight.sum(1).tolist() == pytest.approx([1] * 50)
    centers = (draws.weight[..., None] * draws.pos).sum(1)
    assert (centers - 0.5).abs().max() < 0.01  # Independent points would miss by 0.017 on average.
    assert (centers.mean(0) - 0.5).abs().max() < 5e-4


@given(st.integers(1, 50), st.floats(0, 0.99), st.integers(0, 9))
def test_the_split_is_a_partition_with_a_sample_on_each_side(count, share, seed):
    members, held = split(range(count), share, seed)
    assert sorted(members + held) == list(range(count))
    assert members
    assert bool(held) == (count > 1 and share > 0)
    assert abs(len(held) - share * count) <= 1


@given(
    st.lists(st.integers(0, 6), min_size=1, max_size=40), st.floats(0.01, 0.99), st.integers(0, 9)
)
def test_no_group_lies_on_both_sides(groups, share, seed):
    members, held = ({groups[k] for k in side} for side in split(groups, share, seed))
    assert not members & held
    assert bool(held) == (len({*groups}) > 1)
    assert members


def test_the_spacing_of_a_grid_is_its_step():
    mesh = box("quad", 50)
    assert spacing(mesh.pos, mesh.quad_weight) == pytest.approx((0.02, 0.02), rel=1e-4)
