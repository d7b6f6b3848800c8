import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pygno

ROOT = Path(__file__).parents[1]


def run(script, folder, *arguments):
    command = [sys.executable, script, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_training_in_a_pyg_pipeline_carries_over_to_finer_meshes(tmp_path):
    output = run(ROOT / "examples/train_in_pyg.py", tmp_path)
    coarse, fine = map(float, re.findall(r"error ([\d.]+)%", output))
    assert max(coarse, fine) < 10  # Leaving the input as it is would be about 60 % off.


def test_checking_a_model_tells_a_plain_mean_from_an_integral(tmp_path):
    plain, weighted = run(ROOT / "examples/check_your_model.py", tmp_path).split(
        "density-dependent", 1
    )
    assert "converges" not in plain
    assert "converges" in weighted


def test_remeshing_breaks_a_transformer_unless_it_has_the_weights(tmp_path):
    output = run(ROOT / "examples/remeshing.py", tmp_path, "--steps", "120")
    plain, plain_refined, weighted, weighted_refined = map(float, re.findall(r"([\d.]+)%", output))
    assert max(plain, weighted) < 35  # Both have learned: an output of zero would be 100 % off.
    assert plain_refined > 1.5 * max(plain, weighted_refined)
    assert weighted_refined < 1.2 * weighted


def test_the_residual_alone_teaches_the_solution(tmp_path):
    output = run(ROOT / "examples/poisson_from_residual.py", tmp_path, "--steps", "300")
    assert float(re.findall(r"error ([\d.]+)%", output)[0]) < 25  # Zero would be 100 % off.


def code_of(page):
    return "\n".join(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    )


def test_the_code_on_bases_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code_of("docs/bases.md"), names := {})
    assert names["coefficients"].shape == (1, 16, 1)
    assert names["out"].isfinite().all()


def test_the_page_on_the_paper_has_every_equation_and_only_names_that_exist():
    page = (ROOT / "docs/paper.md").read_text("utf-8")
    numbers = " ".join(re.findall(r"^\| ([\d, –]+) \|", page, re.MULTILINE))
    spans = (map(int, (a, b or a)) for a, b in re.findall(r"(\d+)(?:–(\d+))?", numbers))
    assert sorted(n for a, b in spans for n in range(a, b + 1)) == [*range(1, 43)]
    for name in re.findall(r"`([A-Z]\w+)", page):
        assert name in pygno.nn.__all__ + pygno.models.__all__
    for module, name in re.findall(r"`(?!data\.)([a-z]+)\.(\w+)", page):
        assert hasattr(import_module(f"pygno.{module}".removesuffix(".pygno")), name)


def test_readme_code_runs(tmp_path):
    code = code_of("README.md").replace("Darcy(100,", "Darcy(3,")
    code = code.replace("max_seconds=30", "max_steps=2")
    (tmp_path / "readme.py").write_text(code, "utf-8")
    (tmp_path / "datasets").symlink_to(ROOT / "datasets")
    assert "converges" in run(tmp_path / "readme.py", tmp_path)
    assert pygno.read(tmp_path / "fine.vtu").u_pred.isfinite().all()
