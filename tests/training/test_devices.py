"""Choosing a device, and what a training step asks of it."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from training.problems import averaging, plain_descent, train

import pygno
from pygno.datasets import Airfoils
from pygno.training.devices import device_of


@pytest.mark.parametrize(("name", "message"), [("gpu", "must be auto, cpu"), ("cuda:99", "sees")])
def test_a_device_that_is_not_there_is_refused_before_anything_is_written(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        train([averaging(0)], tmp_path / "run", device=name)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("gpus", "expected"), [(0, "cpu"), (2, "cuda")])
def test_the_default_is_the_gpu_if_there_is_one(monkeypatch, gpus, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert device_of(None) == device_of("auto") == torch.device(expected)


def test_deterministic_algorithms_hold_for_the_run_alone(tmp_path):
    seen = []

    def loss(out, truth, *_):
        seen.append(torch.are_deterministic_algorithms_enabled())
        return (out - truth).square().mean()

    train([averaging(k) for k in range(3)], tmp_path, loss=loss, deterministic=True)
    assert {*seen} == {True}
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("problem", ["parameters", "fields"])
def test_a_step_of_the_default_model_compiles_without_a_break(tmp_path, monkeypatch, problem):
    data, settings = [averaging(seed, 7) for seed in range(4)], {}
    if problem == "parameters":
        data, settings = Airfoils(4, 16), {"inputs": "aoa", "targets": ["velocity", "CL"]}
    settings["optimizer"] = plain_descent
    eager = train(data, tmp_path / "eager", **settings)
    counter, compile = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda step, mode: compile(step, backend=counter, fullgraph=True)
    )
    torch.compiler.reset()
    compiled = train(data, tmp_path / "compiled", compile=True, **settings)
    assert 1 <= counter.frame_count <= 3
    torch.testing.assert_close(compiled(data[0]), eager(data[0]), rtol=1e-4, atol=1e-4)


def test_the_search_compiles_whole():
    pos, batch = torch.rand(200, 2), torch.arange(200) // 120
    search = torch.compile(pygno.radius_graph, backend="aot_eager", fullgraph=True)
    expected = pygno.radius_graph(pos, 0.2, batch, period=1).as_tensor()
    assert torch.equal(search(pos, 0.2, batch, period=1), expected)
