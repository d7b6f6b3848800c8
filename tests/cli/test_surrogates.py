import json
import shutil
import sys

import pytest
import torch
from training.problems import averaging, decaying, train

import pygno
from pygno.cli import main

NAME = "[bold]u, $^"
TINY = ["--option", "channels=8", "--option", "depth=1", "--max-steps", "3"]
TRAIN = ["--inputs", "a", "--targets", f'"{NAME}"', *TINY]
SAVED = "Saved out/{}.vtu\nSaved out/predictions.csv\n"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "data").mkdir()
    for seed in range(4):
        data = averaging(seed)
        data[NAME] = data.pop("u")
        pygno.write(folder / f"data/case {seed}.vtu", data)
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(folder / "data"), "--out", str(folder / "run"), *TRAIN])
    return folder


@pytest.fixture(autouse=True)
def here(made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)


def read(path):
    return pygno.read(path, dtype=torch.float64)


def test_predict_adds_the_field_that_evaluate_scores(run):
    assert run("predict", "run", "data/case 1.vtu", "data/case 2.vtu", "--out", "new/out")[::2] == (
        0,
        "",
    )
    assert run("predict", "run", "data/case 1.vtu", "--out", "new/out").status == 0
    given, result = read("data/case 1.vtu"), read("new/out/case 1.vtu")
    assert all(torch.equal(result[key], value) for key, value in given)
    error = result.pop(f"{NAME}_pred") - given[NAME]
    assert set(result.keys()) == {*given.keys(), f"{NAME}_std", "case_novelty"}
    expected = (given.quad_weight @ error**2 / (given.quad_weight @ given[NAME] ** 2)).sqrt()

    report = json.loads(run("evaluate", "run", "data", "--json").out)
    errors = [sample["relative_l2"][NAME] for sample in report["samples"]]
    assert report["samples"][1]["name"].endswith("case 1.vtu")
    assert errors[1] == pytest.approx(expected.item())
    assert report["mean_relative_l2"] == pytest.approx(sum(errors) / 4)
    assert report["targets"][NAME]["relative_l2"]["max"] == max(errors)
    assert (
        f"Worst for {NAME}: case {errors.index(max(errors))}.vtu"
        in run("evaluate", "run", "data").out
    )


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".msh", ".xdmf", ".npz", ".ply", ".CSV"])
@pytest.mark.filterwarnings("ignore:.*left out the cells")
def test_predict_keeps_the_format(run, suffix):
    data = averaging(0)
    model = train([data], "plain", max_steps=1, model="gno")
    pygno.write(f"mesh{suffix}", data)
    assert run("predict", "plain", f"mesh{suffix}", "--out", "out").status == 0
    torch.testing.assert_close(
        read(f"out/mesh{suffix}").u_pred, model(data)[:, 0], rtol=1e-5, atol=1e-5
    )


def test_a_format_without_fields_gives_a_vtu_file(run):
    run("train", "data", "--inputs", "boundary_distance", "--targets", "a", "--out", "shape", *TINY)
    pygno.write("part.off", pygno.from_cells(averaging(0).pos, averaging(0).cells()))
    assert run("predict", "shape", "part.off", "--out", "out").out == SAVED.format("part")
    assert read("out/part.vtu").a_pred.shape == (49,)


def test_predict_names_the_file_of_a_warning_or_a_fault_and_does_the_rest(run):
    bare = averaging(0)
    del bare.a
    pygno.write("bare.vtu", bare)
    pygno.write("far.vtu", pygno.transforms.Scale(1.5)(averaging(0, 12)))
    result = run("predict", "run", "bare.vtu", "far.vtu", "--out", "out")
    warning, error = result.err.splitlines()
    assert warning.startswith("pygno: warning: far.vtu: the mesh lies outside the trained domain")
    assert error.startswith("pygno: error: bare.vtu: data has no field 'a'")
    assert (result.status, result.out) == (1, SAVED.format("far"))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["predict", "run", "data/case 0.vtu", "--out", "data"], "would replace the input"),
        (["predict", "run", "data/case 0.vtu", "data/case 0.su2", "--out", "o"], "prediction for"),
        (["predict", "run", "data/case 0.vtu", "--out", "o", "--steps", "2"], "no time steps"),
        (["predict", "run", "case 0.vtu", "--out", "data"], "no earlier prediction"),
        (["train", "data", "--out", "o", *TRAIN, "--option", "depth=no"], "depth must be"),
        (["predict", "data", "data/case 0.vtu", "--out", "o"], "is no run"),
        (["train", "data", "--out", "run", *TRAIN], "--resume"),
        (["train", "data", "--out", "o", *TRAIN, "--option", "wide"], "NAME=VALUE"),
        (["train", "data", "--out", "o", "--targets", "p"], "case 0.vtu: data has no field 'p'"),
        (["refine", "data/case 0.vtu", "--model", "run", "-r", "1"], "its own radii"),
    ],
)
def test_mistakes_are_one_line(run, args, message):
    result = run(*args)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert message in result.err


def test_nan_is_reported_with_its_file_before_training(run, tmp_path):
    data = read("data/case 3.vtu")
    data.a[5] = torch.nan
    pygno.write("data/case 3.vtu", data)
    result = run("train", "data", "--out", "other", *TRAIN)
    assert "case 3.vtu: 'a' is NaN or infinite at 1 of 49 nodes, first at node 5" in result.err
    assert not (tmp_path / "other").exists()


def test_resume_goes_on_to_a_new_limit(run):
    result = run("train", "data", "--out", "run", *TRAIN, "--resume", "--max-steps", 5)
    assert (result.status, result.err.count("\n")) == (0, 1)
    assert "no better than a trivial baseline" in result.err
    assert "step 5: training error" in result.out


def test_the_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)
    assert "pip install 'pygno[train]'" in run("train", "data", "--out", "o", *TRAIN).err


def test_refine_studies_the_trained_model(run):
    report = json.loads(
        run("refine", "data/case 0.vtu", "--model", "run", "--levels", 2, "--json").out
    )
    assert (report["operator"], report["verdict"]) == ("BoundaryNO", "converges")


def test_time_series_from_files(run, tmp_path):
    (tmp_path / "series").mkdir()
    data = decaying(0, times=4)
    for k, state in enumerate(data.u.unbind(1)):
        pygno.write(f"series/{k}.vtu", data.clone().update({"u": state}))
    steps = "".join(f'<DataSet timestep="{k}" file="{k}.vtu"/>' for k in range(4))
    (tmp_path / "series/a.pvd").write_text(
        f'<VTKFile type="Collection"><Collection>{steps}</Collection></VTKFile>'
    )
    assert run("train", "series", "--targets", "u", "--rollout", 2, "--out", "r", *TINY).status == 0
    assert run("predict", "r", "series/0.vtu", "--steps", 3, "--out", "out").status == 0

    rolled = pygno.load_model("r").rollout(read("series/0.vtu"), 3)[..., 0]
    torch.testing.assert_close(read("out/0.vtu").u_pred, rolled[:, -1])
    error, size = (
        data.quad_weight @ f.square().sum(1) for f in (rolled - data.u[:, 1:], data.u[:, 1:])
    )
    report = json.loads(run("evaluate", "r", "series", "--json").out)
    assert report["mean_relative_l2"] == pytest.approx((error / size).sqrt().item())


def test_a_warning_of_every_file_is_given_once(run, tmp_path):
    (tmp_path / "tables").mkdir()
    for k in range(3):
        rows = (f"{x},{y},{1 + x}\n" for x, y in torch.rand(30, 2).tolist())
        (tmp_path / f"tables/{k}.csv").write_text("x,y,u\n" + "".join(rows))
    result = run("train", "tables", "--targets", "u", "--out", "o", *TINY)
    assert (result.status, result.err.count(".csv")) == (0, 1), result.err
