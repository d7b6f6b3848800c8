"""The embedded study against what holds for every potential flow past an airfoil."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.loader import DataLoader

import pygno
from pygno.datasets import Airfoils
from pygno.datasets.synthetic.airfoil_flow import POWER, AirfoilFlow
from pygno.io.case_table import read_table
from pygno.quadrature import boundary_weights

SEEDS = st.integers(0, 10**6)


def as_complex(vectors):
    return torch.view_as_complex(vectors.double())


def around(case, group, values):
    """The integral of values dz, anticlockwise along a group, by the trapezoidal rule."""
    mask = case.groups()[group]
    z = as_complex(case.pos[mask])
    return complex((values[mask] * (z.roll(-1) - z.roll(1))).sum() / 2)


def force_error(case):
    """The wall's pressure should give the lift across the stream, and no drag."""
    force = 1j * around(case, "wall", case.pressure)
    return abs(force * np.exp(-1j * math.radians(case.case_aoa)) - 1j * case.case_CL.item())


@pytest.mark.parametrize("seed", range(3))
def test_the_wall_pressure_integrates_to_the_lift_at_second_order(seed):
    cases = [Airfoils(1, wall_nodes, seed=seed)[0] for wall_nodes in (64, 128, 256)]
    errors = [force_error(case) for case in cases]
    order = -np.polyfit(np.log([case.group_wall.sum() for case in cases]), np.log(errors), 1)[0]
    assert order == pytest.approx(2, abs=0.1)
    assert errors[-1] < 3e-4


@given(SEEDS)
def test_the_far_field_has_the_circulation_of_the_lift_and_no_source(seed):
    case = Airfoils(1, seed=seed)[0]
    velocity = as_complex(case.velocity)
    # The real part is the anticlockwise circulation, and the imaginary part the outflow.
    integral = around(case, "far_field", velocity.conj())
    assert integral == pytest.approx(-case.case_CL.item() / 2, rel=3e-3, abs=1e-5)
    stream = complex(velocity[case.group_far_field].mean())
    assert stream == pytest.approx(np.exp(1j * math.radians(case.case_aoa)), abs=1e-4)
    torch.testing.assert_close(case.pressure, 1 - case.velocity.square().sum(1))


def test_no_flow_crosses_the_wall_and_it_leaves_the_trailing_edge_smoothly():
    for case in Airfoils(3, 256):
        z, velocity = (as_complex(x[case.group_wall]) for x in (case.pos, case.velocity))
        assert (velocity.conj() * (z.roll(-1) - z.roll(1)).sgn()).imag.abs().max() < 5e-3
        assert velocity[1].real > 0.5
        assert (velocity[1].abs() - velocity[-1].abs()).abs() < 0.01


@given(SEEDS, st.integers(16, 40))
def test_triangles_tile_the_ring_between_the_two_groups(seed, wall_nodes):
    case = Airfoils(1, wall_nodes, seed=seed)[0]
    z = as_complex(case.pos)
    a, b, c = z[case.face]
    assert ((b - a).conj() * (c - a)).imag.min() > 0
    area = (around(case, "far_field", z.conj()) - around(case, "wall", z.conj())).imag / 2
    assert case.quad_weight.sum() == pytest.approx(area, rel=1e-5)
    assert torch.equal(boundary_weights(case) > 0, case.group_wall | case.group_far_field)


def test_a_circle_through_both_poles_gives_a_lens_of_two_arcs():
    half_angle, tilt = (2 - POWER) * math.pi / 2, POWER * math.atan(0.1)
    upper, lower = (math.tan((tilt + sign * half_angle) / 2) / 2 for sign in (1, -1))
    section = AirfoilFlow(0.1j, aoa=0).section()
    assert section == pytest.approx((2 * POWER, upper - lower, (upper + lower) / 2), rel=1e-5)


def test_the_case_values_describe_the_mesh():
    for case in Airfoils(3, 200):
        x, y = case.pos[case.group_wall].double().numpy().T
        nose = x.argmin()
        assert (x[nose], x.max()) == pytest.approx((0, 1), abs=1e-4)
        upper, lower = y[: nose + 1], np.interp(x[: nose + 1], x[nose:], y[nose:])
        assert (upper - lower).max() == pytest.approx(case.case_thickness.item(), abs=1e-4)
        assert (upper + lower).max() / 2 == pytest.approx(case.case_camber.item(), abs=1e-4)


def test_a_case_depends_only_on_the_seed_and_its_number():
    batch = next(iter(DataLoader(Airfoils(6, 32), batch_size=6)))
    assert len(batch.case_CL.unique()) == 6
    assert len(batch.ptr.diff().unique()) > 1
    assert Airfoils(4, 20)[-1].case_CL == batch.case_CL[3] != Airfoils(4, 32, seed=1)[3].case_CL
    assert Airfoils(1, 32, transform=lambda case: case.case_CL)[0] == batch.case_CL[0]


def test_a_written_slice_holds_the_same_cases(tmp_path):
    folder, study = tmp_path / "new/runs", Airfoils(4, 16)[2:]
    for _ in range(2):
        study.write(folder)
    table = read_table(folder / "cases.csv")
    assert table.cases == ["case_002", "case_003"]
    assert table.columns == ["aoa", "thickness", "camber", "CL"]
    assert sorted(file.stem for file in folder.iterdir()) == [*table.cases, "cases"]
    for name, case in zip(table.cases, study, strict=True):
        mesh = pygno.read(folder / f"{name}.vtu")
        assert not any(key.startswith("case_") for key, _ in mesh)
        for key in ("pos", "face", "pressure", "group_wall", "group_far_field"):
            torch.testing.assert_close(mesh[key], case[key])
        torch.testing.assert_close(mesh.velocity[:, :2], case.velocity)
        for column in table.columns:
            assert torch.tensor(table.value(name, column)) == case[f"case_{column}"]


def test_another_study_is_not_overwritten(tmp_path):
    (tmp_path / "cases.csv").write_text("case,Re\ncase_000,1e6\n")
    with pytest.raises(ValueError, match="another study"):
        Airfoils(1).write(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["cases.csv"]


@pytest.mark.parametrize("bad", [{"count": 0}, {"wall_nodes": 15}, {"seed": -1}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Airfoils(**{"count": 1} | bad)
