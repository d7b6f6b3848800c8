"""Runs the code of every page from top to bottom, with training and studies cut short."""

import doctest
import importlib
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import patch

import pytest
from distributed.launch import torchrun
from docs.givens import names_for

import pygno
from pygno import cli
from pygno.training import runs
from pygno.training.fit import fitting

ROOT = Path(__file__).parents[2]
FORMULAS = ("text", "math")
IS_DRAWING = "PYGNO_DRAW" in os.environ  # at full length, for the pictures of the tutorials

pytestmark = pytest.mark.manual


def blocks_of(page):
    found = re.findall(
        r"^```([\w{}]*)\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    return [
        (language, code) for language, code in found if language not in (*FORMULAS, "{toctree}")
    ]


def pages():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        if code := "".join(code for _, code in blocks_of(page)):
            yield pytest.param(
                page,
                id="-".join([*page.relative_to(ROOT).parts[1:-1], page.stem]),
                marks=[pytest.mark.torchrun] * ("torchrun" in code),
            )


@pytest.fixture(autouse=True)
def in_a_checkout(tmp_path, monkeypatch):
    for name in ("datasets", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    if not IS_DRAWING:
        monkeypatch.setattr(
            runs.Progress, "fraction", lambda self, step=None: min(1, self.step / 2)
        )
        monkeypatch.setattr(fitting, "_draw", lambda *_: None)


def docstrings(package):
    for name, value in inspect.getmembers(package):
        if name in package.__all__ and not inspect.ismodule(value):
            methods = (
                inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
            )
            own = [method for _, method in methods if method.__module__.startswith("pygno")]
            yield from (inspect.cleandoc(part.__doc__ or "") for part in [value, *own])


@pytest.mark.parametrize("page", sorted({p.stem for p in ROOT.glob("docs/api/*.rst")} - {"index"}))
def test_the_examples_in_docstrings_run(page, tmp_path):
    module = "pygno" if page == "pygno" else f"pygno.{page}"
    names = names_for(module, tmp_path)
    for text in docstrings(importlib.import_module(module)):
        if page == "pygno" or text not in docstrings(pygno):
            example = doctest.DocTestParser().get_doctest(text, names, module, None, 0)
            assert doctest.DocTestRunner().run(example, clear_globs=False).failed == 0


@pytest.mark.parametrize("page", list(pages()))
def test_the_code_runs(page, tmp_path):
    is_tutorial = page.parent.name == "tutorials"
    names = {} if is_tutorial or page.stem == "README" else names_for(page.stem, tmp_path)
    for language, code in blocks_of(page):
        if not is_tutorial:
            shutil.rmtree("run", ignore_errors=True)
        if language == "python":
            exec(code.replace("Airfoils(100)", "Airfoils(5, 24)"), names)
            continue
        assert language == "sh", "Name the language of each block."
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            PROGRAMS[program](*arguments)
    for picture in re.findall(r"!\[.*\]\((.*)\)", page.read_text("utf-8")) * is_tutorial:
        assert Path(picture).stat().st_size > 0
        if IS_DRAWING:
            shutil.copy(picture, page.with_name(picture))


def run_pygno(*arguments):
    with pytest.raises(SystemExit) as ending:
        cli.main([*arguments, *["--max-nodes", "3000"] * (arguments[0] == "refine")])
    assert ending.value.code == 0


def run_torchrun(*arguments):
    assert arguments[:2] == ("--standalone", "--nproc-per-node")
    is_training = "train" in arguments
    job = torchrun(*arguments[2:], *(["--max-steps", 2] if is_training else ["--steps", 10]))
    assert job.returncode == 0, job.stderr
    if is_training:
        assert job.stdout.count("Saved run") == 1
        assert pygno.load_model("run").targets == ["u"]
    else:
        assert float(re.findall(r"whole mesh: error ([\d.]+)%", job.stdout)[0]) < 70  # of zero, 100


# The commands below install, run these very tests or need a GPU, so they go only so far.


def check_pip(command, requirement):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert command == "install"
    assert requirement in [f".[{extra}]" for extra in project["optional-dependencies"]]


def check_make(target):
    subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)


def run_python(script, *flags):
    if script.startswith("examples/"):
        with patch.object(sys, "argv", [script, *flags, *["--cases", "8"] * (not IS_DRAWING)]):
            runpy.run_path(script, run_name="__main__")
        return
    assert importlib.import_module(Path(script).stem).parse(list(flags)).device == "cuda"


PROGRAMS = {
    "pygno": run_pygno,
    "torchrun": run_torchrun,
    "pip": check_pip,
    "make": check_make,
    "python": run_python,
}
