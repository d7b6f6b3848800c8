"""Small problems whose solutions are known, and a model small enough to learn them at once."""

import math
from unittest.mock import patch

import torch
from refinement.meshes import box

import pygno
from pygno.training.fit import fitting

TINY = {"channels": 8, "depth": 1}


def averaging(seed, cells=6, kind="triangle"):
    """u is a plus its mean over the unit square, so no pointwise map gives it."""
    data = box(kind, cells, jitter=0.3, seed=seed, dtype=torch.float64)
    slope, level = torch.rand(2, generator=torch.Generator().manual_seed(seed)).double()
    data.a = level + 2 * slope * data.pos[:, 0]
    data.u = data.a + level + slope
    return data


def decaying(seed, times=6):
    """The heat equation's lowest mode, which loses a fifth in each step."""
    data = box("triangle", 5, jitter=0.3, seed=seed, dtype=torch.float64)
    mode = (1 + seed / 8) * torch.sin(math.pi * data.pos).prod(1, keepdim=True)
    data.u = mode * 0.8 ** torch.arange(times)
    return data


def plain_descent(parameters):
    """For comparing two runs. The default optimiser amplifies rounding in a null gradient."""
    return torch.optim.SGD(parameters, lr=3)


def train(samples, out, draw=False, **settings):
    """The pictures take longer than the training, so they are left out unless asked for."""
    defaults = {"inputs": "a", "targets": "u", "options": TINY, "max_steps": 3, "batch_size": 2}
    defaults["device"] = "cpu"  # where a run repeats
    with patch.object(fitting, "_draw", fitting._draw if draw else lambda *_: None):
        return pygno.training.train(samples, out, **defaults | settings)
