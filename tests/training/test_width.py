"""The default model's width follows the limit and the data."""

import json

import pytest
from training.problems import averaging, train


def width(folder):
    return json.loads((folder / "config.json").read_text())["options"]["channels"]


def begin(cases, folder, inputs=(), **settings):
    samples = [averaging(seed, cells=2) for seed in range(cases)]
    defaults = {"options": {}, "max_steps": None, "validation": 0, "trainer": {"max_steps": 1}}
    train(samples, folder, inputs=inputs, **defaults | settings)


@pytest.mark.filterwarnings("ignore:the model is")
@pytest.mark.parametrize(
    ("cases", "settings", "expected"),
    [
        (16, {"max_seconds": 1}, 64),
        (16, {"max_seconds": 240}, 128),
        (16, {"max_seconds": 3600}, 128),
        (49, {"max_seconds": 3600}, 224),
        (49, {"max_seconds": 3600, "max_steps": 1200}, 96),
        (49, {"max_seconds": 3600, "inputs": "a"}, 56),
        (16, {"max_seconds": 3600, "options": {"channels": 8}}, 8),
    ],
)
def test_time_and_cases_both_bound_the_width(tmp_path, cases, settings, expected):
    begin(cases, tmp_path, **settings)
    assert width(tmp_path) == expected


@pytest.mark.filterwarnings("ignore:the model is")
def test_a_resumed_run_keeps_its_width(tmp_path):
    begin(16, tmp_path, max_seconds=60)
    begin(16, tmp_path, max_seconds=240, resume=True)
    assert width(tmp_path) == 96
