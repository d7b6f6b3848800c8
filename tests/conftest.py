import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import pygno
from pygno.ops import native
from pygno.ops.backend import unavailable

settings.register_profile(
    "pygno",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("pygno")


def pytest_addoption(parser):
    parser.addoption("--extensions", action="store_true", help="test the extensions back end too")
    parser.addoption("--core", type=Path, help="a folder with other builds of the core to test")


def pytest_configure(config):
    if reason := unavailable("native"):
        raise pytest.UsageError(reason)
    if folder := config.getoption("--core"):
        native.load.cache_clear()
        for name in native.instruction_sets():
            (path,) = folder.resolve().glob(f"_{name}.*")
            spec = importlib.util.spec_from_file_location(f"pygno.ops._{name}", path)
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])


def pytest_generate_tests(metafunc):
    """Run a test on every back end (`backend`), or on all but the reference (`fast_backend`)."""
    names = [pytest.param(name, marks=pytest.mark.native) for name in native.instruction_sets()]
    if metafunc.config.getoption("--extensions"):
        names.append(pytest.param("extensions", marks=pytest.mark.extensions))
    for fixture, choices in (("backend", ["reference", *names]), ("fast_backend", names)):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, choices, indirect=True)


def _use_backend(request, monkeypatch):
    name = request.param
    if name not in ("reference", "extensions"):
        monkeypatch.setattr(native, "_instruction_set", name)
        name = "native"
    with pygno.use_backend(name):
        yield name


backend = pytest.fixture(_use_backend, name="backend")
fast_backend = pytest.fixture(_use_backend, name="fast_backend")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def shared():
    """The folder of other people's meshes and data."""
    if "PYGNO_TEST_DATA" not in os.environ:
        pytest.skip("PYGNO_TEST_DATA is not set")
    return Path(os.environ["PYGNO_TEST_DATA"])
