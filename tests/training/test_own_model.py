"""A user's own model, loss, optimiser, validation and first weights, through public names."""

import functools
import json

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from training.problems import averaging, train

import pygno
from pygno.datasets import Airfoils
from pygno.losses import LpLoss
from pygno.training import evaluate
from pygno.training.data.splitting import split

pytestmark = pytest.mark.filterwarnings("ignore:.*(trivial baseline|own training cases)")

SAMPLES = [averaging(seed, 4) for seed in range(12)]


class Averaging(nn.Module):
    def __init__(self, in_channels, out_channels, dim):
        super().__init__()
        self.lift, self.unused = nn.LazyLinear(16), nn.Linear(3, 3)
        self.project = nn.Sequential(nn.Dropout(0.01), nn.Linear(32, out_channels))

    def forward(self, data):
        x = self.lift(torch.cat([data.x, data.pos], 1))
        mean = pygno.calculus.mean(x, data.quad_weight, data.batch)
        return self.project(torch.cat([x, mean[data.batch]], 1))


own = functools.partial(train, model=Averaging, options=None, learning_rate=0.03)


def doubled(data):
    return data.clone().update({"u": 2 * data.u})


def test_it_trains_resumes_reloads_and_is_fine_tuned(tmp_path):
    first = own(SAMPLES, tmp_path / "a", max_steps=5)
    model = own(SAMPLES, tmp_path / "a", max_steps=120, resume=True)
    new = [averaging(seed, 9) for seed in (50, 51)]
    assert evaluate(model, new).error < 0.03 < evaluate(first, new).error
    assert torch.equal(pygno.load_model(tmp_path / "a", model=Averaging)(new[0]), model(new[0]))
    with pytest.raises(ValueError, match="model=factory"):
        pygno.load_model(tmp_path / "a")

    others = [*map(doubled, SAMPLES)]
    begun = own(others, tmp_path / "b", init=tmp_path / "a", max_steps=1)
    torch.testing.assert_close(begun(new[0]), model(new[0]), rtol=0.01, atol=0)
    tuned = own(others, tmp_path / "b", init=tmp_path / "a", max_steps=120, resume=True)
    assert evaluate(tuned, [*map(doubled, new)]).error < 0.03


def test_a_loss_sees_each_location_with_weights_that_sum_to_one(tmp_path):
    seen = set()

    def loss(out, truth, quad_weight, batch):
        sums = batch.bincount(quad_weight)
        assert sums.tolist() == pytest.approx([1] * len(sums))
        seen.add(out.shape[1])
        return LpLoss(1)(out, truth, quad_weight, batch)

    names = {"inputs": "aoa", "targets": ["pressure", "velocity", "CL"]}
    train(Airfoils(3, 16), tmp_path, loss=loss, **names)
    assert seen == {3, 1}
    with pytest.raises(ValueError, match="begun with loss"):
        train(Airfoils(3, 16), tmp_path, resume=True, **names)


def test_it_is_the_given_loss_that_is_minimised(tmp_path):
    def one_too_high(out, truth, quad_weight, batch):
        return LpLoss()(out, truth + 1, quad_weight, batch)

    model = own(SAMPLES, tmp_path, loss=one_too_high, max_steps=120, validation=0)
    (scale,) = json.loads((tmp_path / "config.json").read_text())["links"][0]["scale"]
    assert (model(SAMPLES[0])[:, 0] - SAMPLES[0].u).mean().item() == pytest.approx(scale, rel=0.05)


def test_an_optimiser_keeps_its_state_and_its_rate_over_a_resumption(tmp_path):
    made = []

    def optimizer(parameters):
        made.append(torch.optim.AdamW(parameters, 0.3))
        return made[-1]

    for steps in (2, 3):
        train(SAMPLES, tmp_path, optimizer=optimizer, max_steps=steps, resume=True)
    assert {int(state["step"]) for state in made[1].state.values()} == {3}
    assert made[1].param_groups[0]["lr"] == pytest.approx(0.3 * 3 / 30 / 3 / 0.8)


def test_early_stopping_and_loggers_see_the_validation(tmp_path):
    stop = EarlyStopping("validation_error", min_delta=1e9, patience=1)
    logger = CSVLogger(tmp_path / "logs")
    trainer = {"callbacks": [stop], "logger": logger}
    model = train(SAMPLES, tmp_path / "run", max_steps=400, trainer=trainer)
    assert len(model.history) == 2
    assert stop.best_score.item() == pytest.approx(model.history[0]["validation"])
    assert "validation/peak of u" in next((tmp_path / "logs").rglob("metrics.csv")).read_text()


def test_given_cases_are_held_out_and_all_others_trained_on(tmp_path):
    others = [*map(doubled, SAMPLES[:2])]
    model = train(SAMPLES[2:4], tmp_path, validation=others)
    assert model.history[-1]["validation"] == pytest.approx(
        evaluate(model, others).scores["u"].error
    )
    most = json.loads((tmp_path / "config.json").read_text())["y"]["most"]
    assert most == [max(data.u.max().item() for data in SAMPLES[2:4])]
    with pytest.raises(ValueError, match="other data"):
        train(SAMPLES[2:4], tmp_path, validation=others[:1], resume=True)


def test_a_group_is_held_out_whole(tmp_path):
    families = [f"family {k % 4}" for k in range(12)]
    cases = [d.clone().update({"case_family": f}) for d, f in zip(SAMPLES, families, strict=True)]
    model = train(cases, tmp_path, group_by="family", validation=0.2)
    held_out = split(families, 0.2, 0)[1]
    assert (len(held_out), len({families[k] for k in held_out})) == (3, 1)
    score = evaluate(model, [cases[k] for k in held_out]).scores["u"]
    assert model.history[-1]["validation"] == pytest.approx(score.error)
    with pytest.raises(ValueError, match="no training case has the family"):
        train(cases, tmp_path / "other", inputs="family", group_by="family")


def test_a_saved_surrogate_opens_with_its_changed_weights_and_its_deviations(tmp_path):
    model = train(SAMPLES, tmp_path / "run")
    with torch.no_grad():
        model.model.lift.bias += 0.1
    model.save(tmp_path / "saved")
    found, expected = (m.predict(SAMPLES[0]) for m in (pygno.load_model(tmp_path / "saved"), model))
    assert all(torch.equal(found[k], expected[k]) for k in ("u_pred", "u_std", "case_novelty"))
    with pytest.raises(ValueError, match="holds a run"):
        model.save(tmp_path / "run")


def test_fine_tuning_learns_a_change_of_shape_that_the_first_cases_lacked(tmp_path):
    def plate(width):
        data = averaging(0, 2)
        data = pygno.transforms.ComputeWeights()(
            data.update({"pos": data.pos * torch.tensor([width, 1])})
        )
        return data.update({"case_area": torch.tensor([width])})

    names = {"inputs": [], "targets": "area", "validation": 0, "batch_size": 6}
    base = train([plate(1.0)], tmp_path / "a", **names)
    cases = [plate(0.5 + k / 10) for k in range(6)]
    tuned = train(cases, tmp_path / "b", init=base, max_steps=200, **names | {"options": None})
    assert tuned.outputs(plate(0.65))["area"].item() == pytest.approx(0.65, abs=0.03)


class Misshapen(Averaging):
    def forward(self, data):
        return super().forward(data)[:, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Misshapen, "options": None}, r"must give \[\d+, 4\]"),
        ({"model": Averaging(1, 1, 2)}, "factory"),
        ({"model": Averaging}, "Bind yours"),
        ({"model": lambda *_: 3, "options": None}, "must return a Module"),
        ({"loss": lambda *_: 3}, "must return a tensor"),
        ({"optimizer": lambda _: 3}, "must return a torch.optim"),
        ({"optimizer": torch.optim.Adam, "learning_rate": 0.1}, "its own learning rate"),
        ({"validation": SAMPLES[:2]}, "2 of the cases for validation are also trained on"),
        ({"group_by": "a"}, "'a' is a field"),
        ({"init": "nowhere"}, "is no run"),
    ],
)
def test_faults_are_named_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(SAMPLES[:4], tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_fine_tuning_refuses_what_the_first_model_cannot_learn(tmp_path):
    def level(data):
        return data.clone().update({"a": 0 * data.a + data.a[0]})

    base = train([*map(level, SAMPLES[:3])], tmp_path / "a")
    for settings, message in (({}, "as a parameter input"), ({"inputs": []}, "has inputs=")):
        with pytest.raises(ValueError, match=message):
            train(SAMPLES[:3], tmp_path / "b", init=base, options=None, **settings)
