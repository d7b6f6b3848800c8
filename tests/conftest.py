import os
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
    parser.addoption(
        "--extensions",
        action="store_true",
        help="test the extensions back end, and fail if it is missing, instead of the others",
    )


def pytest_generate_tests(metafunc):
    """`backend` runs a test on the reference and on every native build that this machine can run."""
    if "backend" in metafunc.fixturenames:
        names = ["reference", *native.instruction_sets()]
        names = ["extensions"] if metafunc.config.getoption("--extensions") else names
        metafunc.parametrize("backend", names, indirect=True)


def pytest_configure():
    if reason := unavailable("native"):
        raise pytest.UsageError(reason)


@pytest.fixture
def backend(request, monkeypatch):
    name = request.param
    if name not in ("reference", "extensions"):
        monkeypatch.setattr(native, "_instruction_set", name)
        name = "native"
    with pygno.use_backend(name):
        yield name


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def shared():
    """The folder of other people's meshes and data."""
    if "PYGNO_TEST_DATA" not in os.environ:
        pytest.skip("PYGNO_TEST_DATA is not set")
    return Path(os.environ["PYGNO_TEST_DATA"])
