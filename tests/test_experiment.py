"""The parts of the Navier-Stokes experiment that could be wrong without showing it."""

import importlib
import math
from pathlib import Path

import pytest
import torch

from pygno.nn import LocalConv
from pygno.quadrature import tensor_grid


@pytest.fixture
def experiment(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("navier_stokes")


@pytest.mark.parametrize("zoom", [0.5, 1, 1.5, 2])
def test_the_interpolated_kernel_is_that_of_local_conv(experiment, zoom):
    conv = importlib.import_module("grid_networks").Conv(2, 3, 3).double()
    conv.zoom, n = zoom, round(8 * zoom)
    x, grid = (
        torch.randn(1, 2, n, n).double(),
        tensor_grid([n, n], rule="periodic", dtype=torch.double),
    )
    out = LocalConv.from_conv(conv, 1 / 8, period=1)(x.flatten(2).mT, grid.pos, grid.quad_weight)
    torch.testing.assert_close(conv(x).flatten(2).mT, out)


def test_scattered_points_have_the_weights_of_the_torus(experiment):
    grid = tensor_grid([64, 64], rule="periodic")
    wave = torch.cos(2 * math.pi * grid.pos[None, :, 0])
    cloud = experiment.Flows(wave, wave, grid.pos, grid.quad_weight).scattered(256)
    assert cloud.quad_weight.sum().item() == pytest.approx(1)
    assert (cloud.force**2 @ cloud.quad_weight).item() == pytest.approx(0.5, abs=0.005)


def test_a_contender_is_trained_tested_and_reported(experiment, tmp_path):
    flags = f"--samples 2 --tests 1 --steps 2 --time 0.1 --parameters 9000 --cache {tmp_path}"
    results = experiment.run(experiment.parse(flags.split()), "U-Net")
    at_32 = [dict(result.grids)[32] for result in results]
    assert at_32 == pytest.approx([at_32[0]] * 3, rel=1e-4)
    assert experiment.table(results).count("\n| U-Net") == 3
