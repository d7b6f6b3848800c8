"""The usual graph aggregations, as layers, for the demo to hold beside ``GNOConv``."""

import torch
from scipy.spatial import KDTree
from torch import Tensor

from pygno import ops
from pygno.nn.base import Layer

Pair = tuple[Tensor, Tensor]


class BallSum(Layer):
    """Σ f over the nodes within a radius."""

    takes_pairs = True

    def __init__(self, channels: int, radius: float) -> None:
        super().__init__(channels, channels)
        self.radius = radius

    def forward(self, x: Pair, pos: Pair, quad_weight: Tensor) -> Tensor:
        ptr, index = ops.to_csr(ops.radius_graph(pos, self.radius), len(pos[0]), len(pos[1]))
        total = torch.stack([ops.aggregate(function, ptr, index) for function in x[0]])
        return self.scale(total, ptr.diff().unsqueeze(1))

    def scale(self, total: Tensor, count: Tensor) -> Tensor:
        return total


class BallMean(BallSum):
    """The mean of f over the nodes within a radius."""

    def scale(self, total: Tensor, count: Tensor) -> Tensor:
        return total / count


class NearestMean(Layer):
    """The mean of f over the k nearest nodes."""

    takes_pairs = True

    def __init__(self, channels: int, k: int) -> None:
        super().__init__(channels, channels)
        self.k = k

    def forward(self, x: Pair, pos: Pair, quad_weight: Tensor) -> Tensor:
        _, index = KDTree(pos[0].numpy(), balanced_tree=False).query(pos[1].numpy(), self.k)
        return x[0][..., torch.from_numpy(index), :].mean(-2)
