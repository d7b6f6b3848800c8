import os
import subprocess
import sys

import pytest
import torch

import pygno
from pygno.ops.backends import native
from pygno.ops.backends.choice import backend_for


def run(code, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_choice_ends_with_its_block():
    with pytest.raises(KeyError), pygno.use_backend("reference"):
        raise KeyError(backend_for(torch.ones(1)))
    assert backend_for(torch.ones(1)) == "native"


def test_blocks_may_end_in_any_order():
    blocks = [pygno.use_backend("reference") for _ in range(2)]
    for block in blocks:
        block.__enter__()
    for block, expected in zip(blocks, ["reference", "native"], strict=True):
        block.__exit__(None, None, None)
        assert backend_for(torch.ones(1)) == expected


def test_the_environment_sets_the_default():
    code = "import pygno; print(pygno.ops.backends.choice.chosen_backend())"
    assert run(code, PYGNO_BACKEND="reference").stdout == "reference\n"


def test_unknown_name():
    with (
        pytest.raises(ValueError, match="native, reference, extensions"),
        pygno.use_backend("fast"),
    ):
        pass


def test_broken_extensions_are_explained_and_nothing_heavy_is_imported(tmp_path):
    (tmp_path / "torch_cluster.py").write_text("raise OSError('undefined symbol: _ZN3c10')")
    code = """
import sys, torch, pygno
print(pygno.radius_graph(torch.zeros(3, 2), 1).shape[1], end=' ')
print(pygno.ops.backends.native.instruction_set())
heavy = {"meshio", "pyvista", "trimesh", "matplotlib", "typer", "lightning", "skfem", "safetensors"}
print(heavy & set(sys.modules))
try:
    with pygno.use_backend("extensions"):
        pass
except ValueError as error:
    print(error)
"""
    result = run(code, PYTHONPATH=str(tmp_path), ATEN_CPU_CAPABILITY="default")
    edges, heavy, error = result.stdout.splitlines()
    assert (edges, heavy) == ("9 baseline", "set()")
    assert "OSError: undefined symbol" in error
    assert "pip install" in error


def test_without_the_core_the_reference_serves_and_says_so():
    code = """
import sys
sys.modules.update({f"pygno.ops._{name}": None for name in ("avx512", "avx2", "baseline")})
import torch, pygno
print(pygno.radius_graph(torch.zeros(3, 2), 1).shape[1])
"""
    result = run(code)
    assert result.stdout == "9\n"
    assert "slow reference back end" in result.stderr


@pytest.mark.parametrize("error", [ImportError, AttributeError, OSError, RuntimeError])
def test_any_failure_to_load_the_core_is_given_as_the_reason(monkeypatch, error):
    def load(name):
        raise error("undefined symbol")

    monkeypatch.setattr(native, "load", load)
    reason = native.unavailable.__wrapped__(torch.device("cpu"))
    assert "did not load (undefined symbol)" in reason
