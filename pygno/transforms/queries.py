"""Further sets of points that travel with a sample: its queries and a latent grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.checks import Bounds, check_box, check_count
from pygno.mesh.attributes import pos_of
from pygno.transforms.attributes import bounding_box
from pygno.transforms.transform import Transform


class AddQueries(Transform):
    """Give a sample query points that PyG's ``DataLoader`` batches along with its nodes.

    A batch then has ``query_pos`` and ``query_batch``, which layers take as
    ``pos=(batch.pos, batch.query_pos)`` and ``batch=(batch.batch, batch.query_batch)``.

    A sample that has ``query_pos`` keeps it. In any other, the present nodes become the queries:
    ``pos``, ``quad_weight`` and ``y`` are copied to ``query_pos``, ``query_quad_weight`` and
    ``query_y``. Transforms that change the nodes leave every ``query_*`` attribute alone.
    """

    _is_pointwise = True

    def forward(self, data: Data) -> Data:
        pos = pos_of(data)
        if "query_pos" not in data:
            data.update({f"query_{k}": data[k] for k in ("pos", "quad_weight", "y") if k in data})
        query = data.query_pos
        if not isinstance(query, Tensor) or query.shape[1:] != pos.shape[1:] or not len(query):
            raise ValueError(f"query_pos must be a tensor [q, {pos.size(1)}] with at least a row.")
        data.query_batch = _one_sample(query)
        return data


class LatentGrid(Transform):
    """Add a regular grid that covers the sample, with the weights of the midpoint rule.

    It is stored as ``latent_pos``, ``latent_quad_weight`` and ``latent_batch``. The last axis runs
    fastest, so values on the grids of a batch can be viewed as ``[samples, *resolution, c]``.

    Args:
        resolution: The number of points, along every axis or along each.
        bounds: The corners ``(low, high)`` of the box, each a number or one for each axis. Give
            them to have one grid for a whole data set; a sample that sticks out is refused.
            Otherwise the box is the smallest around the sample's points that have weight.
        padding: How far to extend the box on every side.
    """

    def __init__(
        self, resolution: int | Sequence[int], bounds: Bounds | None = None, *, padding: float = 0.0
    ) -> None:
        for count in torch.as_tensor(resolution).view(-1).tolist():
            check_count(count, "resolution")
        if not 0 <= padding < math.inf:
            raise ValueError(f"padding must be finite and not negative, not {padding}.")
        self.resolution, self.bounds, self.padding = resolution, bounds, padding

    def forward(self, data: Data) -> Data:
        pos = pos_of(data)
        counts = torch.as_tensor(self.resolution).view(-1)
        if len(counts) not in (1, pos.size(1)):
            raise ValueError(f"resolution has {len(counts)} entries for {pos.size(1)} axes.")
        counts = counts.expand(pos.size(1))
        low, high = self._box(data)
        step = (high - low) / counts
        cells = torch.cartesian_prod(*map(torch.arange, counts.tolist())).view(-1, len(counts))
        data.latent_pos = (low + (cells.double() + 0.5) * step).to(pos)
        data.latent_quad_weight = pos.new_full([len(cells)], float(step.prod()))
        data.latent_batch = _one_sample(data.latent_pos)
        return data

    def _box(self, data: Data) -> tuple[Tensor, Tensor]:
        least, most = (corner.detach().cpu() for corner in bounding_box(data))
        low, high = least, most
        if self.bounds is not None:
            low, high = check_box(self.bounds, len(least), "bounds")
        low, high = low - self.padding, high + self.padding
        rounding = 4 * torch.finfo(data.pos.dtype).eps * torch.maximum(low.abs(), high.abs()).max()
        if (least < low - rounding).any() or (most > high + rounding).any():
            raise ValueError(
                f"the sample reaches from {least.tolist()} to {most.tolist()}, which is outside "
                f"bounds={self.bounds!r}. Widen them, or apply NormalizeCoordinates first."
            )
        if not (low < high).all():
            raise ValueError("the sample is flat along an axis. Give bounds or padding.")
        return low, high


def _one_sample(points: Tensor) -> Tensor:
    """PyG raises an attribute with ``batch`` in its name by one from each sample to the next."""
    return points.new_zeros(len(points), dtype=torch.long)
