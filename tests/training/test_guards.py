"""One bad case cannot spoil a study, and a run is locked, checksummed and tied to its data."""

import shutil

import pytest
import solver_files
import torch
from hypothesis import given
from hypothesis import strategies as st
from training.problems import averaging, train

import pygno
from pygno import transforms as T
from pygno.training.data.outliers import _GAP, _stands_above

pytestmark = pytest.mark.filterwarnings("ignore:.*(trivial baseline|own training cases|novelty)")

SAMPLES = [averaging(seed, 3) for seed in range(12)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(SAMPLES, folder)
    return folder


def scaled(data, key, factor):
    return T.ComputeWeights()(data.clone().update({key: data[key] * factor}))


@pytest.mark.parametrize(
    ("key", "factor", "cause"),
    [("u", 1e6, "'u' reaches"), ("a", 1e-5, "'a' reaches"), ("pos", 1e3, "the extent of its mesh")],
)
def test_a_case_that_diverged_or_has_other_units_is_named(tmp_path, key, factor, cause):
    study = [*SAMPLES[:7], scaled(SAMPLES[7], key, factor), *SAMPLES[8:]]
    with pytest.raises(ValueError, match=f"(?s)sample 7: {cause}.*--outliers skip"):
        train(study, tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_mesh_that_lies_elsewhere_is_named_even_among_four(tmp_path):
    moved = SAMPLES[3].clone().update({"pos": SAMPLES[3].pos + 1000})
    with pytest.raises(ValueError, match="sample 3: its farthest coordinate"):
        train([*SAMPLES[:3], moved], tmp_path)


@pytest.mark.parametrize(("hard", "soft"), [(210.0, 3.0), ("steel", "nylon")])
def test_a_soft_material_explains_its_deflection(tmp_path, hard, soft):
    study = [scaled(data, "u", 200 if k < 3 else 1) for k, data in enumerate(SAMPLES)]
    for k, data in enumerate(study):
        value = soft if k < 3 else hard
        data.case_E = value if isinstance(value, str) else torch.tensor([value])
    assert train(study, tmp_path / "told", inputs=["a", "E"]).inputs == ["a", "E"]
    with pytest.raises(ValueError, match="'u' reaches"):
        train(study, tmp_path / "untold")


def test_an_outlier_that_is_skipped_does_no_harm_and_one_that_is_kept_is_learned(tmp_path):
    study, settings = [*SAMPLES[:11], scaled(SAMPLES[11], "u", 1e6)], {"validation": 0}
    with pytest.warns(UserWarning, match="skipped sample 11"):
        skipped = train(study, tmp_path / "skip", outliers="skip", **settings)(SAMPLES[0])
    clean = train(study[:11], tmp_path / "clean", **settings)(SAMPLES[0])
    torch.testing.assert_close(skipped, clean, rtol=0.05, atol=0)
    assert train(study, tmp_path / "keep", outliers="keep", **settings)(SAMPLES[0]).max() > 1e3


@given(st.integers(0, 999), st.integers(12, 200), st.floats(0.1, 4))
def test_a_sweep_over_decades_has_no_outlier(seed, count, decades):
    logs = decades * 2.3 * torch.rand(count, generator=torch.Generator().manual_seed(seed))
    assert not _stands_above(logs, _GAP).any()
    assert _stands_above(torch.cat([logs, logs.max()[None] + 14]), _GAP).tolist()[-2:] == [0, 1]


def test_a_second_training_into_one_folder_is_refused(tmp_path):
    refusals = []

    def intrude(*_):
        with pytest.raises(ValueError, match="another training is writing") as caught:
            train(SAMPLES, tmp_path, resume=True)
        refusals.append(caught)

    first = train(SAMPLES, tmp_path, report=intrude)
    assert refusals
    torch.testing.assert_close(pygno.load_model(tmp_path)(SAMPLES[0]), first(SAMPLES[0]))


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("model.safetensors", pygno.load_model),
        ("checkpoint.safetensors", lambda run: train(SAMPLES, run, resume=True, max_steps=5)),
    ],
)
def test_weights_that_were_zeroed_are_refused(tmp_path, trained, name, use):
    file = shutil.copytree(trained, tmp_path / "run") / name
    raw = file.read_bytes()
    half = (len(raw) - 8 - int.from_bytes(raw[:8], "little")) // 2
    file.write_bytes(raw[:-half] + bytes(half))
    before = {path: path.read_bytes() for path in file.parent.iterdir()}
    with pytest.raises(ValueError, match=f"{name} .*checksum"):
        use(file.parent)
    assert {path: path.read_bytes() for path in file.parent.iterdir()} == before


@pytest.mark.parametrize(("key", "change"), [("pos", lambda p: p + 5), ("u", lambda u: u.flip(0))])
def test_a_run_does_not_resume_on_other_data(trained, key, change):
    moved = [data.clone().update({key: change(data[key])}) for data in SAMPLES]
    with pytest.raises(ValueError, match="other data"):
        train(moved, trained, resume=True, max_steps=5)


def test_results_of_one_name_stay_apart_and_replace_nothing_else(tmp_path, trained):
    model, out = pygno.load_model(trained), tmp_path / "out"
    paths = [tmp_path / name / "result.vtu" for name in "ab"]
    for path, data in zip(paths, SAMPLES, strict=False):
        path.parent.mkdir()
        pygno.write(path, data)
    pygno.training.predict(model, paths, out)
    for name, data in zip("ab", SAMPLES, strict=False):
        found = pygno.read(out / name / "result.vtu", dtype=torch.float64).u_pred
        torch.testing.assert_close(found, model.predict(data).u_pred, rtol=1e-5, atol=0)
    pygno.write(tmp_path / "a.xdmf", SAMPLES[0])
    (out / "a.xdmf.h5").write_text("the user's")
    with pytest.raises(ValueError, match=r"a\.xdmf\.h5 exists"):
        pygno.training.predict(model, tmp_path / "a.xdmf", out)
    assert (out / "a.xdmf.h5").read_text() == "the user's"


def test_a_model_beyond_the_memory_is_refused(tmp_path):
    with pytest.raises(ValueError, match="fewer channels"):
        train(SAMPLES, tmp_path, options={"channels": 100_000})


def test_tasks_of_srun_do_not_each_train_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(ValueError, match="one of 4 processes"):
        train(SAMPLES, tmp_path, distributed=True)


def test_a_supplied_field_is_used_in_place_of_the_computed_one(tmp_path):
    model = train(SAMPLES, tmp_path, inputs=["a", "boundary_distance"], model="gno")
    same = T.AddBoundaryDistance()(SAMPLES[0])
    torch.testing.assert_close(model(same), model(SAMPLES[0]))
    assert (model(scaled(same, "boundary_distance", 2)) - model(same)).abs().max() > 1e-4


def test_the_laplacian_of_a_surrogate_is_that_of_its_prediction_or_an_error(tmp_path, trained):
    model, mesh = pygno.load_model(trained).double(), SAMPLES[0]
    point, steps = torch.tensor([[0.43, 0.21]]).double(), 1e-4 * torch.eye(2).double()
    around = model(mesh, torch.cat([point + steps, point - steps])).sum()
    expected = (around - 4 * model(mesh, point).sum()) / 1e-8
    found = pygno.calculus.laplacian(lambda y: model(mesh, y), point)
    assert found.item() == pytest.approx(expected.item(), rel=0.01)
    interpolated = train(SAMPLES, tmp_path, model="gno")
    with pytest.raises(ValueError, match="no second derivative"):
        pygno.calculus.laplacian(lambda y: interpolated(mesh, y), point)


def test_a_model_of_solids_says_that_a_surface_is_none(tmp_path):
    solids = [averaging(seed, 2, "tetra") for seed in range(3)]
    with pytest.raises(ValueError, match=r"it is a surface, and each .* a solid"):
        train(solids, tmp_path).predict(T.ExtractBoundary()(solids[0]))


def test_calculix_cases_train_with_the_sets_of_their_decks(tmp_path):
    for k in range(6):
        solver_files.calculix(tmp_path, f"bar {k}", 2 + k / 5, 1 + k % 3)
    rows = "".join(f"bar {k},{1 + k % 3}\n" for k in range(6))
    (tmp_path / "cases.csv").write_text(f"case,load\n{rows}")
    names = {"inputs": ["load", "FIXED"], "targets": "DISP", "validation": 0}
    model = train(tmp_path, tmp_path / "run", max_steps=150, **names)
    assert pygno.training.evaluate(model, tmp_path).error < 0.1
