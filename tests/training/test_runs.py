import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from training.problems import averaging, train

import pygno
from pygno.training.presets import MODELS

SAMPLES = [averaging(seed) for seed in range(5)]
STORED = Path(__file__).with_name("version_1")


def test_every_model_gives_the_same_output_in_a_new_process(tmp_path):
    outputs = {name: train(SAMPLES, tmp_path / name, model=name)(SAMPLES[0]) for name in MODELS}
    pygno.write(tmp_path / "mesh.npz", SAMPLES[0])
    script = f"""
import pickle, sys, torch, pygno
pickle.load = pickle.loads = torch.load = None
torch.set_num_threads({torch.get_num_threads()})
mesh = pygno.read("mesh.npz", dtype=torch.float64)
torch.save({{name: pygno.load_model(name)(mesh) for name in {[*MODELS]}}}, "out.pt")
assert "lightning" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), outputs, rtol=0, atol=0)


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.iterdir() if path.is_dir()))
def test_runs_of_version_1_give_what_they_gave_when_they_were_written(name):
    mesh = pygno.read(
        STORED / ("spectral.npz" if name in ("fno", "uno", "oformer") else "mesh.npz")
    )
    torch.testing.assert_close(pygno.load_model(STORED / name).predict(mesh).u_pred, mesh[name])


@pytest.mark.parametrize(("version", "name"), [(2, "walls"), (2, "volume"), (3, "run")])
def test_later_runs_give_what_they_gave_when_they_were_written(version, name):
    folder = STORED.with_name(f"version_{version}")
    mesh = pygno.read(folder / "mesh.npz", dtype=torch.float64)
    found = pygno.load_model(folder / name).predict(mesh).u_pred
    torch.testing.assert_close(found, mesh[name], rtol=1e-5, atol=1e-5)


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    shutil.copytree(STORED / "gno", tmp_path / "run")
    settings = json.loads((STORED / "gno/config.json").read_text())["settings"]
    train(SAMPLES, tmp_path / "run", model="gno", resume=True, max_steps=4, **settings)
    history = json.loads((tmp_path / "run/history.json").read_text())["history"]
    assert [row["step"] for row in history][-2:] == [3, 4]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    train(SAMPLES, folder, max_steps=24, curriculum=True)
    return folder


class Killed(BaseException):
    pass


@pytest.mark.parametrize("writes", [0, 1, 2, 3, 4, 5, 7, 8])
def test_a_run_stopped_at_any_write_resumes_to_the_same_weights(
    tmp_path, monkeypatch, whole, writes
):
    from pygno.training.fit import loop

    done = []

    def replace(draft, target, real=Path.replace):
        done.append(target)
        if len(done) > writes:
            shutil.copytree(draft.parent, tmp_path / ".pygno-left")  # A killed process cannot tidy.
            raise Killed
        real(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        patch.setattr(loop, "_CHECKPOINTS", 2.3)
        patch.setattr(loop, "_OVERHEAD", 1e9)
        with pytest.raises(Killed):
            train(SAMPLES, tmp_path, max_steps=24, curriculum=True)
    train(SAMPLES, tmp_path, max_steps=24, curriculum=True, resume=True)
    weights = (load_file(folder / "model.safetensors") for folder in (tmp_path, whole))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert not [*tmp_path.glob(".*")]


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


@pytest.mark.parametrize(
    ("samples", "settings", "message"),
    [
        (SAMPLES, {"resume": False}, "holds a run already"),
        (SAMPLES, {"model": "gno"}, "begun with model='boundary'"),
        (SAMPLES, {"seed": 1}, "begun with seed=0"),
        (SAMPLES, {"inputs": []}, r"begun with inputs=\['a'\]"),
        (SAMPLES[1:], {}, "other data"),
    ],
)
def test_a_run_is_not_overwritten_by_another(run, samples, settings, message):
    before = {file: file.read_bytes() for file in run.iterdir()}
    with pytest.raises(ValueError, match=message):
        train(samples, run, **{"resume": True, "curriculum": True} | settings)
    assert {file: file.read_bytes() for file in run.iterdir()} == before


def test_weights_without_their_checkpoint_open_but_are_not_trained_anew(run):
    (run / "checkpoint.safetensors").unlink()
    assert pygno.load_model(run).targets == ["u"]
    with pytest.raises(ValueError, match=r"checkpoint\.safetensors is missing"):
        train(SAMPLES, run, resume=True, curriculum=True)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda b: b[:100], r"config\.json cannot be used"),
        ("config.json", lambda b: b.replace(b'"version": 4', b'"version": 5'), "later pygno"),
        ("config.json", lambda b: b.replace(b'"boundary"', b'"os.system"'), "model must be one"),
        ("config.json", lambda b: b.replace(b'"shape": []', b'"shape": [2]'), "do not fit"),
        ("config.json", lambda b: b.replace(b'"channels": 8', b'"channels": 9'), "size mismatch"),
        ("model.safetensors", lambda b: b[:-9], r"model\.safetensors cannot be used"),
    ],
)
def test_a_damaged_run_is_named(run, name, change, message):
    (run / name).write_bytes(change((run / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        pygno.load_model(run)


def test_a_folder_that_is_no_run_is_named(tmp_path):
    with pytest.raises(ValueError, match="is no run"):
        pygno.load_model(tmp_path)
