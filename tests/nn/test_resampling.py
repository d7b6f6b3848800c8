"""DiffConv, interpolation and pooling."""

import pytest
import torch
from refinement.meshes import box
from torch.testing import assert_close

import pygno
from pygno import calculus
from pygno.nn import DiffConv, Interpolate, KernelAverage, Pool, SmoothPool
from pygno.testing import assert_converges


def test_diff_conv_gives_its_directional_derivatives():
    mesh, layer = box("triangle", 6, jitter=0.3, grading=2), DiffConv(1, 2, 2, order=2, length=0.5)
    with torch.no_grad():
        layer.weight.copy_(torch.tensor([[[3.0, 4, 0, 0, 0]], [[0, 0, 1, 2, 3]]]))
    x, y = mesh.pos.double().split(1, 1)
    expected = torch.cat([0.5 * (3 * (2 * x + y) + 4 * x), 0.25 * (2 + 2) + 0 * x], 1)
    for given in (None, mesh, calculus.Stencils(mesh)):
        assert_close(
            layer.double()(x * x + x * y, mesh.pos, mesh.quad_weight, mesh=given), expected
        )


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("has_cells", [False, True])
def test_diff_conv_becomes_pointwise_and_has_a_limit(order, has_cells):
    layer = DiffConv(1, 2, 2, order=order).double()
    operator = (lambda d: layer(d.x, d.pos, d.quad_weight, mesh=d)) if has_cells else layer
    mesh = box("triangle", 6, jitter=0.3, dtype=torch.float64)
    assert assert_converges(operator, mesh, allow_pointwise=True).verdict == "collapses"


@pytest.mark.parametrize("method", ["least_squares", "barycentric"])
def test_an_interpolant_becomes_pointwise_and_has_a_limit(method):
    layer = Interpolate(1, method=method)

    def beside(d):
        return layer(d.x, (d.pos, 0.013 + 0.97 * d.pos), d.quad_weight, mesh=d)

    assert_converges(
        beside, box("triangle", 6, jitter=0.3, dtype=torch.float64), allow_pointwise=True
    )


def test_stencils_of_other_points_are_refused():
    mesh = box("quad", 3)
    with pytest.raises(ValueError, match="other points"):
        Interpolate(2)(mesh.pos, mesh.pos + 1, mesh.quad_weight, mesh=calculus.Stencils(mesh))


def test_a_kernel_average_is_that_of_all_pairs(backend):
    x, pos, weight, query = (torch.rand(s).double() for s in [(2, 60, 3), (60, 2), (60,), (7, 2)])
    kernel = weight * (1 - torch.cdist(query, pos).square() / 0.16).relu() ** 2
    out = KernelAverage(3, 2, 0.4, mollifier="quartic")(x, (pos, query), weight)
    assert_close(out, kernel @ x / kernel.sum(1, keepdim=True))


def test_pooling_keeps_the_integrals_and_unpooling_the_constants():
    x, pos, weight = torch.randn(2, 300, 3), torch.rand(300, 2), torch.rand(300) / 100
    batch, pool = torch.arange(300) // 200, Pool((0.25, 0.5))
    coarse = pool(x, pos, weight, batch)
    assert len(coarse.pos) == 2 * 4 * 2
    assert_close(
        calculus.integral(coarse.x, coarse.quad_weight, coarse.batch),
        calculus.integral(x, weight, batch),
    )
    back = pool.unpool(1.0 + coarse.batch[:, None], coarse, pos, batch)
    assert_close(back, 1.0 + batch[:, None])
    with pytest.raises(ValueError, match="pass the batch"):
        pool.unpool(coarse.x, coarse, pos)


def test_averages_pass_the_refinement_study():
    pool, layer = Pool(0.26), pygno.nn.GNOConv(1, 2, 2, 0.6, mollifier="octic")

    def pooled(d):
        coarse = pool(d.x, d.pos, d.quad_weight)
        return pool.unpool(layer(*coarse), coarse, d.pos)

    assert_converges(KernelAverage(1, 2, 0.3), min_order=1.7)
    assert_converges(pooled, box("triangle", 8, jitter=0.3))


def test_kept_stencils_do_not_hide_a_derivative_in_the_queries():
    layer, pos, query = Interpolate(2), torch.rand(40, 2), torch.rand(3, 2).requires_grad_()
    kept = pygno.calculus.Stencils(pos, query)

    def identity(y):
        return layer(pos, (pos, y), torch.ones(40), mesh=kept)

    assert_close(torch.autograd.grad(identity(query).sum(), query)[0], torch.ones(3, 2))
    with pytest.raises(ValueError, match="built ahead"):
        pygno.calculus.gradient(identity, query)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_smooth_pooling_integrates_against_hat_functions(dim):
    x, pos, weight = (torch.rand(s).double() for s in [(2, 40, 3), (40, dim), 40])
    coarse = SmoothPool(0.3)(x, pos - 0.5, weight)
    hats = (1 - (coarse.pos[:, None] - pos + 0.5).abs() / 0.3).clamp(min=0).prod(-1)
    torch.testing.assert_close(hats.sum(0), torch.ones_like(weight))
    torch.testing.assert_close(coarse.quad_weight, hats @ weight)
    torch.testing.assert_close(coarse.x, hats * weight @ x / coarse.quad_weight[:, None])


def test_smooth_pooling_wraps_around_a_period_that_its_cells_do_not_divide():
    pos, x = torch.tensor([[0.875], [-3.0]]), torch.tensor([[4.0], [1.0]])
    coarse = SmoothPool(0.27, period=1)(x, pos, torch.ones(2))
    assert coarse.pos.flatten().tolist() == [0, 0.75]
    assert coarse.quad_weight.tolist() == [1.5, 0.5]
    assert coarse.x.flatten().tolist() == pytest.approx([2, 4])
