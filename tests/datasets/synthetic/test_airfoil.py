from pathlib import Path

import pytest
import torch

import pygno
from pygno.datasets import airfoil_mesh


def cross(a, b):
    return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]


def enclosed(polygon):
    return float(cross(polygon, polygon.roll(-1, 0)).sum()) / 2


@pytest.mark.parametrize("n", [16, 33, 64])
def test_triangles_tile_the_ring_between_wall_and_far_field(n):
    data = airfoil_mesh(n)
    a, b, c = data.pos[data.face]
    assert (cross(b - a, c - a) > 0).all()
    area = enclosed(data.pos[-n:]) - enclosed(data.pos[:n])
    assert data.quad_weight.sum() == pytest.approx(area, rel=1e-5)
    assert data.pos[:n, 0].aminmax() == (0, 1)
    assert data.quad_weight.max() > 100 * data.quad_weight.min()


def test_the_flow_follows_the_wall_and_is_uniform_far_away():
    data = airfoil_mesh(128)
    wall, velocity = data.pos[:128], data.velocity[:128]
    tangent = torch.nn.functional.normalize(wall.roll(-1, 0) - wall.roll(1, 0))
    assert cross(tangent, velocity).abs().max() < 0.02
    assert (data.velocity[-128:].norm(dim=1) - 1).abs().max() < 0.05
    assert data.pressure.isfinite().all()


def test_the_sample_file_is_this_mesh():
    stored, made = pygno.read(Path(__file__).parents[3] / "datasets/airfoil.vtu"), airfoil_mesh()
    for key in ("pos", "face", "velocity", "pressure"):
        torch.testing.assert_close(stored[key], made[key])


def test_too_few_nodes_are_refused():
    with pytest.raises(ValueError, match="wall_nodes"):
        airfoil_mesh(3)
