"""The points that layers work on, and what those layers derive from them and share."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.ops import ranks
from pygno.ops.backends.tracing import is_eager
from pygno.ops.graph.geometry import Points, split
from pygno.ops.grids import find_shape
from pygno.ops.memo import Memo

Result = TypeVar("Result")


class Geometry:
    """The arguments of a layer call after ``x``, and a store for what follows from them alone.

    Layers of one radius share one search through it, and global layers one sorting of the batch.

    Args:
        pos, quad_weight, batch: As a layer takes them.
        shape: Of the grid that each sample is. Without it the points are examined.
        mesh: The ``Data`` of the sources, for its cells.
        memo: Keeps stencils or matrices from one call of a model to the next.
    """

    def __init__(
        self,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        *,
        shape: Sequence[int] | None = None,
        mesh: Data | None = None,
        memo: Memo | None = None,
    ) -> None:
        self.pos, self.quad_weight, self.batch = pos, quad_weight, batch
        self.mesh, self.memo = mesh, memo
        self._stored: dict[Hashable, Any] = {"shape": shape} if shape else {}

    def apply(self, layer: nn.Module, x: Points) -> Tensor:
        """Calls a layer on these points, with the keywords that its ``prepare`` gives."""
        prepare: Any = getattr(layer, "prepare", None)
        keywords = prepare(self) if prepare else {}
        edge_index = keywords.pop("edge_index", None)
        return layer(x, self.pos, self.quad_weight, self.batch, edge_index, **keywords)

    def through(self, blocks: Iterable[nn.Module], x: Tensor) -> Tensor:
        """Passes ``x`` through each :class:`pygno.models.Block` in turn."""
        for block in blocks:
            x = block(x, self)
        return x

    def shared(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """``compute()``, once for each key. It must depend on nothing but these points and that."""
        if key in self._stored:
            return self._stored[key]
        result = compute()
        if is_eager(self.quad_weight):  # What a trace made must not outlive it.
            self._stored[key] = result
        return result

    def toward(self, queries: "Geometry") -> "Geometry":
        """From these points to other ones. Without a batch, both hold the one sample 0."""
        batch, samples = queries.batch, None
        if isinstance(batch, Tensor):
            own = batch.new_zeros(len(self.pos)) if self.batch is None else self.batch
            samples = split(own, "batch")[0], batch
        ends = split(self.pos, "pos")[0], split(queries.pos, "pos")[1]
        return Geometry(ends, self.quad_weight, samples, mesh=self.mesh)

    def to(self, device: torch.device) -> "Geometry":
        """A copy on another device, with all that is stored. A loader can so work ahead."""
        return _moved(self, torch.device(device), {})

    def grid_shape(self) -> Sequence[int] | None:
        """That of the regular grid that each sample is, if there is one."""

        def examined() -> Sequence[int] | None:
            sizes = sample_sizes(self)
            return None if sizes is None else find_shape(split(self.pos, "pos")[0], sizes)

        return self.shared("shape", examined)


def geometry_of(
    pos: Points, quad_weight: Tensor, batch: Points | None, given: Geometry | None
) -> Geometry:
    """The given one, unless a hook or a subclass has replaced any of its tensors."""
    if given and given.pos is pos and given.quad_weight is quad_weight and given.batch is batch:
        return given
    return Geometry(pos, quad_weight, batch)


def query_points(pos: Tensor, batch: Tensor | None) -> Geometry:
    """Points at which to answer, which have no weight."""
    return Geometry(pos, pos.new_zeros(()).expand(len(pos)), batch)


def grid_for(points: Geometry, axes: Sequence[Tensor], cell: float) -> Geometry:
    """The product of some axes, once for each sample that has points."""
    pos, batch = ranks.own_share(torch.cartesian_prod(*axes).view(-1, len(axes))), points.batch
    if isinstance(batch, Tensor):
        samples = batch.unique_consecutive()
        pos, batch = pos.repeat(len(samples), 1), samples.repeat_interleave(len(pos))
    return Geometry(pos, pos.new_full([len(pos)], cell), batch, shape=[*map(len, axes)])


def sample_sizes(points: Geometry) -> Tensor | None:
    """Those of the samples that have points, if the sources are the queries."""
    if not isinstance(points.pos, Tensor) or not len(points.pos) or not is_eager(points.pos):
        return None
    if isinstance(points.batch, Tensor):
        return points.batch.unique_consecutive(return_counts=True)[1]
    return torch.tensor([len(points.pos)], device=points.pos.device)


def _moved(value: Any, device: torch.device, done: dict[int, Any]) -> Any:
    """What was one object stays one, as layers tell sources from queries by that."""
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, Tensor | Data):
        moved = copy.copy(value) if isinstance(value, Data) else value
        moved = moved.to(device, non_blocking=device.type != "cpu")
    elif isinstance(value, tuple | list):
        items = [_moved(item, device, done) for item in value]
        moved = getattr(value, "_make", type(value))(items)
    elif isinstance(value, dict):
        moved = {key: _moved(item, device, done) for key, item in value.items()}
    elif hasattr(value, "__dict__"):
        moved = copy.copy(value)
        vars(moved).update(_moved(vars(value), device, done))
    else:
        moved = value
    return done.setdefault(id(value), moved)
