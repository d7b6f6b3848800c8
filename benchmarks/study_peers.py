"""Peers for the design studies. The networks train in ``pygno.training.train``, as ours does.

So they share its draws, loss, optimiser and output links, and are given the wall features too.
"""

import csv
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.calculus import mean


class GivenWallFeatures(nn.Module):
    """A peer that reads the geometry as the default model does."""

    def __init__(self, peer: nn.Module, numbers: int) -> None:
        super().__init__()
        self.peer, self.numbers = peer, numbers

    def forward(self, data: Data) -> Tensor:
        # A box around the body fills the middle of the unit box, and a far field its rim.
        pos = (data.body_pos.tanh() + 1) / 2
        out = self.peer(Data(torch.cat([data.x, data.wall_features], 1), pos=pos, batch=data.batch))
        # The last channels are numbers of the case, in whose mean a far field must not dominate.
        fields, numbers = out.tensor_split([out.shape[1] - self.numbers], 1)
        means = mean(numbers, (data.quad_weight > 0).float(), data.batch)
        return torch.cat([fields, means[data.batch]], 1)


class Factory(NamedTuple):
    kind: Callable[[int, int, int], nn.Module]
    numbers: int
    reads_walls: bool = True

    def __call__(self, inputs: int, outputs: int, dim: int) -> nn.Module:
        return GivenWallFeatures(self.kind(inputs + 2 + 2 * dim, outputs, dim), self.numbers)


def read_table(folder: Path) -> dict[str, np.ndarray]:
    """Each column of numbers, in the order of the cases' names."""
    with (folder / "cases.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header[1:], np.array([row[1:] for row in sorted(rows)], float).T, strict=True))


def gaussian_process(
    study: Path, inputs: Sequence[str], target: str, smoothness: float
) -> tuple[Any, Any]:
    """The test cases' predicted and true column. A positive one is fitted in logarithms."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    known, new = read_table(study / "train"), read_table(study / "test")
    kernel = 1.0 * kernels.Matern([1.0] * len(inputs), nu=smoothness) + kernels.WhiteKernel(
        1e-3, (1e-9, 1)
    )
    process = GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=5, random_state=0
    )
    model, is_positive = make_pipeline(StandardScaler(), process), known[target].min() > 0
    x, new_x = (np.stack([table[name] for name in inputs], 1) for table in (known, new))
    with warnings.catch_warnings(action="ignore"):  # of lengths at their bounds
        model.fit(x, np.log(known[target]) if is_positive else known[target])
    found = model.predict(new_x)
    return np.exp(found) if is_positive else found, new[target]
