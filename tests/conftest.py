import importlib.util
import os
import sys
import traceback
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

if not torch.cuda.is_available():  # Triton reads this when it is first imported, as pygno does.
    os.environ["TRITON_INTERPRET"] = "1"

import pygno
from pygno.ops.backends import native, self_check, tensor_cores
from pygno.ops.backends.choice import unavailable

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "pygno",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=25,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("pygno")
else:  # An offline GPU machine may lack it, and can still run all other tests.
    skip = pytest.mark.skip(reason="needs hypothesis")
    sys.modules["hypothesis"] = MagicMock(given=lambda *_, **__: skip)


PACKAGE = str(Path(pygno.__file__).parent)


def pytest_addoption(parser):
    parser.addoption("--interpret", action="store_true", help="run every test on Triton's kernels")
    parser.addoption("--extensions", action="store_true", help="test the extensions back end too")
    parser.addoption("--core", type=Path, help="a folder with other builds of the core to test")


def pytest_configure(config):
    if reason := unavailable("native"):
        raise pytest.UsageError(reason)
    if folder := config.getoption("--core"):
        native.load.cache_clear()
        gpu = "cuda" if any(folder.glob("_cuda.*")) else "emulated"
        for name in [*native.instruction_sets(), gpu]:
            (path,) = folder.resolve().glob(f"_{name}.*")
            spec = importlib.util.spec_from_file_location(f"pygno.ops._{name}", path)
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])


def pytest_generate_tests(metafunc):
    """Run a test on every back end and device (`backend`), on all but the reference
    (`fast_backend`), or on the CUDA kernels, real and emulated (`gpu_backend`)."""
    gpu = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("cuda", "emulated")]
    fast = [pytest.param(name, marks=pytest.mark.native) for name in native.instruction_sets()]
    if metafunc.config.getoption("--extensions"):
        fast.append(pytest.param("extensions", marks=pytest.mark.extensions))
    if metafunc.config.getoption("--interpret"):
        gpu.append(pytest.param("triton", marks=pytest.mark.triton))
    choices = {
        "backend": ["reference", *fast, *gpu],
        "fast_backend": fast + gpu,
        "gpu_backend": gpu,
    }
    for fixture in choices.keys() & metafunc.fixturenames:
        metafunc.parametrize(fixture, choices[fixture], indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and not item.config.getoption("--core"):
        pytest.skip("runs in make test-sanitizers")
    if item.get_closest_marker("triton") and "TRITON_INTERPRET" not in os.environ:
        pytest.skip("the kernels run on the GPU instead")
    if item.get_closest_marker("triton") and not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    if item.get_closest_marker("cuda"):
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        if reason := native.unavailable(torch.device("cuda", 0)):
            pytest.fail(reason)


class MadeByTheTestOn(TorchFunctionMode):
    """A default device for the test's tensors and layers, and not for what pygno computes.

    There a missing `device=` must fail.
    """

    def __init__(self, device):
        self.device = device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in _device_constructors() and kwargs.get("device") is None:
            codes = (frame.f_code for frame, _ in traceback.walk_stack(None))
            ours = [code for code in codes if code.co_filename.startswith(PACKAGE)]
            if not ours or not (ours[-1].co_name == "forward" or "/ops/" in ours[-1].co_filename):
                kwargs["device"] = self.device
        return func(*args, **kwargs)


def _use_backend(request, monkeypatch):
    name = request.param
    # A wrong kernel must fail its tests, and not give way to the reference.
    monkeypatch.setattr(self_check, "passes", lambda *_, **__: True)
    if name == "triton":
        interpret_triton(monkeypatch)
        yield name
    elif name == "cuda":
        with MadeByTheTestOn("cuda"):
            yield name
    elif name in ("reference", "extensions"):
        with pygno.use_backend(name):
            yield name
    else:
        monkeypatch.setattr(native, "_instruction_set", name)
        yield name


def interpret_triton(monkeypatch):
    """The CPU plays a GPU that has Triton's kernels, and no compiled core."""
    monkeypatch.setattr(tensor_cores, "unavailable", lambda _: None)
    monkeypatch.setattr(native, "unavailable", lambda _: "pygno was built without nvcc.")
    monkeypatch.setattr(native, "runs_gpu_kernels", lambda _: True)


@pytest.fixture(params=[pytest.param(k, marks=getattr(pytest.mark, k)) for k in ("triton", "cuda")])
def triton_device(request, monkeypatch, tmp_path):
    """Where Triton's kernels run: on a GPU, or on the CPU in their interpreter."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    if request.param == "triton":
        interpret_triton(monkeypatch)
    with MadeByTheTestOn("cuda" if request.param == "cuda" else "cpu") as mode:
        yield mode.device


backend = pytest.fixture(_use_backend, name="backend")
fast_backend = pytest.fixture(_use_backend, name="fast_backend")
gpu_backend = pytest.fixture(_use_backend, name="gpu_backend")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def impatient(monkeypatch):
    """A reader of VTK's that hangs is stopped sooner."""
    monkeypatch.setattr("pygno.io.formats.vtk.process._SECONDS", 2)


@pytest.fixture
def shared():
    """The folder of other people's meshes and data."""
    if "PYGNO_TEST_DATA" not in os.environ:
        pytest.skip("PYGNO_TEST_DATA is not set")
    return Path(os.environ["PYGNO_TEST_DATA"])
