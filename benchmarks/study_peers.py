"""Peers for the design studies. The networks train in ``pygno.training.train``, as ours does.

So they share its draws, loss, optimiser and output links, and are given the wall features too.
"""

import csv
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from baselines import PeerGINO, UnweightedAttention
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from pygno.models import BoundaryNO
from pygno.models.boundary import domain_mean


class GivenWallFeatures(BoundaryNO):
    """Keeps the geometry of ``BoundaryNO``, and replaces all that it learns with a peer."""

    @functools.wraps(BoundaryNO.__init__)  # The trainer reads the options from the signature.
    def __init__(self, in_channels: int, out_channels: int, dim: int, **options: Any) -> None:
        super().__init__(in_channels, out_channels, dim, **options)
        self.condition = self.lift = self.blocks = self.project = None
        self.head = self.gain = self.slopes = None
        self.peer = self.make_peer(in_channels + 2 + 2 * dim, out_channels)

    def make_peer(self, inputs: int, outputs: int) -> nn.Module:
        raise NotImplementedError

    def case_weights(self) -> list[Tensor]:
        return []

    def answer(
        self, x: Tensor, pos: Tensor, quad_weight: Tensor, offsets: Tensor, _: Tensor
    ) -> Tensor:
        values = torch.cat([x, self._near_wall(pos, offsets).float()], 2)
        # A box around the body fills the middle of the unit box, and a far field its rim.
        focused = (self._body(pos).compressed(pos).tanh().float() + 1) / 2
        clouds = [Data(v, pos=p) for v, p in zip(values, focused, strict=True)]
        out = self.peer(Batch.from_data_list(clouds)).view(*x.shape[:2], -1)
        out[..., self.case_outputs] = domain_mean(out, quad_weight > 0)[:, None, self.case_outputs]
        return out

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float32


class Attention(GivenWallFeatures):
    def make_peer(self, inputs: int, outputs: int) -> nn.Module:
        return UnweightedAttention(inputs, outputs, self.dim, channels=64, depth=4)


class Gino(GivenWallFeatures):
    def make_peer(self, inputs: int, outputs: int) -> nn.Module:
        return PeerGINO(inputs, outputs, self.dim)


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
