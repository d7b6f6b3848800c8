import json
import shutil

import pytest
import pyvista
import torch

import pygno
from pygno.cli import main
from pygno.datasets import Airfoils
from pygno.io.case_table import read_table

TRAIN = ["--inputs", "aoa", "--targets", "pressure,wall/pressure,CL", "--max-steps", "3"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    Airfoils(8, 16)[:6].write(folder / "train")
    Airfoils(8, 16)[6:].write(folder / "test")
    paths = [folder / "train", "--validation", folder / "test", "--out", folder / "run"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", *map(str, paths), *TRAIN, "--option", "channels=8"])
    return folder


@pytest.fixture(autouse=True)
def here(made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)


def test_evaluate_shows_what_validation_saw_and_calls_a_poor_model_so(run, tmp_path):
    found = json.loads(run("evaluate", "run", "test", "--json").out)["scores"]
    seen = json.loads((tmp_path / "run/history.json").read_text())["history"][-1]["scores"]
    assert {s["name"]: s["error"] for s in found} == {
        s["name"]: pytest.approx(s["error"], rel=1e-4) for s in seen
    }
    assert "no better than a trivial baseline" in run("evaluate", "run", "test").out


def test_predict_gives_a_slice_and_a_row_with_the_deviation_and_the_novelty(run):
    model, mesh = pygno.load_model("run"), pygno.read("test/case_006.vtu", dtype=torch.float64)
    pyvista.Line((0, 0.4, 0), (1, 0.4, 0), 5).save("cut.vtp")
    args = "predict", "run", "test/case_006.vtu", "--at", "cut.vtp", "--out", "out"
    assert run(*args, "--set", "aoa=40").status == 0
    cut, table = pygno.read("out/case_006.cut.vtu"), read_table("out/predictions.csv")
    expected = model(mesh, cut.pos.double(), parameters={"aoa": 40})[:, 0].float()
    torch.testing.assert_close(cut.pressure_pred, expected, rtol=1e-4, atol=1e-4)
    assert table.columns == ["CL_pred", "CL_std", "novelty"]
    assert table.value("case_006", "novelty") > 1


def test_sensitivity_reads_the_table_and_replaces_only_its_own_file(run):
    args = "sensitivity", "run", "test/case_006.vtu", "--of", "CL"
    assert "Saved case_006.sensitivity.vtp" in run(*args).out
    found = json.loads(run(*args, "--json").out)
    expected = pygno.training.sensitivity(pygno.load_model("run"), Airfoils(8, 16)[6], "CL")
    assert found["parameters"] == {
        "aoa": pytest.approx(expected.parameters["aoa"].item(), rel=1e-3)
    }
    assert (
        pygno.read("case_006.sensitivity.vtp").sensitivity.shape
        == expected.boundary.sensitivity.shape
    )
    assert "no earlier sensitivity" in run(*args, "--out", "test/case_006.vtu").err
    assert "The targets are" in run(*args, "--of", "CD").err


def test_init_starts_from_another_run(run):
    assert (
        run("train", "test", *TRAIN, "--init", "run", "--group-by", "aoa", "--out", "b").status == 0
    )
    base, tuned = (pygno.load_model(name).model.lift.weight for name in ("run", "b"))
    assert 0 < (tuned - base).abs().max() < 0.01
