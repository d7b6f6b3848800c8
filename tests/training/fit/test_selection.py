import json

import pytest
import torch
from safetensors.torch import load_file
from training.problems import averaging, train

import pygno
from pygno.training import evaluate
from pygno.training.data.splitting import split
from pygno.training.fit import loop
from pygno.training.fit.selection import is_clearly_worse


@pytest.mark.parametrize(
    ("losses", "best", "expected"),
    [
        ([1.2], [1.0], False),
        ([1.5], [1.0], True),
        ([1.05] * 16, [1.0] * 16, True),
        ([3.0, 0.6, 0.6], [1.0] * 3, False),
        ([float("nan")], [1.0], True),
    ],
)
def test_a_rise_counts_only_beyond_the_scatter_of_the_cases(losses, best, expected):
    assert is_clearly_worse(losses, best) is expected


def test_a_run_that_overfits_keeps_its_best_weights_and_resumes_from_its_last(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "_LEAST_STEPS", 1)
    samples = [averaging(seed) for seed in range(8)]
    held_out = [samples[k] for k in split(range(8), 0.5, 0)[1]]
    for data in held_out:  # The better the others are fitted, the worse these are.
        data.u = 3 - data.u
    model = train(samples, tmp_path, validation=0.5, max_steps=60)
    progress = json.loads((tmp_path / "history.json").read_text())
    errors = {row["step"]: row["validation"] for row in progress["history"]}
    assert errors[progress["best_step"]] < 0.9 * errors[60]
    for kept in (model, pygno.load_model(tmp_path)):
        assert evaluate(kept, held_out).scores["u"].error == pytest.approx(
            errors[progress["best_step"]]
        )

    before = load_file(tmp_path / "model.safetensors")
    train(samples, tmp_path, validation=0.5, max_steps=61, resume=True)
    last = json.loads((tmp_path / "history.json").read_text())["history"][-1]
    assert last["validation"] == pytest.approx(errors[60], rel=0.05)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), before, rtol=0, atol=0)
