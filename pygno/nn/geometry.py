"""The points that layers work on, and what those layers derive from them and share."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from types import MethodType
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


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """The arguments of a layer call after ``x``, and a cache for what follows from them alone.

    Layers of one radius share one search through it, and global layers one sorting of the batch.
    Make a new one after you change any of its tensors in place.

    Attributes:
        pos, quad_weight, batch: As a layer takes them.
        shape: The shape of the grid that each sample is. Without it the points are examined.
        mesh: The ``Data`` of the sources, for its cells.
    """

    pos: Points
    quad_weight: Tensor
    batch: Points | None = None
    _: KW_ONLY
    shape: Sequence[int] | None = None
    mesh: Data | None = None
    _memo: Memo | None = None  # keeps stencils or matrices from one call of a model to the next
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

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
        """Returns ``compute()``, cached under ``key``. It may depend only on the points and key.

        Example:
            >>> center = Geometry(pos, quad_weight).shared("my center", lambda: quad_weight @ pos)
        """
        if key in self._cache:
            return self._cache[key]
        result = compute()
        if caches(self):
            self._cache[key] = result
        return result

    def toward(self, queries: "Geometry") -> "Geometry":
        """A geometry with these points as its sources, and with those as its queries."""
        batch, samples = queries.batch, None
        if isinstance(batch, Tensor):
            own = batch.new_zeros(len(self.pos)) if self.batch is None else self.batch
            samples = split(own, "batch")[0], batch
        ends = split(self.pos, "pos")[0], split(queries.pos, "pos")[1]
        return Geometry(ends, self.quad_weight, samples, mesh=self.mesh)

    def to(self, device: torch.device) -> "Geometry":
        """A copy on another device, with its cache, so that a loader can work ahead."""
        return _moved(self, torch.device(device), {})

    def grid_shape(self) -> Sequence[int] | None:
        """The shape of the regular grid that each sample is, if there is one."""

        def examined() -> Sequence[int] | None:
            sizes = sample_sizes(self)
            return None if sizes is None else find_shape(split(self.pos, "pos")[0], sizes)

        return self.shape or self.shared("pygno shape", examined)


def caches(geometry: Geometry) -> bool:
    """What a trace made must not outlive it, nor may a result with a history of gradients."""
    tensors = *split(geometry.pos, "pos"), geometry.quad_weight
    is_fixed = not any(getattr(x, "requires_grad", True) for x in tensors)
    return is_fixed and is_eager(geometry.quad_weight)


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
    pos = ranks.local_partition(torch.cartesian_prod(*axes).view(-1, len(axes)))
    batch = points.batch
    if isinstance(batch, Tensor):
        samples = batch.unique_consecutive()
        pos, batch = pos.repeat(len(samples), 1), samples.repeat_interleave(len(pos))
    return Geometry(pos, pos.new_full([len(pos)], cell), batch, shape=[*map(len, axes)])


def sample_sizes(points: Geometry) -> Tensor | None:
    """The number of points in each sample that has any, if the sources are the queries."""
    if not isinstance(points.pos, Tensor) or not len(points.pos) or not is_eager(points.pos):
        return None
    if isinstance(points.batch, Tensor):
        return points.batch.unique_consecutive(return_counts=True)[1]
    return torch.tensor([len(points.pos)], device=points.pos.device)


def _moved(value: Any, device: torch.device, done: dict[int, Any]) -> Any:
    """Keeps the identity of objects, since layers test ``query_pos is source_pos``."""
    if id(value) in done:
        return done[id(value)][1]
    if isinstance(value, Tensor | Data):
        moved = copy.copy(value) if isinstance(value, Data) else value
        moved = moved.to(device, non_blocking=device.type != "cpu")
    elif isinstance(value, tuple | list):
        items = [_moved(item, device, done) for item in value]
        moved = getattr(value, "_make", type(value))(items)
    elif isinstance(value, dict):
        moved = {key: _moved(item, device, done) for key, item in value.items()}
    elif isinstance(value, partial):
        func, args, keywords = _moved([value.func, value.args, value.keywords], device, done)
        moved = partial(func, *args, **keywords)
    elif isinstance(value, MethodType):
        moved = MethodType(value.__func__, _moved(value.__self__, device, done))
    elif hasattr(value, "__dict__") and not callable(value):
        moved = copy.copy(value)
        vars(moved).update(_moved(vars(value), device, done))
    else:
        moved = value
    done[id(value)] = value, moved  # While a value lives, no other can take its id.
    return moved
