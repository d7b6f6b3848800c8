"""Models take short cuts where samples are grids, or share their points. Nothing else changes."""

from unittest.mock import patch

import pytest
import torch
from refinement.meshes import box, sphere
from torch_geometric.data import Batch

import pygno
from pygno.models import FNO, SFNO, UNO, OFormer
from pygno.ops.grids import find_shape
from pygno.quadrature import sphere_grid, tensor_grid

SMALL = {"channels": 8, "depth": 2, "modes": 3}
MODELS = {
    "fno": lambda: FNO(1, 2, 2, period=1, **SMALL),
    "integral": lambda: FNO(1, 2, 2, local="integral", **SMALL),
    "differential": lambda: FNO(1, 2, 2, local="differential", period=1, **SMALL),
    "uno": lambda: UNO(1, 2, 2, period=(1, None), **SMALL),
    "oformer": lambda: OFormer(1, 2, 2, heads=2, period=1, **SMALL),
}


def with_input(data):
    return data.clone().update({"x": torch.randn_like(data.pos[:, :1])})


def shuffled(model, data):
    order = torch.randperm(len(data.pos))
    other = data.clone().update({key: data[key][order] for key in ("x", "pos", "quad_weight")})
    return model(other)[order.argsort()]


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_of_grids_is_recognised_and_gives_what_its_points_give(monkeypatch, name):
    monkeypatch.setattr("pygno.nn.bases.boxes._FFT_MODES", 1)
    model = MODELS[name]().double()
    for shape in [(8, 12), (8, 12), (12, 8)]:  # The second meets what the first left behind.
        grid = tensor_grid(shape, rule="periodic", dtype=torch.float64)
        samples = [with_input(grid) for _ in range(2)]
        with patch("torch.fft.rfft", wraps=torch.fft.rfft) as fft:
            out = model(Batch.from_data_list(samples))
        assert fft.called
        torch.testing.assert_close(out, torch.cat([shuffled(model, data) for data in samples]))


@pytest.mark.parametrize("name", ["integral", "differential"])
def test_samples_on_one_mesh_give_what_they_give_alone_gradients_too(name):
    model, mesh = MODELS[name]().double(), box("triangle", 5, jitter=0.3, dtype=torch.float64)
    samples = [with_input(mesh) for _ in range(3)]
    outs = model(Batch.from_data_list(samples)), torch.cat([*map(model, samples)])
    torch.testing.assert_close(*outs)
    gradients = (torch.autograd.grad(out.sin().sum(), [*model.parameters()]) for out in outs)
    torch.testing.assert_close(*gradients)


def test_the_spherical_model_takes_a_grid_as_it_takes_its_points():
    model, grid = SFNO(1, 2, **SMALL).double(), sphere_grid((4, 8), dtype=torch.float64)
    samples = [with_input(grid) for _ in range(2)]
    expected = torch.cat([shuffled(model, data) for data in samples])
    torch.testing.assert_close(model(Batch.from_data_list(samples)), expected)
    torch.testing.assert_close(model(samples[0], grid.pos[:3]), expected[:3])


@pytest.mark.parametrize("shape", [(7,), (4, 6), (3, 2, 5)])
def test_only_a_grid_to_rounding_is_taken_for_one(shape):
    pos = tensor_grid(shape, (10, 13)).pos
    sizes = torch.tensor([len(pos)])
    assert find_shape(pos, sizes) == [*shape]
    pos[3, -1] += 1e-4
    assert find_shape(pos, sizes) is None


@pytest.mark.parametrize(
    ("make", "mesh"),
    [
        (lambda: FNO(1, 2, 2, local="integral", **SMALL), lambda: box("triangle", 10, jitter=0.3)),
        (lambda: FNO(1, 2, 2, local="differential", **SMALL), lambda: box("quad", 10, jitter=0.3)),
        (lambda: SFNO(1, 2, **SMALL), lambda: sphere(2)),
    ],
)
def test_the_study_says_converges(make, mesh):
    pygno.testing.assert_converges(make(), mesh(), levels=2, min_order=1.5)
