"""Scores, deviations and novelty."""

import json
import math
import statistics
from html.parser import HTMLParser

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box
from scipy.stats import spearmanr
from training.problems import averaging, decaying, train

import pygno
from pygno import transforms as T
from pygno.datasets import Airfoils
from pygno.training import evaluate
from pygno.training.novelty import _ellipsoid

pytestmark = pytest.mark.filterwarnings("ignore:.*(trivial baseline|own training cases)")

NAME = "<b>u</b> $^"


def noisy(seed):
    """The noise of u grows from left to right, and no model can learn it."""
    generator, data = torch.Generator().manual_seed(seed), box("quad", 7, dtype=torch.float64)
    load = 1 + torch.rand(1, generator=generator).double()
    noise = torch.randn(65, generator=generator)
    data.group_right = data.pos[:, 0] == 1
    data[NAME] = load * (data.pos[:, 1] - 0.3) + (0.02 + 0.2 * data.pos[:, 0]) * noise[1:]
    return data.update({"case_load": load, "case_work": load - 1.5 + 0.05 * noise[0]})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    names = {"inputs": "load", "targets": [NAME, "work"], "validation": 0.4, "batch_size": 8}
    return train([*map(noisy, range(60))], tmp_path_factory.mktemp("run"), max_steps=250, **names)


def test_the_deviation_is_that_of_the_noise(model):
    out = model.predict(noisy(100))
    x, std = out.pos[:, 0], out[f"{NAME}_std"]
    assert std[x == 1].mean().item() == pytest.approx(0.22, rel=0.3)
    assert std[x == 0].mean().item() < 0.08
    assert out.case_work_std.item() == pytest.approx(0.05, rel=0.4)


def test_the_scores_are_those_of_the_predictions(model):
    cases = [*map(noisy, range(100, 130))]
    scores, outs = evaluate(model, cases).scores, [*map(model.predict, cases)]
    first, (mean, _), (_, spread) = outs[0], model._config.y.mean, model._config.y.std
    error, variation = first[f"{NAME}_pred"] - first[NAME], first[NAME].std(correction=0)
    assert scores[NAME].errors[0] == pytest.approx(error.square().mean().sqrt() / variation)
    trivial = (first[NAME] - mean).square().mean().sqrt() / variation
    assert scores[NAME].baselines[0] == pytest.approx(trivial)
    lengths = torch.tensor([1, 2, 2, 2, 2, 2, 2, 1]).double() / 14
    on_right = (lengths @ error[first.group_right].square()).sqrt() / variation
    assert scores[f"{NAME} on right"].errors[0] == pytest.approx(on_right)

    within = [(o[f"{NAME}_pred"] - o[NAME]).abs() <= 2 * o[f"{NAME}_std"] for o in outs]
    assert scores[NAME].summary()["within_two"] == pytest.approx(torch.cat(within).double().mean())
    assert 0.92 < scores[NAME].summary()["within_two"] < 0.98
    biases = [float(o[f"{NAME}_pred"].abs().max() / o[NAME].abs().max()) - 1 for o in outs]
    assert scores[f"peak of {NAME}"].summary()["bias"] == pytest.approx(statistics.fmean(biases))

    found, truth = (torch.cat([o[key] for o in outs]) for key in ("case_work_pred", "case_work"))
    work = scores["work"].summary()
    assert work["error"] == pytest.approx((found - truth).abs().mean() / spread)
    assert work["r2"] == pytest.approx(
        1 - (found - truth).square().mean() / truth.var(correction=0)
    )
    assert work["rank_correlation"] == pytest.approx(spearmanr(found, truth).statistic)
    assert not work["is_trivial"]


def test_a_far_field_does_not_hide_a_wrong_boundary_layer(tmp_path):
    def layer(data):
        distance = T.AddBoundaryDistance("wall")(data).boundary_distance
        return data.update({"u": (distance / 0.003).tanh()})

    cases = Airfoils(4, 24, transform=layer)
    with pytest.warns(UserWarning, match="no better than a trivial baseline"):
        model = train(cases, tmp_path, inputs=[], model="gno", max_steps=1, seed=1)
    with torch.no_grad():  # It answers with the far field's value everywhere.
        model.model.project[1].weight.zero_()
        model.model.project[1].bias.fill_(1 / model._config.links[0].scale[0])
        model.model.project[1].bias.add_(
            -model._config.links[0].shift[0] / model._config.links[0].scale[0]
        )
    found = evaluate(model, cases)
    assert found.error < 0.04
    assert found.scores["u"].error > 1
    assert found.scores["u on wall"].error > 3
    assert found.scores["u on wall"].is_trivial


def test_the_report_holds_its_pictures_and_keeps_names_as_text(model, tmp_path):
    (tmp_path / "cases").mkdir()
    for k, name in enumerate(["<img src=x>", "b", "c"]):
        pygno.write(tmp_path / f"cases/{name}.npz", noisy(200 + k))
    evaluate(model, tmp_path / "cases", report=tmp_path / "report.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    assert {"<img src=x>", NAME, f"peak of {NAME}"} <= {*texts}
    assert not {"b", "script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert [source[:22] for source in sources] == ["data:image/png;base64,"] * 6
    with pytest.raises(ValueError, match=r"must end in \.html"):
        evaluate(model, tmp_path / "cases", report=tmp_path / "cases/b.npz")


def test_deviations_follow_a_linear_load_and_need_held_out_cases(tmp_path):
    names = {"inputs": "load", "targets": "u", "linear_in": "load", "max_steps": 10}
    cases = [(d := noisy(k)).update({"u": d.case_load * (d.pos[:, 0] - 0.5)}) for k in range(5)]
    model = train(cases, tmp_path / "a", **names)
    small, large = (model.predict(cases[0], {"load": load}) for load in (1.0, 300.0))
    torch.testing.assert_close(large.u_std, 300 * small.u_std, rtol=1e-4, atol=0)
    assert large.case_novelty.item() < 1
    assert "u_std" not in train(cases, tmp_path / "b", validation=0, **names).predict(cases[0])


def test_the_deviation_of_a_series_grows_as_its_error_does(tmp_path):
    series = [*map(decaying, range(8))]
    model = train(series, tmp_path, inputs=[], rollout=1, validation=0.25)
    start = series[3].clone().update({"u": series[3].u[:, 0]})
    for steps in (1, 5):
        out = model.predict(start, steps=steps)
        ratio = ((out.u_pred - series[3].u[:, steps]).abs() / out.u_std).quantile(0.95)
        assert 0.5 < ratio < 4


def wedge(slope, turn, scale=1.0):
    """Its box and its area are those of the unit square, whatever the slope of its top."""
    data = box("triangle", 4, dtype=torch.float64)
    x, y = data.pos.T
    data.pos = torch.stack([x, y * (1 + slope * torch.cos(2 * math.pi * x * turn))], 1)
    data.u, data.case_a, data.case_b = y.clone(), torch.tensor([scale]), torch.tensor([2 * scale])
    return T.ComputeWeights()(data)


def test_novelty_sees_shapes_values_and_combinations_but_not_the_mesh(tmp_path):
    cases = [wedge(0.1 + 0.2 * (k * 0.618 % 1), 0.5, 0.26 + k / 10) for k in range(30)]
    model = train(cases, tmp_path, inputs=["a", "b"], max_steps=1)
    usual = wedge(0.2, 0.5)
    assert model.predict(usual).case_novelty.item() < 1
    assert model.predict(T.Refine(2)(usual)).case_novelty.item() < 1
    for data, parameters, message in (
        (wedge(0.2, 1), {}, "its shape is unlike"),
        (usual, {"a": 0.001, "b": 0.002}, "'a' is 0.001, outside"),
        (usual, {"a": 0.5, "b": 5}, "do not go together"),
    ):
        with pytest.warns(UserWarning, match=message):
            assert model.predict(data, parameters).case_novelty.item() > 1


def test_a_field_in_other_units_is_novel(tmp_path):
    model = train([*map(averaging, range(8))], tmp_path, max_steps=1)
    data = averaging(20)
    with pytest.warns(UserWarning, match="'a' (has|runs)"):
        model.predict(data.update({"a": data.a / 1000}))
    assert json.loads((tmp_path / "config.json").read_text())["version"] == 4


@given(st.integers(2, 30), st.integers(1, 6), st.integers(0, 99))
def test_the_distance_from_the_training_cases_is_that_of_mahalanobis(count, width, seed):
    rows = torch.randn(count + 1, width, generator=torch.Generator().manual_seed(seed)).double()
    found = _ellipsoid(rows[1:], torch.full([width], 0.01).double())
    covariance = rows[1:].T.cov(correction=0) + 1e-4 * torch.eye(width).double()
    offset = rows[0] - rows[1:].mean(0)
    distance = (offset @ torch.linalg.solve(covariance.view(width, width), offset)).sqrt()
    assert found.novelty(rows[0]) * found.limit.item() == pytest.approx(distance.item(), rel=2e-3)
