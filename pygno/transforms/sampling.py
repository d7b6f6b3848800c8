"""Fewer points with the same integrals."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.checks import check_count
from pygno.mesh.attributes import normals, pos_of, replace_nodes, unit
from pygno.quadrature.coarsening import coarsen
from pygno.transforms.attributes import weight_of
from pygno.transforms.merging import merge
from pygno.transforms.transform import Transform


class Subsample(Transform):
    r"""Keep random points, reweighted so that every integral is right on average.

    Point i is kept with probability :math:`\pi_i` and gets the weight :math:`\Delta_i / \pi_i`
    (Horvitz and Thompson). None is kept twice, and none that has no weight. The result is a cloud.

    Args:
        num_points: How many to keep. A sample with fewer keeps them all.
        by: With ``"weight"``, :math:`\pi_i \propto \Delta_i`: the points spread evenly, and the
            total weight is kept exactly. With ``"count"`` all are equally likely, so the points
            stay dense where the mesh is, and the total is right only on average.
    """

    def __init__(self, num_points: int, *, by: str = "weight") -> None:
        if by not in ("weight", "count"):
            raise ValueError(f'by must be "weight" or "count", not {by!r}.')
        self.num_points, self.by = check_count(num_points, "num_points"), by

    def forward(self, data: Data) -> Data:
        weight = weight_of(data).double()
        kept = weight.nonzero().squeeze(1)
        weight = weight[kept]
        if len(kept) > self.num_points:
            size = weight.detach() if self.by == "weight" else torch.ones_like(weight)
            chance = chances(size, self.num_points)
            order = torch.randperm(len(chance), device=chance.device)
            drawn = order[draw(chance[order], self.num_points)].sort().values
            kept, weight = kept[drawn], weight[drawn] / chance[drawn]
        return replace_nodes(data, data.pos[kept], weight, lambda value: value[kept])


class Coarsen(Transform):
    """Merge the points in each cell of a lattice into one, at their centre of mass.

    The total weight and the integral of each field are kept. The lattice has a corner at
    ``pos = 0``, whatever the sample, so all meshes of one domain give nearly the same cloud.
    An integer field takes the value with the most weight, and a mask is set if it is at any of the
    points. Points without weight are left out.

    Args:
        size: The side of a cell, for all axes or for each.
    """

    def __init__(self, size: float | Sequence[float]) -> None:
        if not all(
            0 < side < math.inf for side in torch.as_tensor(size, dtype=torch.float64).view(-1)
        ):
            raise ValueError(f"size must be positive and finite, not {size!r}.")
        self.size = size

    def forward(self, data: Data) -> Data:
        weight = weight_of(data)
        used = weight > 0
        coarse = coarsen(pos_of(data)[used], weight[used], self.size)
        replace_nodes(
            data, coarse.pos, coarse.quad_weight, lambda value: merge(value[used], coarse)
        )
        if "normal" in normals(data):
            data.normal = unit(data.normal)
        return data


def chances(size: Tensor, count: int) -> Tensor:
    """``min(1, c * size)``, with the ``c`` for which they sum to ``count``."""
    ordered = size.sort().values
    rest = ordered.cumsum(0).flip(0)[:count]
    # With the j largest certain, c = (count - j) / rest[j]. Too few or too many make it smaller.
    return (size * ((count - torch.arange(count, device=size.device)) / rest).max()).clamp(max=1)


def draw(chance: Tensor, count: int) -> Tensor:
    """Systematic sampling along the points' order, which meets each one's chance exactly."""
    marks = torch.arange(count, device=chance.device) + torch.rand_like(chance[0])
    return torch.searchsorted(chance.cumsum(0), marks, right=True).clamp(max=len(chance) - 1)
