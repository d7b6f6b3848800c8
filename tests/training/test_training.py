import copy
import json
import warnings

import pytest
import torch
from refinement.meshes import box, saddle
from torch_geometric.data import Batch, Data
from training.problems import TINY, averaging, decaying, train

import pygno
from pygno import transforms as T
from pygno.training import evaluate
from pygno.training.data import splitting

SAMPLES = [averaging(seed, 5 + seed % 3, ("triangle", "quad")[seed % 2]) for seed in range(24)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return train(SAMPLES, folder, draw=True, max_steps=90, batch_size=6), folder


def test_it_learns_from_mixed_meshes_and_carries_over_to_a_fine_graded_one(trained):
    coarse = [averaging(seed) for seed in range(100, 104)]
    fine = [T.Refine(2, region=((0, 0), (0.4, 1)))(data) for data in coarse]
    errors = [evaluate(trained[0], samples).error for samples in (coarse, fine)]
    assert max(errors) < 0.06  # The best constant is about 50 % off.


def test_the_history_ends_at_the_limit_with_the_held_out_error(trained):
    model, folder = trained
    history = json.loads((folder / "history.json").read_text())["history"]
    held_out = [SAMPLES[i] for i in splitting.split(range(24), 0.1, 0)[1]]
    assert history[-1]["step"] == 90
    scores = evaluate(model, held_out).scores
    assert history[-1]["validation"] == pytest.approx(scores["u"].error)
    found = {score["name"]: score["error"] for score in history[-1]["scores"]}
    assert found == {name: pytest.approx(score.error) for name, score in scores.items()}
    assert all(
        (folder / name).read_bytes()[1:4] == b"PNG" for name in ("loss.png", "prediction.png")
    )


def test_the_evaluation_is_the_weighted_relative_error(trained):
    data, zero = averaging(50), averaging(51)
    zero.u *= 0
    error = trained[0].predict(data).u_pred - data.u
    expected = ((data.quad_weight @ error**2) / (data.quad_weight @ data.u**2)).sqrt().item()
    evaluation = evaluate(trained[0], [data, zero])
    assert evaluation.errors == {"u": [pytest.approx(expected), None]}
    assert evaluation.error == pytest.approx(expected)
    variation = data.quad_weight @ (data.u - data.quad_weight @ data.u) ** 2
    centered = (data.quad_weight @ error**2 / variation).sqrt().item()
    assert evaluation.centered_errors == {"u": [pytest.approx(centered), None]}


def test_a_surrogate_takes_fields_or_x_batches_and_queries(trained):
    model, (first, second) = trained[0], SAMPLES[:2]
    out = model(Batch.from_data_list([first, second]))
    torch.testing.assert_close(out, torch.cat([model(first), model(second)]), rtol=1e-5, atol=1e-5)
    plain = Data(first.a[:, None], pos=first.pos, quad_weight=first.quad_weight, face=first.face)
    assert torch.equal(model(plain), model(first))
    stale = first.clone().update({"x": 0 * plain.x})
    assert all(torch.equal(model.predict(d).u_pred, model(first)[:, 0]) for d in (plain, stale))
    between = torch.tensor([[0.31, 0.52], [0.7, 0.2]]).double()
    exact = first.u[0] + (first.u[-1] - first.u[0]) * between[:, :1]
    torch.testing.assert_close(model(first, between), exact, rtol=0.08, atol=0)
    torch.testing.assert_close(model(first, first.pos), model(first), rtol=1e-5, atol=1e-5)
    del plain.face
    with pytest.raises(ValueError, match="a cloud has none"):
        model(plain)


def test_any_other_model_is_interpolated_and_takes_clouds(tmp_path):
    model, data = train(SAMPLES[:4], tmp_path, model="multiscale"), SAMPLES[0]
    out, ends = model(data), data.face[:2, 0]
    queries = torch.stack([data.pos[ends].mean(0), torch.tensor([5.0, 5.0])])
    torch.testing.assert_close(model(data, queries), torch.stack([out[ends].mean(0), out[-1]]))
    index = torch.cat([torch.arange(36), torch.arange(0, 36, 3)])
    halved = (data.quad_weight / index.bincount())[index]
    split = Data(data.a[index, None], pos=data.pos[index], quad_weight=halved)
    torch.testing.assert_close(model(split), out[index], rtol=1e-5, atol=1e-5)


def test_a_surrogate_converges(trained):
    pygno.testing.assert_converges(trained[0], box("triangle", 8, jitter=0.3), levels=2)


def moved(data):
    data = T.Scale(1024.0)(data)
    data.pos, data.a, data.u = data.pos + 2.0**22, data.a * 1e9 + 1e12, data.u * 1e-9
    return data


def test_units_and_origins_do_not_matter(tmp_path):
    model = train(SAMPLES[:4], tmp_path / "a")
    other = train([*map(moved, SAMPLES[:4])], tmp_path / "b")
    assert other.radius == pytest.approx(1024 * model.radius)
    centred = moved(SAMPLES[5])
    centred.pos, centred.origin = centred.pos - 2.0**22, centred.origin + 2.0**22
    for data in (moved(SAMPLES[5]), centred):
        torch.testing.assert_close(other(data) * 1e9, model(SAMPLES[5]), rtol=0.01, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (T.Scale(1.2), "outside the trained domain"),
        (T.Scale(0.001), "other units"),
        (lambda data: averaging(0, 2), "too coarse for the radius"),
        (lambda data: data.update({"a": data.a + 50}), "'a' runs from 5"),
    ],
)
def test_predict_warns_of_what_it_was_not_trained_on(trained, change, message):
    with warnings.catch_warnings(action="error"):
        trained[0].predict(averaging(70, 20))
    with pytest.warns(UserWarning, match=message):
        trained[0].predict(change(averaging(70)))


def test_cell_fields_groups_computed_inputs_and_vector_targets(tmp_path):
    def sample(seed):
        data = saddle(4, seed)
        data.cell_k, data.group_hot = torch.rand(32), data.pos[:, 0] > 0.5
        data.v, data.field_size = data.pos * torch.tensor([1e-7, 1e-7, 0]), data.pos[:, 0] + 1e3
        return data

    inputs, targets = ["k", "hot", "normal", "boundary_distance", "pos"], ["v", "size"]
    model = train([*map(sample, range(3))], tmp_path, True, inputs=inputs, targets=targets)
    assert (model.in_channels, model.out_channels) == (6, 4)
    fields = model.predict(sample(4)).point_fields()
    assert fields["v_pred"].shape == (25, 3)
    assert 0 == fields["v_pred"][:, 2].abs().max() < fields["v_pred"].abs().max() < 1e-6
    assert fields["size_pred"].mean().item() == pytest.approx(1000.5, abs=1)


def test_the_geometry_alone_can_be_the_input_of_clouds_with_an_unused_point(tmp_path):
    data = Data(pos=torch.rand(30, 1), quad_weight=torch.rand(30), y=torch.rand(30))
    data.quad_weight[0], data.y[0] = 0, torch.nan
    model = train([data], tmp_path, draw=True, inputs=[], targets="y")
    assert model.predict(data).y_pred.isfinite().all()


def faulty(**changes):
    samples = [*map(copy.copy, SAMPLES[:4])]
    for data in samples[2:]:
        for key, change in changes.items():
            data[key] = change(data[key])
    return samples


@pytest.mark.parametrize(
    ("samples", "settings", "message"),
    [
        (faulty(a=lambda a: None), {}, "2 of 4 .* sample 2: .* no field 'a'.* sample 3"),
        (
            faulty(u=lambda u: u.index_fill(0, torch.tensor(7), torch.inf)),
            {},
            "'u' is NaN.* node 7",
        ),
        (faulty(u=lambda u: u.expand(2, -1).T), {}, "sample 2: 'u' has 2 component"),
        (faulty(pos=lambda pos: pos[:, :1]), {}, "sample 2: it has 1 coordinates"),
        (faulty(quad_weight=lambda w: None), {}, "sample 2: .*ComputeWeights"),
        ([], {}, "no samples"),
        (SAMPLES[0], {}, "list of Data"),
        (SAMPLES, {"inputs": ["a", "u"]}, "named twice"),
        (SAMPLES, {"model": "unet"}, "model must be one of"),
        (SAMPLES, {"options": {"width": 3}}, "'channels'"),
        (SAMPLES, {"options": {"channels": 0}}, "channels must be"),
        (SAMPLES, {"validation": 1}, "validation must be"),
        (SAMPLES, {"max_seconds": float("nan")}, "max_seconds must be"),
        (SAMPLES, {"noise": 0.1}, "needs rollout"),
        (SAMPLES, {"rollout": 2}, "1 time step"),
    ],
)
def test_faults_are_named_before_anything_is_written(tmp_path, samples, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(samples, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_diverging_run_stops_and_keeps_a_finite_model(tmp_path):
    with pytest.raises(ValueError, match="lower learning rate"):
        train(SAMPLES[:4], tmp_path, learning_rate=1e30, max_steps=1000)
    assert all(p.isfinite().all() for p in pygno.load_model(tmp_path).parameters())


def watching(record):
    from lightning.pytorch.callbacks import LambdaCallback

    return {"callbacks": [LambdaCallback(on_train_batch_end=lambda _, *step: record(*step[:3]))]}


def test_a_curriculum_grows_to_max_points_and_the_rate_falls_to_zero(tmp_path):
    seen = []
    watch = watching(
        lambda loop, _, batch: seen.append(
            (batch[0].weight.count_nonzero(), loop.optimizer.param_groups[0]["lr"])
        )
    )
    settings = {"curriculum": True, "max_points": 32, "max_steps": 40, "learning_rate": 0.01}
    train(SAMPLES[:4], tmp_path, trainer=watch, **settings)
    points, rates = zip(*seen, strict=True)
    assert (points[0], points[10], *{*map(int, points[20:])}) == (2 * 8, 2 * 16, 2 * 32)
    assert (rates[0], rates[-1]) == pytest.approx((0.01 / 30, 0.01 / 40 / 0.8))


def test_a_time_limit_ends_the_run_and_its_schedule(tmp_path, monkeypatch):
    from pygno.training.fit import loop

    rates = []
    monkeypatch.setattr(loop, "monotonic", lambda: 10.0 * len(rates))  # ten seconds a step
    watch = watching(lambda loop, *_: rates.append(loop.optimizer.param_groups[0]["lr"]))
    train(SAMPLES[:4], tmp_path, max_steps=None, max_seconds=100, learning_rate=0.03, trainer=watch)
    assert len(rates) == 10
    assert rates[-1] == pytest.approx(0.03 * 10 / 30 * 0.1 / 0.8)


def test_a_run_repeats_exactly_and_leaves_the_random_state_alone(tmp_path):
    first, state = train(SAMPLES[:4], tmp_path / "a"), torch.get_rng_state()
    assert torch.equal(train(SAMPLES[:4], tmp_path / "b")(SAMPLES[0]), first(SAMPLES[0]))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_rollout_learns_the_decay_and_its_checkpointed_gradient_is_right(tmp_path):
    series = [*map(decaying, range(8))]
    settings = {"inputs": [], "rollout": 2, "noise": 0.003, "max_steps": 50, "batch_size": 4}
    model = train(series, tmp_path, options=TINY | {"levels": 1}, **settings)
    assert evaluate(model, series[2:4]).error < 0.08  # Standing still would be 100 % off.

    start = copy.copy(series[3])
    start.u = start.u[:, 0].clone().requires_grad_()
    rolled, state = model.rollout(start, 3), start.u[:, None]
    for _ in range(3):
        state = model(Data(state, pos=start.pos, quad_weight=start.quad_weight, face=start.face))
    torch.testing.assert_close(rolled[:, 2], state)
    torch.testing.assert_close(model.predict(start, steps=3).u_pred, state[:, 0])
    leaves = [start.u, *model.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(f.sum(), leaves) for f in (rolled[:, 2], state))
    )


def test_unequal_time_steps_are_refused(tmp_path):
    series = [
        decaying(k).update({"time": dt * torch.arange(6.0)[None]}) for k, dt in enumerate([2, 2, 3])
    ]
    with pytest.raises(ValueError, match="from 2 in sample 1 to 3 in sample 2"):
        train(series, tmp_path / "mixed", inputs=[], rollout=1, max_steps=1)
    model = train(series[:2], tmp_path / "even", inputs=[], rollout=1, max_steps=1)
    assert model.time_step == 2
    with pytest.warns(UserWarning, match="sample 0: .*it has a time step of 3"):
        evaluate(model, series[2:])


def test_the_wall_of_a_far_field_is_trained_on(tmp_path):
    mesh, near = pygno.datasets.airfoil_mesh(96), []
    mesh.near = (mesh.pos - torch.tensor([0.5, 0])).norm(dim=1) < 0.6
    assert mesh.quad_weight[mesh.near].sum() < 0.06 * mesh.quad_weight.sum()
    watch = watching(lambda _, __, batch: near.append(batch[0].x.mean()))
    train([mesh], tmp_path, True, inputs="near", targets="pressure", max_points=300, trainer=watch)
    assert min(near) > 0.12


def test_a_case_without_load_does_not_swamp_the_loss(tmp_path):
    unloaded = averaging(0)
    unloaded.a, unloaded.u = 0 * unloaded.a, 0 * unloaded.u
    train([unloaded, *SAMPLES[:3]], tmp_path, validation=0, batch_size=4, max_steps=1)
    assert json.loads((tmp_path / "history.json").read_text())["history"][0]["training"] < 2


def test_a_period_bounds_the_radii_and_derived_options_are_stored(tmp_path):
    model = train(SAMPLES[:2], tmp_path, options=TINY | {"period": [1, None]}, max_steps=1)
    options = json.loads((tmp_path / "config.json").read_text())["options"]
    assert (options["cell_size"], options["modes"], model.radius) == (1 / 8, [2, 2], 1.9 / 8)


def test_a_constant_cell_field_is_constant_despite_rounding(tmp_path):
    data = averaging(0)
    data.cell_k = torch.full([72], 0.3, dtype=torch.float64)
    train([data], tmp_path, inputs="k", max_steps=1)
    assert json.loads((tmp_path / "config.json").read_text())["x"]["std"] == [0]
