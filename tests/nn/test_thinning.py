import copy

import pytest
import torch
from refinement.meshes import box
from torch_geometric.data import Data
from training.problems import TINY, averaging, train

import pygno
from pygno import models
from pygno.cli import main
from pygno.nn import (
    Geometry,
    GNOConv,
    KernelAverage,
    LocalAttention,
    LocalConv,
    MultiRadius,
    thin_sources,
)

BALL_LAYERS = {
    "gno": lambda: GNOConv(2, 3, 2, 0.3, mollifier="quartic", kernel_inputs=["query_x"]),
    "attention": lambda: LocalAttention(2, 1, 2, 0.3, mollifier="quartic"),
    "conv": lambda: LocalConv(2, 3, 2, 0.3, degree=1, mollifier="quartic"),
    "several radii": lambda: MultiRadius(KernelAverage(2, 2, 0.3), [0.2, 0.3]),
}


def call(mesh):
    return torch.sin(3 * mesh.pos + 1), mesh.pos, mesh.quad_weight


def test_coarsening_is_the_layer_on_each_cell_s_centre_of_mass():
    layer, pos, weight = (
        GNOConv(1, 2, 1, 0.4).double(),
        torch.rand(50, 1).double(),
        torch.rand(50).double(),
    )
    x = torch.randn(50, 1).double()
    member = weight * (torch.arange(10)[:, None] == (10 * pos.T).floor())
    member = member[member.any(1)]
    mean = member / member.sum(1, keepdim=True)
    expected = layer(mean @ x, (mean @ pos, pos), member.sum(1))
    torch.testing.assert_close(thin_sources(layer, 0.25)(x, pos, weight), expected)


@pytest.mark.parametrize("name", BALL_LAYERS)
def test_the_error_of_coarsening_is_of_second_order(name):
    layer, arguments = BALL_LAYERS[name](), call(box("triangle", 44, jitter=0.3))
    with torch.no_grad():
        exact = layer(*arguments)
        errors = [
            (thin_sources(layer, f)(*arguments) - exact).norm() / exact.norm() for f in (0.5, 0.25)
        ]
        assert torch.equal(thin_sources(layer, None)(*arguments), exact)
    assert errors[1] < min(0.02, errors[0] / 3)


@pytest.mark.parametrize("method", ["coarsen", "sample"])
@pytest.mark.parametrize("name", BALL_LAYERS)
def test_nothing_changes_where_no_points_share_a_cell(name, method):
    layer, arguments = BALL_LAYERS[name](), call(box("triangle", 8))
    exact = layer(*arguments)
    torch.testing.assert_close(thin_sources(layer, 0.25, method=method)(*arguments), exact)


def test_a_sample_is_unbiased_and_so_are_its_gradients():
    layer = GNOConv(1, 1, 1, 0.4, hidden=(4,), normalize=False, mollifier="quartic").double()
    draws, leaves = (
        4000,
        [torch.rand(shape).double().requires_grad_() for shape in ((12, 1), (12, 1), 12)],
    )

    def results(draws):
        x, pos, weight = (torch.cat([leaf] * draws) for leaf in leaves)
        out = layer(x, pos, weight, torch.arange(draws).repeat_interleave(12))
        found = out, *torch.autograd.grad(out.sum(), [x, pos, weight])
        return torch.cat([part.detach().view(draws, 12) for part in found], 1)

    exact = results(1)[0]
    thin_sources(layer, 0.5, method="sample").eval()
    deviation, mean = torch.std_mean(results(draws), 0)
    assert deviation.median() > 0.01
    assert ((mean - exact).abs() <= 4.5 * deviation / draws**0.5 + 1e-12).all()


@pytest.mark.parametrize("method", ["coarsen", "sample"])
def test_the_edges_grow_as_the_points_do(method):
    layer = thin_sources(GNOConv(1, 1, 2, 0.2), 0.25, method=method)
    for points in (5_000, 50_000):
        (rows,) = layer._neighborhoods(Geometry(torch.rand(points, 2), torch.ones(points))).rows
        assert 35 < len(rows.graph.index) / points < torch.pi / 0.25**2


@pytest.mark.parametrize("method", ["coarsen", "sample"])
def test_the_study_reports_what_thinning_adds(method):
    layer, mesh = GNOConv(1, 4, 2, 0.4, mollifier="quartic"), box("triangle", 5, jitter=0.3)
    plain = pygno.refinement_study(layer, mesh)
    coarse, fine = (
        pygno.refinement_study(thin_sources(layer, f, method=method), mesh) for f in (0.5, 0.2)
    )
    assert plain.thinning_error is None
    assert (fine.verdict, fine.error) == ("converges", plain.error)
    assert 0 < fine.thinning_error < coarse.thinning_error / 2 < 0.25
    assert "thinning adds" in " ".join(str(fine).split())
    assert fine.to_dict()["thinning_error"] == fine.thinning_error


@pytest.mark.parametrize(
    "make",
    [
        lambda: models.GNO(2, 1, 2, channels=8, depth=2, radius=0.3),
        lambda: models.FNO(2, 1, 2, channels=8, depth=1, modes=3, local="integral"),
        lambda: models.TransformerNO(2, 1, 2, channels=8, depth=1, mixer="local", radius=0.3),
    ],
)
def test_a_thinned_model_keeps_its_state_and_nearly_its_answer(make):
    model, (x, pos, weight) = make(), call(box("triangle", 40, jitter=0.3))
    thinned, data = thin_sources(copy.deepcopy(model)), Data(x, pos=pos, quad_weight=weight)
    assert thinned.state_dict().keys() == model.state_dict().keys()
    assert 1e-5 < (thinned(data) - model(data)).norm() / model(data).norm() < 0.05


def test_a_thinned_layer_says_so_and_refuses_derivatives():
    layer = thin_sources(GNOConv(2, 1, 2, 0.3, mollifier="octic"))
    x, pos, weight = call(box("triangle", 4))
    assert "thinned=(0.25, 'coarsen')" in repr(layer)
    with pytest.raises(ValueError, match="is thinned"):
        pygno.calculus.gradient(lambda y: layer(x, (pos, y), weight), pos)


def test_a_run_keeps_its_thinning_and_predict_can_add_it(tmp_path):
    samples, file = [averaging(seed) for seed in range(2)], tmp_path / "fine.vtu"
    for name, options in {"plain": TINY, "thinned": TINY | {"thin": 0.5}}.items():
        train(samples, tmp_path / name, model="gno", options=options, max_steps=1)
    assert "thinned=(0.5" in repr(pygno.load_model(tmp_path / "thinned"))
    pygno.write(file, averaging(0, 20))
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "predict",
                str(tmp_path / "plain"),
                str(file),
                "--out",
                str(tmp_path / "out"),
                "--thin",
                "0.5",
            ]
        )
    model, mesh = (
        pygno.load_model(tmp_path / "plain"),
        pygno.read(tmp_path / "out/fine.vtu", dtype=torch.float64),
    )
    assert not torch.allclose(model(mesh)[:, 0], mesh.u_pred)
    torch.testing.assert_close(thin_sources(model, 0.5)(mesh)[:, 0], mesh.u_pred)


@pytest.mark.parametrize(
    ("operator", "arguments", "message"),
    [
        (lambda: GNOConv(1, 1, 2, 0.1), {"fraction": 4}, "at most 0.5"),
        (lambda: GNOConv(1, 1, 2, 0.1), {"fraction": 0}, "positive"),
        (lambda: GNOConv(1, 1, 2, 0.1), {"method": "mean"}, "'coarsen', 'sample'"),
        (lambda: GNOConv(1, 1, 2, None), {}, "nothing to thin"),
        (lambda: models.GINO(1, 1, 2), {}, "nothing to thin"),
    ],
)
def test_bad_thinning_is_refused(operator, arguments, message):
    with pytest.raises(ValueError, match=message):
        thin_sources(operator(), **arguments)
