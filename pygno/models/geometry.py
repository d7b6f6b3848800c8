"""The points that a model's layers work on, and what those layers can share."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.nn import DiffConv, LocalConv
from pygno.nn.ball import BallLayer
from pygno.nn.latent import LatentLayer
from pygno.nn.neighborhoods import Neighborhoods
from pygno.nn.stencil_layers import cells_of
from pygno.ops import ranks
from pygno.ops.geometry import Points, make_balls, split
from pygno.ops.grids import find_shape
from pygno.ops.memo import Memo
from pygno.ops.samples import can_read
from pygno.ops.search import radius_graph

# To predict on more points, a LocalConv takes its edges in blocks and keeps no matrices.
_MOST_STORED = 2**16


class Geometry:
    """The arguments of a layer call after ``x``. Local layers of one radius share one search.

    Args:
        pos, quad_weight, batch: As a layer takes them.
        shape: Of the grid that each sample is. Without it the points are examined.
        mesh: The ``Data`` of the sources, for its cells.
        memo: Keeps the stencils or matrices of local layers, which must be all alike.
    """

    def __init__(
        self,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None,
        *,
        shape: Sequence[int] | None = None,
        mesh: Data | None = None,
        memo: Memo | None = None,
    ) -> None:
        self.pos, self.quad_weight, self.batch, self.mesh = pos, quad_weight, batch, mesh
        self._shape, self._is_examined = shape, shape is not None
        self._shared: dict[Any, Any] = {}
        self._memo = memo

    def toward(self, pos: Points, batch: Points | None) -> "Geometry":
        """From these points to other ones. Without ``batch``, both hold the one sample 0."""
        samples: Any = None
        if isinstance(batch, Tensor):
            samples = batch.new_zeros(len(self.pos)) if self.batch is None else self.batch, batch
        ends = split(self.pos, "pos")[0], split(pos, "pos")[1]
        return Geometry(ends, self.quad_weight, samples, mesh=self.mesh)

    def grid(self, axes: Sequence[Tensor], cell: float) -> "Geometry":
        """The product of some axes, once for each of these samples that has points."""
        pos, batch = ranks.own_share(torch.cartesian_prod(*axes).view(-1, len(axes))), self.batch
        if isinstance(batch, Tensor):
            samples = batch.unique_consecutive()
            pos, batch = pos.repeat(len(samples), 1), samples.repeat_interleave(len(pos))
        return Geometry(pos, pos.new_full([len(pos)], cell), batch, shape=[*map(len, axes)])

    def apply(self, layer: nn.Module, x: Points) -> Tensor:
        options = self._options(layer)
        near = None if "matrices" in options else self._neighborhoods(layer)
        return layer(x, self.pos, self.quad_weight, self.batch, near, **options)

    def through(self, blocks: Iterable[nn.Module], x: Tensor) -> Tensor:
        for block in blocks:
            x = block(x, self)
        return x

    def _neighborhoods(self, layer: nn.Module) -> Neighborhoods | Tensor | None:
        if not isinstance(layer, BallLayer) or not can_read(self.quad_weight):
            return None
        has_hooks = layer._forward_pre_hooks or layer._forward_hooks
        if has_hooks or not getattr(layer.forward, "__module__", "").startswith("pygno."):
            return self._edge_index(layer)
        key = layer.dim, layer.radius, layer.period, layer._thinning
        if key not in self._shared:
            arguments = self.pos, self.quad_weight, self.batch
            self._shared[key] = layer._neighborhoods(*arguments)
            self._shared[key].arguments = arguments
        return self._shared[key]

    def _edge_index(self, layer: BallLayer) -> Tensor | None:
        """For code of the user's own, which may read it."""
        radius, period = layer.radius, layer.period
        if radius is None or not layer._takes_edges():
            return None
        if (radius, period) not in self._shared:
            self._shared[radius, period] = radius_graph(
                self.pos, radius, self.batch, period=period, max_edges=layer.max_edges
            )
        return self._shared[radius, period]

    def _options(self, layer: nn.Module) -> dict[str, Any]:
        """The keywords that the layer can use."""
        pos, weight, batch, mesh = self.pos, self.quad_weight, self.batch, self.mesh
        if isinstance(layer, LatentLayer):
            if not self._is_examined and (sizes := self.sizes()) is not None:
                self._shape, self._is_examined = find_shape(split(pos, "pos")[0], sizes), True
            return {"shape": self._shape, "mesh": mesh}
        if self._memo is None or not can_read(weight):
            return {}
        origin: list[Any] = [pos, weight, batch]
        if isinstance(layer, LocalConv) and layer._takes_edges():
            is_large = len(weight) > _MOST_STORED and not torch.is_grad_enabled()
            if is_large or weight.requires_grad or _is_followed(pos):
                return {}
            origin.append(layer.weight.dtype)
            return {"matrices": self._memo(origin, lambda: layer.matrices(pos, weight, batch))}
        if isinstance(layer, DiffConv):
            if _is_followed(pos):
                return {"mesh": mesh}
            origin += cells_of(mesh, len(weight)).values()
            balls = make_balls(pos, None, None)
            return {"mesh": self._memo(origin, lambda: layer._stencils(balls, weight, batch, mesh))}
        return {}

    def sizes(self) -> Tensor | None:
        """Those of the samples that have points, if the sources are the queries."""
        if not isinstance(self.pos, Tensor) or not len(self.pos) or not can_read(self.pos):
            return None
        if isinstance(self.batch, Tensor):
            return self.batch.unique_consecutive(return_counts=True)[1]
        return torch.tensor([len(self.pos)])


def _is_followed(pos: Points) -> bool:
    return any(part.requires_grad for part in split(pos, "pos"))
