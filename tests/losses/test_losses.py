import math
from functools import partial

import pytest
import torch
from refinement.meshes import box
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from pygno import calculus
from pygno.losses import H1Loss, LossBalancer, LpLoss, ResidualLoss, Standardizer
from pygno.transforms import ExtractBoundary


def graded(cells):
    return box("triangle", cells, grading=2, dtype=torch.float64)


def hill(pos):
    return (math.pi * pos).sin().prod(1, keepdim=True)


def h1_on_the_mesh(mesh, **options):
    return H1Loss(**options)(3 * hill(mesh.pos), 2 * hill(mesh.pos), mesh.quad_weight, mesh=mesh)


def h1_of_callables(mesh):
    f = calculus.differentiate(hill, mesh)
    return H1Loss(root=False)(f, 0 * f.value, mesh.quad_weight, mesh=calculus.Stencils(mesh))


def lp(mesh, p, **options):
    return LpLoss(p, **options)(hill(mesh.pos), 0 * hill(mesh.pos), mesh.quad_weight)


def residual(mesh):
    return ResidualLoss(lambda u, at: u.laplacian)(lambda pos, _: hill(pos), mesh)["equation"]


@pytest.mark.parametrize(
    ("loss", "limit"),
    [
        (partial(lp, p=1), 4 / math.pi**2),
        (lambda mesh: LpLoss(root=False)(mesh.pos, 0 * mesh.pos, mesh.quad_weight), 2 / 3),
        (lambda mesh: LpLoss(3)(mesh.pos, 0 * mesh.pos, mesh.quad_weight), 2 ** (-1 / 3)),
        (partial(h1_on_the_mesh, length=0.5), math.sqrt(1 / 4 + math.pi**2 / 8)),
    ],
)
def test_losses_converge_at_second_order_on_graded_meshes(loss, limit):
    coarse, fine = (abs(loss(graded(cells)) - limit) for cells in (24, 48))
    assert math.log2(coarse / fine) == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (partial(lp, p=math.inf), 1),
        (h1_of_callables, 1 / 4 + math.pi**2 / 2),
        (partial(h1_on_the_mesh, relative=True), 1 / 2),
        (residual, math.pi**4),
    ],
)
def test_closed_forms(loss, expected):
    assert loss(graded(32)).item() == pytest.approx(expected, rel=3e-3)


def test_samples_and_channels_are_relative_to_their_own_sizes():
    batch, weight = torch.tensor([0, 0, 1, 1, 1]), torch.tensor([1.0, 3, 2, 2, 0])
    target = torch.tensor([[3.0, 4], [3, 4], [300, 400], [300, 400], [torch.nan, 0]])
    out = target * torch.tensor([[1.5, 1], [1, 2]])[batch]
    errors = partial(LpLoss, relative=True, reduction="none")
    assert_close(errors()(out, target, weight, batch), torch.tensor([0.3, 0.8]))
    by_channel = errors(per_channel=True)(out[None], target[None], weight, batch)
    assert_close(by_channel, torch.tensor([[[0.5, 0], [0, 1]]]))
    assert LpLoss(relative=True)(out, target, weight, batch).item() == pytest.approx(0.55)


@pytest.mark.parametrize("p", [1, 1.5, 2, math.inf])
def test_gradients_are_right_and_vanish_at_the_target(p):
    out, target, weight = (torch.rand(s).double() for s in [(6, 2), (6, 2), (6,)])
    loss = partial(LpLoss(p, relative=True), target=target, quad_weight=weight)
    assert torch.autograd.gradcheck(loss, out.requires_grad_())
    same = target.clone().requires_grad_()
    assert not torch.autograd.grad(loss(same), same)[0].any()


@pytest.mark.parametrize("as_values", [False, True])
def test_the_terms_of_a_boundary_value_problem(as_values):
    domain = Batch.from_data_list([graded(8), graded(12)])
    sides = Batch.from_data_list([ExtractBoundary()(mesh) for mesh in domain.to_data_list()])

    def u(pos, batch):
        return (1 + batch[:, None]) * pos.square().sum(1, keepdim=True)

    loss = ResidualLoss(
        lambda u, at: u.laplacian - 1,
        value=lambda u, at: u.value - (1 + at.batch[:, None]) * at.pos.square().sum(1, True) + 2,
        slope=lambda u, at: u.gradient[:, 0] - 2 * (1 + at.batch[:, None]) * at.pos + 3,
    )
    terms = loss(u(domain.pos, domain.batch) if as_values else u, domain, value=sides, slope=sides)
    expected = {"equation": (3**2 + 7**2) / 2, "value": 4, "slope": 18}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected)


def test_a_balancer_makes_gradients_of_any_scale_alike():
    a, b = (torch.ones((), requires_grad=True) for _ in range(2))
    for parameters in ([a, b], None):
        balancer = LossBalancer(["small", "large"], parameters, momentum=0.5)
        total = balancer({"large": 1e6 * b, "small": 1e-6 * a})
        assert_close(
            torch.stack(torch.autograd.grad(total, [a, b])),
            torch.full([2], 1e-6),
            atol=0,
            rtol=1e-4,
        )
        balancer({"large": torch.inf * b, "small": 3e-6 * a})
        assert balancer.sizes.tolist() == pytest.approx([2e-6, 1e6])
        restored = LossBalancer(["small", "large"]).eval()
        restored.load_state_dict(balancer.state_dict())
        restored({"large": b, "small": a})
        assert torch.equal(restored.weights, balancer.weights)


def test_a_standardizer_weighs_points_and_not_meshes_and_is_saved_with_the_model(tmp_path):
    samples = [graded(40), graded(60)]
    for shift, data in zip((0, 2), samples, strict=True):
        data.y = torch.column_stack([1e5 + shift + data.pos[:, 0], 0 * data.pos[:, 0] + 0.1])
    for source in (samples, DataLoader(samples, batch_size=2), Batch.from_data_list(samples)):
        fitted = Standardizer(2).double().fit(source, "y")
        assert fitted.mean.tolist() == pytest.approx([1e5 + 1.5, 0.1], abs=1e-6)
        assert fitted.std.tolist() == pytest.approx([math.sqrt(1 + 1 / 12), 1], rel=1e-3)
    torch.save(torch.nn.Sequential(fitted).state_dict(), tmp_path / "model.pt")
    model, y = torch.nn.Sequential(Standardizer(2)).double(), samples[0].y
    model.load_state_dict(torch.load(tmp_path / "model.pt"))
    assert_close(model(y), (y - fitted.mean) / fitted.std)
    assert_close(model[0].inverse(model(y)), y)


ONES, WEIGHT = torch.ones(9, 1), torch.ones(9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LpLoss()(ONES, WEIGHT, WEIGHT), "unsqueeze"),
        (lambda: LpLoss()(ONES, ONES.repeat(1, 2), WEIGHT), "must agree"),
        (lambda: LpLoss(relative=True)(ONES, 0 * ONES, WEIGHT), "target is zero"),
        (lambda: H1Loss()(ONES, ONES, WEIGHT), "mesh=data"),
        (lambda: ResidualLoss(max, wall=max)(ONES, box("quad", 2)), "wall"),
        (lambda: ResidualLoss(lambda u, at: u.value - WEIGHT)(ONES, box("quad", 2)), "broadcast"),
        (lambda: LossBalancer(["a"])({"b": WEIGHT.sum()}), r"each of \['a'\]"),
        (lambda: Standardizer(1)(ONES), "Call fit"),
        (lambda: Standardizer(1).fit(Data(ONES * torch.nan, quad_weight=WEIGHT)), "NaN"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
