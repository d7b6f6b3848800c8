import json

import pytest
import torch
from distributed import shared_training
from distributed.launch import torchrun
from safetensors.torch import load_file
from training.problems import train

import pygno
from pygno.training import evaluate, runs
from pygno.training.data import splitting
from pygno.training.data.sampling import batches
from pygno.training.fit import job

pytestmark = pytest.mark.filterwarnings("ignore:.*too coarse")


def assert_as_one_process(folder, name):
    (folder / "alone").mkdir(exist_ok=True)
    shared_training.run(folder / "alone", name)
    found, expected = (load_file(at / f"{name}.safetensors") for at in (folder, folder / "alone"))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    last = json.loads((folder / name / "history.json").read_text())["history"][-1]
    held_out = [shared_training.SAMPLES[i] for i in splitting.split(range(12), 0.25, 0)[1]]
    assert last["step"] == 10
    assert last["validation"] == pytest.approx(
        evaluate(pygno.load_model(folder / name, model=shared_training.MODELS.get(name)), held_out)
        .scores["u"]
        .error,
        rel=1e-4,
    )


@pytest.mark.torchrun
def test_three_ranks_give_the_gradient_of_one_also_if_one_has_no_sample(tmp_path):
    result = torchrun(3, shared_training.__file__, tmp_path, "five", "two", "own")
    assert result.returncode == 0, result.stderr
    assert_as_one_process(tmp_path, "own")
    assert_as_one_process(tmp_path, "five")
    assert_as_one_process(tmp_path, "two")


@pytest.mark.torchrun
def test_a_killed_rank_ends_the_job_which_resumes_to_the_same_weights(tmp_path):
    result = torchrun(2, shared_training.__file__, tmp_path, "five", "killed")
    assert result.returncode != 0
    assert "SIGKILL" in result.stderr
    assert_as_one_process(tmp_path, "five")
    assert runs.read_checkpoint(tmp_path / "killed").progress.step == 5

    result = torchrun(2, shared_training.__file__, tmp_path, "resumed")
    assert result.returncode == 0, result.stderr
    assert not (tmp_path / "resumed.safetensors").exists()  # It did not begin again.
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("killed", "five"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_cases_are_assigned_to_ranks_by_their_size():
    assert batches.assign_to_ranks([10, 90, 30, 20, 30], 2) == [[1], [0, 2, 3, 4]]
    assert batches.assign_to_ranks([5, 7], 3) == [[1], [0], []]


def test_processes_that_train_apart_are_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "launched", lambda: (1, 2))
    with pytest.warns(UserWarning, match="distributed=True"):
        train(shared_training.SAMPLES, tmp_path)
    assert runs.read_checkpoint(tmp_path).progress.step == 3
