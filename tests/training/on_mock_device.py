"""What must hold on a GPU, checked on a stand-in. It needs a process of its own."""

import copy
import itertools

import mock_device
import pytest
import torch
from layers import LAYERS
from mock_device import DEVICE, waits
from refinement.meshes import box
from training.problems import TINY, averaging, decaying, plain_descent, train

import pygno
from pygno.cli import main
from pygno.datasets import Airfoils
from pygno.training import devices, presets
from pygno.training.fit import job, loop


@pytest.fixture(autouse=True)
def on_device(monkeypatch):
    right = job.Job.for_lightning
    monkeypatch.setattr(devices, "KINDS", ("cpu", "mock"))
    monkeypatch.setattr(
        job.Job,
        "for_lightning",
        lambda self, flag: (
            right(self, flag) | (mock_device.for_lightning() if self.device.type == "mock" else {})
        ),
    )
    with mock_device.OnDevice():
        yield


def test_the_stand_in_refuses_mixed_devices_and_counts_reads():
    x = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="on the CPU and on the device"):
        x + torch.ones(3)
    waits.clear()
    assert (x.sum().item(), x[x > 0].shape, x[[0, 1]].shape, x.new_tensor([1]).shape[0]) == (
        3,
        (3,),
        (2,),
        1,
    )
    assert len(waits) == 4


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_what_it_gives_on_the_cpu(name):
    layer, results = LAYERS[name](), []
    inputs = torch.randn(1, 60, layer.in_channels), torch.rand(60, 2), torch.rand(60)
    for device in ("cpu", DEVICE):
        x, *points = (part.to(device) for part in (*inputs, torch.arange(60) // 35))
        out = copy.deepcopy(layer).to(device)(x.requires_grad_(), *points)
        results.append([out.cpu(), torch.autograd.grad(out.square().sum(), x)[0].cpu()])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("model", presets.MODELS)
def test_a_model_trains_as_on_the_cpu(tmp_path, model):
    samples = [averaging(seed) for seed in range(5)]
    options = {"channels": 8, "depth": 1}
    on_cpu, there = (
        train(
            samples,
            tmp_path / name,
            model=model,
            options=options,
            device=name,
            optimizer=plain_descent,
        )
        for name in ("cpu", "mock:0")
    )
    torch.testing.assert_close(there(samples[0]), on_cpu(samples[0]), rtol=1e-3, atol=1e-3)
    found = there.to(DEVICE).predict(samples[0]).u_pred
    torch.testing.assert_close(found, there.cpu().predict(samples[0]).u_pred, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    Airfoils(6, 16).write(folder)
    return folder


@pytest.mark.parametrize("problem", ["parameters", "fields", "series"])
def test_a_step_of_the_default_model_waits_for_the_device_once(
    tmp_path, monkeypatch, study, problem
):
    marks, step = [], loop.Loop.training_step
    monkeypatch.setattr(loop, "_CHECKPOINTS", 1)
    monkeypatch.setattr(
        loop.Loop, "training_step", lambda *args: (marks.append(len(waits)), step(*args))[1]
    )
    data, settings = {
        "parameters": (study, {"inputs": "aoa", "targets": ["velocity", "wall/pressure", "CL"]}),
        "fields": ([averaging(seed, 6 + seed) for seed in range(5)], {}),
        "series": ([decaying(seed) for seed in range(5)], {"inputs": (), "rollout": 2}),
    }[problem]
    train(data, tmp_path, device="mock:0", max_steps=6, options=TINY, **settings)
    for first, last in itertools.pairwise(marks[2:]):
        assert len(waits[first:last]) == 1, waits[first:last]
    assert len(marks) == 6


def run(*arguments):
    with pytest.raises(SystemExit) as end:
        main([*map(str, arguments)])
    assert end.value.code == 0


def test_the_commands_give_what_they_give_on_the_cpu(tmp_path, study, capsys):
    model, names = tmp_path / "run", ["--inputs", "aoa", "--targets", "velocity,wall/pressure,CL"]
    run("train", study, *names, "--out", model, "--max-steps", 2, "--device", "mock:0")
    resumed = ["--max-steps", 4, "--resume", "--deterministic"]
    run("train", study, *names, "--out", model, *resumed, "--device", "mock:0")
    pygno.write(square := tmp_path / "square.vtu", box("triangle", 4))
    case, results = sorted(study.glob("*.vtu"))[0], []
    for device in ("cpu", "mock:0"):
        capsys.readouterr()
        waits.clear()
        out, report = tmp_path / device[:3], tmp_path / f"{device[:3]}.html"
        run("evaluate", model, study, "--report", report, "--device", device)
        scores = capsys.readouterr().out.split("Saved")[0]
        run("predict", model, case, "--out", out, "--device", device)
        run("predict", model, case, "--at", square, "--out", out / "at", "--device", device)
        run("refine", square, "-r", 0.5, "--levels", 2, "--device", device)
        run("refine", square, "--model", model, "--levels", 2, "--device", device)
        assert bool(waits) == (device != "cpu")
        results.append((scores.split()[:40], pygno.read(out / case.name)))
    assert results[0][0] == results[1][0]
    for name in ("velocity_pred", "velocity_std"):
        torch.testing.assert_close(results[1][1][name], results[0][1][name], rtol=1e-3, atol=1e-4)
