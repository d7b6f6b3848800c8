"""A study from its solver's files and its table, through the command line."""

import csv
import json
import shutil
from pathlib import Path

import foam
import pytest
import torch
from refinement.meshes import box

import pygno
from pygno.cli import main
from pygno.quadrature import cell_centers

TINY = ["--option", "channels=8", "--option", "depth=1", "--max-steps", "3"]
NAMES = ["--inputs", "Re,mode", "--targets", "p,U,wall/p,CL"]
ROWS = [(f"run {k}", 1000.5 * (k + 1), ("laminar", "SA")[k % 2], k / 4) for k in range(4)]


def write_case(path, scale=1.0, times=(0, 50), **options):
    fields = {"p": lambda x, y: scale * (1 + x + y), "U": lambda x, y: (scale * y, x, 0)}
    foam.write_case(path, dict.fromkeys(times, fields), **options)


def write_table(path, rows=ROWS):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([("case", "Re", "mode", "CL"), *rows])


def table(path):
    with Path(path).open(newline="") as file:
        return {row["case"]: float(row["CL_pred"]) for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for k, (name, *_) in enumerate(ROWS):
        write_case(folder / "runs" / name, 1 + k, (0, 50 + k))
        foam.write_case(folder / "designs" / name)
    write_table(folder / "runs/cases.csv")
    write_table(folder / "designs/cases.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(folder / "runs"), "--out", str(folder / "model"), *NAMES, *TINY])
    return folder


@pytest.fixture(autouse=True)
def here(made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)


def test_cases_that_never_ran_are_predicted_as_the_solved_ones_are_scored(run):
    assert run("predict", "model", "designs", "--out", "out")[::2] == (0, "")
    names = {f"{row[0]}{end}" for row in ROWS for end in (".vtu", ".wall.vtp")}
    assert {path.name for path in Path("out").iterdir()} == {*names, "predictions.csv"}
    errors = json.loads(run("evaluate", "model", "runs", "--json").out)["samples"][2]["relative_l2"]
    for name, file, cells in (("p", "run 2.vtu", 12), ("wall/p", "run 2.wall.vtp", 4)):
        mesh = pygno.read(f"out/{file}", dtype=torch.float64, dim=2)
        truth = 3 * (1 + cell_centers(mesh)[0].sum(1))
        assert len(truth) == cells
        expected = (mesh.cell_p_pred - truth).norm() / truth.norm()
        assert errors[name] == pytest.approx(expected.item(), rel=1e-4)
    assert list(table("out/predictions.csv")) == [row[0] for row in ROWS]


def test_set_replaces_the_table_and_other_rows_of_the_predictions_stay(run):
    run("predict", "model", "designs", "--out", "out")
    before = table("out/predictions.csv")
    shutil.copytree("designs/run 0", "new.1")
    assert "There is no table" in run("predict", "model", "new.1", "--out", "out").err
    run("predict", "model", "new.1", "--set", "Re=2001", "--set", "mode=SA", "--out", "out")
    run("predict", "model", "designs/run 0", "--set", "Re=3001.5", "--out", "out")
    expected = before | {"new.1": before["run 1"], "run 0": before["run 2"]}
    assert table("out/predictions.csv") == pytest.approx(expected)
    assert len({*before.values()}) == 4


def test_a_table_as_a_spreadsheet_saves_it_trains_the_same_model(run):
    lines = [";".join(map(str, row)).replace(".", ",") for row in ROWS[::-1]]
    text = "\r\n".join(["\ufeffWing study;;;", ";;;", "case;Re;mode;CL", *lines, ";;;"])
    Path("sheet.csv").write_text(text, "utf-8")
    Path("runs/cases.csv").unlink()
    assert run("train", "runs", "--table", "sheet.csv", "--out", "other", *NAMES, *TINY).status == 0
    weights = [Path(folder, "model.safetensors").read_bytes() for folder in ("model", "other")]
    assert weights[0] == weights[1]


def never_ran():
    shutil.rmtree("runs/run 1/51")


def no_field():
    Path("runs/run 1/51/U").unlink()


def no_patch():
    shutil.rmtree("runs/run 1")
    write_case("runs/run 1", patch_of=lambda x, y: "far")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (never_ran, "run 1: it has no results, so it never ran"),
        (no_field, "run 1: data has no field 'U'"),
        (no_patch, "run 1: data has no patch 'wall'. Its patches are ['far']"),
        (lambda: shutil.rmtree("runs/run 1/constant"), "run 1"),
        (lambda: shutil.rmtree("runs/run 1"), "rows for 'run 1', but there is no such case"),
        (lambda: write_table("runs/cases.csv", ROWS[1:]), "no row for the case(s) 'run 0'"),
        (lambda: write_table("runs/cases.csv", [("run 0", "", "SA", 0), *ROWS[1:]]), "'Re'"),
        (lambda: Path("runs/cases.csv").unlink(), "no field 'Re'"),
    ],
)
def test_a_faulty_case_is_named_before_anything_is_written(run, spoil, message):
    spoil()
    before = set(Path().rglob("*"))
    result = run("train", "runs", "--out", "other", *NAMES, *TINY)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert message in result.err
    assert set(Path().rglob("*")) == before


def test_a_pattern_may_leave_rows_over(run):
    assert run("evaluate", "model", "runs", "--pattern", "run [01]").status == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--set", "Rey=1"], "'Rey' is no input of the model"),
        (["--set", "Re=fast"], "'Re' must be a number"),
        (["--set", "Re=nan"], "'Re' is NaN"),
        (["--set", "mode=LES"], "knows only"),
        (["--set", "Re"], "NAME=VALUE"),
    ],
)
def test_a_wrong_value_is_refused(run, args, message):
    assert message in run("predict", "model", "designs", "--out", "out", *args).err
    assert not Path("out").exists()


def test_a_table_of_the_user_is_not_replaced(run):
    Path("out").mkdir()
    write_table("out/predictions.csv")
    assert "no earlier prediction" in run("predict", "model", "designs", "--out", "out").err
    assert [path.name for path in Path("out").iterdir()] == ["predictions.csv"]


def layer(seed, tilt=0.0):
    """One layer of hexahedra, with its parameter as field data."""
    flat = box("quad", 3, jitter=0.2, seed=seed, dtype=torch.float64)
    pos = torch.cat([torch.nn.functional.pad(flat.pos, (0, 1), value=z) for z in (0, 0.1)])
    quads = flat.cells()["quad"]
    mesh = pygno.from_cells(pos, {"hexahedron": torch.cat([quads, quads + 16], 1)})
    mesh.u, mesh.case_g = seed * pos[:, 0] + tilt * pos[:, 2], torch.tensor([float(seed)])
    return mesh


def train_on(run, meshes):
    for k, mesh in enumerate(meshes):
        Path(f"layers/{k}").mkdir(parents=True)
        pygno.write(f"layers/{k}/result.vtu", mesh)
    names = ["--inputs", "g", "--targets", "u", "--pattern", "*/result.vtu"]
    return run("train", "layers", *names, "--out", "m", *TINY)


@pytest.mark.parametrize(("tilted", "dim"), [(None, 2), (0, 3), (1, 3), (2, 3)])
def test_a_study_one_cell_thick_is_planar_unless_a_field_of_any_case_differs(run, tilted, dim):
    assert train_on(run, [layer(k + 1, k == tilted) for k in range(3)]).status == 0
    assert pygno.load_model("m").dim == dim
    assert run("predict", "m", "layers", "--pattern", "*/result.vtu", "--out", "out").status == 0
    lower, upper = pygno.read("out/1/result.vtu").u_pred.view(2, 16)
    assert torch.equal(lower, upper) == (dim == 2)


@pytest.mark.parametrize("odd", range(3))
@pytest.mark.parametrize("kind", ["triangle", "curved"])
def test_mixed_dimensions_are_refused(run, odd, kind):
    meshes = [box("triangle" if k == odd else "tetra", 2) for k in range(3)]
    if kind == "curved":
        pos = torch.cat([meshes[odd].pos, meshes[odd].pos.prod(1, keepdim=True)], 1)
        meshes[odd] = pygno.from_cells(pos, meshes[odd].cells())
    for mesh in meshes:
        mesh.update({"u": mesh.pos[:, 0], "case_g": torch.ones(1)})
    result = train_on(run, meshes)
    assert ("coordinates, and not" if kind == "triangle" else "a surface") in result.err
    assert not Path("m").exists()


def test_all_cases_that_never_ran_are_named_also_if_they_come_first(run):
    for k in range(3):
        shutil.rmtree(f"runs/run {k}")
        foam.write_case(Path(f"runs/run {k}"))
    result = run("train", "runs", "--out", "new", "--validation", "0", *NAMES, *TINY)
    assert result.err.count("never ran") == 3


def test_no_row_is_needed_if_all_inputs_are_set_and_a_wrong_name_is_reported_once(run):
    write_table("designs/cases.csv", ROWS[:1])
    command = "predict", "model", "designs", "--out", "out", "--set", "mode=SA", "--set"
    assert run(*command, "re=2000").err.count("is no input") == 1
    assert run(*command, "Re=2000")[0] == 0
    assert len(table("out/predictions.csv")) == 4


def test_a_table_among_clouds_in_its_own_format_is_no_case(run):
    Path("clouds").mkdir()
    for name, *_ in ROWS:
        cloud = pygno.from_points(torch.rand(40, 2))
        pygno.write(f"clouds/{name}.csv", cloud.update({"u": cloud.pos[:, 0]}))
    write_table("clouds/doe.csv")
    flags = "--table", "clouds/doe.csv", "--out"
    assert (
        run("train", "clouds", "--inputs", "Re", "--targets", "u,CL", *TINY, *flags, "new")[0] == 0
    )
    result = run("predict", "new", "clouds", *flags, "out")
    assert "left out" not in result.err
    assert list(table("out/predictions.csv")) == [row[0] for row in ROWS]
