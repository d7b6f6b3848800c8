import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.manual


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
    output = run(ROOT / "examples/poisson_from_residual.py", tmp_path, "--steps", "600")
    assert float(re.findall(r"error ([\d.]+)%", output)[0]) < 25  # Zero would be 100 % off.


def test_a_shape_that_is_optimised_through_the_surrogate_is_better_in_the_exact_flow(tmp_path):
    output = run(ROOT / "examples/optimize_airfoil.py", tmp_path, "--cases=30", "--steps=200")
    before, lift_before, after, lift_after = map(float, re.findall(r"exactly ([\d.]+)", output))
    assert after < 0.6 * before
    assert abs(lift_after - lift_before) < 0.05
