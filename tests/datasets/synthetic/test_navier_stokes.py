import math
from unittest.mock import patch

import numpy as np
import pytest
import torch

from pygno.datasets import NavierStokes
from pygno.datasets.synthetic.navier_stokes import random_force
from pygno.datasets.synthetic.vorticity import sample_waves, solve_vorticity


def angles(n):
    return np.meshgrid(*[2 * np.pi * np.arange(n) / n] * 2, indexing="ij")


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def test_a_forced_taylor_green_vortex_rises_to_its_limit():
    x, y = angles(12)
    wave, rate = np.sin(x) * np.sin(2 * y), 0.01 * 5 * (2 * np.pi) ** 2
    expected = wave * (1 - math.exp(-rate)) / rate
    assert distance(solve_vorticity(0 * wave, wave, 0.01, 1), expected) < 1e-8


def test_a_force_that_balances_advection_and_viscosity_keeps_the_flow_steady():
    """For ω = sin x + 4 sin 2y, the velocity is (2 cos 2y, -cos x) / 2π."""
    x, y = angles(12)
    omega, advection = np.sin(x) + 4 * np.sin(2 * y), -6 * np.cos(x) * np.cos(2 * y)
    force = advection + 0.001 * (2 * np.pi) ** 2 * (np.sin(x) + 16 * np.sin(2 * y))
    assert distance(solve_vorticity(omega, force, 0.001, 1), omega) < 1e-8


def test_without_viscosity_the_enstrophy_is_kept_because_nothing_aliases():
    noise = np.random.default_rng(0).standard_normal((15, 15))
    start, end = (solve_vorticity(5 * noise, 0 * noise, 0, time, pace=0.2) for time in (0, 3))
    assert distance(end, start) > 0.5
    assert np.linalg.norm(end) == pytest.approx(np.linalg.norm(start), rel=1e-7)


def test_the_error_is_of_fourth_order_in_the_time_step():
    force = random_force(0, 0, 18)
    a, b, c = (solve_vorticity(0 * force, force, 1e-3, 1.5, pace) for pace in (1, 0.5, 0.25))
    assert math.log2(distance(a, b) / distance(b, c)) == pytest.approx(4, abs=0.1)


def test_the_default_flow_is_nonlinear_converged_and_resolved_by_32_points():
    flow, finer = (NavierStokes(1, 64, solver_resolution=n)[0] for n in (64, 96))
    assert distance(flow.vorticity, finer.vorticity) < 2e-4
    force, omega = (flow[name].view(64, 64).double().numpy() for name in ("force", "vorticity"))
    assert distance(sample_waves(omega[::2, ::2], 64), omega) < 0.005
    assert distance(1e6 * solve_vorticity(0 * force, 1e-6 * force, 1 / 2000, 2), omega) > 0.3


def test_the_forces_have_mean_0_and_variance_1():
    forces = np.stack([random_force(0, index, 44) for index in range(200)])
    assert abs(forces.mean((1, 2))).max() < 1e-12
    assert forces.var() == pytest.approx(1, abs=0.06)


def test_every_resolution_samples_one_cached_solution(tmp_path):
    fine = NavierStokes(2, 48, time=0.1, cache=tmp_path)[1]
    with patch.object(NavierStokes, "_solve", None):
        coarse = NavierStokes(5, 16, time=0.1, cache=tmp_path)[1]
    for name in ("pos", "force", "vorticity"):
        every_third = fine[name].unflatten(0, (48, 48))[::3, ::3].flatten(0, 1)
        torch.testing.assert_close(coarse[name], every_third)


def test_a_flow_that_the_solver_does_not_resolve_is_refused():
    with pytest.raises(ValueError, match="solver_resolution=64 does not resolve"):
        NavierStokes(1, reynolds=1e6, time=3)[0]
