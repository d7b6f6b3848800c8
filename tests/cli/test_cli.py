import json
import subprocess
import sys

import meshio
import numpy as np
import pytest
from refinement.meshes import box
from torch_geometric.data import Data

from pygno import write
from pygno.cli import demo_training
from pygno.ops.backends import native

FIELD = "[bold]p[/x] :smile:"


@pytest.fixture
def square(tmp_path):
    """The integer lattice on [0, 4]², under a name that looks like markup."""
    data, path = box("quad", 4), tmp_path / "[red]square.vtu"
    field = np.r_[np.nan, np.arange(24.0)]
    pos = np.pad(4 * data.pos.numpy(), [(0, 0), (0, 1)])
    meshio.Mesh(pos, {"quad": data.cells()["quad"].numpy()}, {FIELD: field}).write(path)
    return path


def test_info_as_json(run, square):
    about = json.loads(run("info", square, "--radius", 1, "--json").out)
    assert (about["num_nodes"], about["cells"]) == (25, {"quad": 16})
    assert about["measure"] == pytest.approx(16)
    assert about["point_fields"] == {FIELD: {"shape": [25], "min": 0, "max": 23, "non_finite": 1}}
    assert about["neighbors"] == [{"radius": 1, "min": 3, "median": 4, "max": 5, "edges": 105}]


def test_info_shows_names_as_they_are(run, square):
    result = run("info", square)
    assert (result.status, result.err) == (0, "")
    assert all(text in result.out for text in ("[red]square.vtu", FIELD, "quad (16)"))


def test_info_reports_trouble(run, square):
    assert f"1 node (0): NaN or infinity in {FIELD!r}." in run("info", square).out
    (found,) = json.loads(run("info", square, "--json").out)["trouble"]
    assert (found["kind"], found["count"], found["first"]) == ("non_finite_field", 1, [0])


def test_info_weighs_a_saved_plain_data(run):
    mesh = box("triangle", 2)
    write("plain.npz", Data(pos=3 * mesh.pos, face=mesh.face))
    about = json.loads(run("info", "plain.npz", "--json").out)
    assert (about["cells"], about["measure"]) == ({"triangle": 8}, pytest.approx(9))


def test_refine_prints_only_json_and_saves_the_plot(run, square, tmp_path):
    result = run("refine", square, "-r", 3, "-r", 0.1, "--tol", 0.2, "--json", "--plot", "a.png")
    report = json.loads(result.out)
    assert [study["verdict"] for study in report["studies"]] == ["inconclusive", "converges"]
    assert report["smallest_radius"] == 3
    assert (tmp_path / "a.png").read_bytes()[1:4] == b"PNG"


def test_strict_fails_unless_a_radius_is_supported(run, square):
    found = [run("refine", square, "-r", r, "--tol", 0.2, "--strict").status for r in (3, 0.1)]
    assert found == [0, 1]


def test_the_default_radii_straddle_what_the_mesh_supports(run, square):
    result = run("refine", square)
    assert "too coarse for it" in result.out
    assert "The smallest of these radii" in result.out


def test_refine_on_a_real_airfoil(run, shared):
    path = shared / "meshes/mesh_NACA0012_inv.su2"
    small, large = json.loads(run("refine", path, "-r", 0.2, "-r", 8, "--json").out)["studies"]
    assert "too small for this mesh, whose cells are up to 3.5 wide" in small["problem"]
    assert (small["verdict"], large["verdict"]) == ("inconclusive", "converges")
    assert large["order"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["info", "missing.vtu"], 1, "missing.vtu"),
        (["info", "junk.msh", "--json"], 1, "junk.msh"),
        (["info", "[red]square.vtu", "--radius", "0"], 1, "radius"),
        (["refine", "[red]square.vtu", "--radius", "nan"], 1, "radii"),
        (["refine", "[red]square.vtu", "--tol", "5"], 1, "tol"),
        (["refine", "[red]square.vtu", "--plot", "plot.txt"], 1, "plot.txt"),
        (["refine", "[red]square.vtu", "--radius", "wide"], 2, "--radius"),
        (["refine", "[red]square.vtu", "--seed", 10**30], 1, "seed must be"),
        (["demo", "--plot", "nowhere/plot.png"], 1, "nowhere"),
        (["refine"], 2, "FILE"),
        (["frobnicate"], 2, "frobnicate"),
    ],
)
def test_an_error_is_one_line(run, square, args, status, words):
    square.with_name("junk.msh").write_text("junk")
    result = run(*args)
    assert (result.status, result.out) == (status, "")
    (line,) = result.err.splitlines()
    assert line.startswith("pygno: error: ")
    assert words in line


def test_a_format_that_needs_a_missing_program_is_one_line(run, square, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = run("refine", square, "-r", 3, "--plot", "a.pgf")
    (line,) = result.err.splitlines()
    assert result.status == 1
    assert line.startswith("pygno: error: a.pgf cannot be drawn")


def test_demo_gives_four_verdicts_a_surrogate_and_their_plots(run, tmp_path, monkeypatch):
    monkeypatch.setattr(demo_training, "_CASES", 3)
    result = run("demo", "--train", "--max-seconds", 0.2)
    assert result.status == 0
    rows = [" ".join(line.split()) for line in result.out.splitlines()]
    for start in (
        "GNOConv converges",
        "unweighted sum diverges",
        "unweighted mean density-dependent",
        "nearest neighbours collapses",
        "The smallest of these radii",
        "On a new airfoil",
    ):
        assert any(row.startswith(start) for row in rows)
    assert {path.name for path in tmp_path.iterdir()} == {"refinement.png", "surrogate.png"}


def test_doctor_passes(run):
    result = run("doctor", "--json")
    diagnosis = json.loads(result.out)
    assert (result.status, diagnosis["problems"]) == (0, [])
    assert {"native"} <= {check["backend"] for check in diagnosis["checks"]}


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_doctor_notices_a_wrong_back_end(run, monkeypatch, factor):
    def wrong(function, device, *args, right=native.call):
        right(function, device, *args)
        if function == "row_sum":
            args[-1].mul_(factor)

    monkeypatch.setattr(native, "call", wrong)
    result = run("doctor")
    assert result.status == 1
    assert "FAILED" in result.out
    assert "reductions (native, cpu)" in result.err


def test_the_module_runs_and_the_library_loads_no_user_interface():
    script = (
        "import runpy, sys, pygno, pygno.testing\n"
        "assert not {'matplotlib', 'typer'} & set(sys.modules)\n"
        "runpy.run_module('pygno', run_name='__main__')"
    )
    out = subprocess.check_output([sys.executable, "-c", script, "--version"], text=True)
    assert out.startswith("pygno ")
