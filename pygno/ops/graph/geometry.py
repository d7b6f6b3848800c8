"""Balls around query points, and the checks on the arguments that describe them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops.constants import constant
from pygno.ops.dtypes import floating_dtype
from pygno.ops.graph.csr import check_edge_index, is_index

Points = Tensor | tuple[Tensor, Tensor]
"""A tensor for points that are both sources and queries, or a pair ``(source, query)``."""

Period = float | Sequence[float | None] | Tensor | None
"""One period for all axes, or one for each, with None on an open axis."""


class Balls(NamedTuple):
    """Closed balls around the queries. Float64 distances decide what lies inside."""

    source_pos: Tensor
    query_pos: Tensor
    period: Sequence[float] | None  # zero on an open axis
    radius: float | None  # None for the whole domain

    @property
    def length(self) -> float:
        """The unit in which a kernel sees offsets."""
        return 1.0 if self.radius is None else self.radius

    def offsets(self, source: Tensor, query: Tensor) -> Tensor:
        """The nearest image of ``source_pos[source] - query_pos[query]``."""
        offset = self.source_pos[source] - self.query_pos[query]
        if self.period is None:
            return offset
        steps = zip(offset.unbind(-1), self.period, strict=True)
        return torch.stack([d - p * torch.round(d / p) if p else d for d, p in steps], dim=-1)

    def contains(self, offset: Tensor) -> Tensor:
        """Whether each offset is in the ball. NaN is, so that it shows in the result."""
        return ~(
            squared_norm(offset) > (math.inf if self.radius is None else self.length * self.length)
        )

    def for_core(self) -> tuple[Any, ...]:
        period = self.period and constant(self.period, self.source_pos)
        return self.source_pos, self.query_pos, period, self.radius or math.inf


def squared_norm(offset: Tensor) -> Tensor:
    """The sum of squares in the order of the axes, which every back end rounds alike."""
    return functools.reduce(torch.add, (offset * offset).unbind(-1))


def edge_offsets(pos: Points, edge_index: Tensor, *, period: Period = None) -> Tensor:
    r"""The offset :math:`x_i - y_j` from each edge's query to the nearest image of its source.

    Args:
        pos: Coordinates ``[n, d]``, or a pair ``(source, query)``.
        edge_index: Sources in row 0 and queries in row 1, ``[2, E]``.
        period: One period for all axes, or one for each, with None on an open axis.

    Returns:
        The offsets, ``[E, d]``, in the dtype of ``pos``.
    """
    balls = make_balls(pos, None, period)
    edges = check_edge_index(edge_index, len(balls.source_pos), len(balls.query_pos))
    return balls.offsets(edges[0], edges[1]).to(floating_dtype(split(pos, "pos")[0]))


def split(value: Any, name: str) -> tuple[Any, Any]:
    """The source's and the query's part of an argument that may be a pair."""
    if isinstance(value, Tensor):
        return value, value
    if isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], Tensor):
        return value[0], value[1]
    raise TypeError(
        f"{name} must be a tensor or a pair of tensors (source, query), not {type(value).__name__}."
    )


def make_balls(pos: Points, radius: float | None, period: Period) -> Balls:
    source, query = split(pos, "pos")
    for points in (source, query):
        if not isinstance(points, Tensor) or points.is_complex():
            raise TypeError("pos must hold real tensors.")
        if points.dim() != 2 or points.shape[1] == 0:
            raise ValueError(
                f"pos must have the shape [n, d], not {list(points.shape)}. "
                "For points on a line, pass pos[:, None]."
            )
    if source.shape[1] != query.shape[1] or source.device != query.device:
        raise ValueError(
            f"pos has sources in {source.shape[1]}-D on {source.device} but queries in "
            f"{query.shape[1]}-D on {query.device}. They must agree."
        )
    exact = source.double().contiguous()
    exact_query = exact if query is source else query.double().contiguous()
    return Balls(exact, exact_query, check_period(period, source.shape[1], radius), radius)


def check_radius(radius: Any) -> float:
    # torch.compile cannot ask a float for its attributes, once it has seen two values of it.
    if isinstance(radius, str) or not (isinstance(radius, float) or hasattr(radius, "__float__")):
        raise TypeError(f"radius must be a number, not {radius!r}.")
    if isinstance(radius, Tensor) and radius.requires_grad:
        raise TypeError("radius cannot be learned. Give a number, or scale pos by your parameter.")
    if not 0 < radius < math.inf:
        raise ValueError(f"radius must be positive and finite, not {radius}.")
    return float(radius)


def check_period(period: Period, dim: int, radius: float | None) -> list[float] | None:
    """One period for each axis, zero if it is open; or None if all are."""
    given: Any = period.tolist() if hasattr(period, "tolist") else period  # type: ignore[union-attr]
    periods = given if isinstance(given, tuple | list) else [given] * dim
    if len(periods) != dim:
        raise ValueError(
            f"period has {len(periods)} entries for {dim} axes. Give None for an open axis."
        )
    for length in periods:
        if length is not None and (isinstance(length, str) or not 0 < length < math.inf):
            raise ValueError(f"period must be positive, or None on an open axis, not {length!r}.")
        if length is not None and radius is not None and radius >= length / 2:
            raise ValueError(
                f"radius {radius:g} must be less than half the period {length:g}, "
                "or a ball would overlap itself."
            )
    lengths = [0.0 if length is None else float(length) for length in periods]
    return lengths if any(lengths) else None


def split_batch(batch: Points | None, balls: Balls) -> tuple[Tensor, Tensor]:
    """The sample of each source and of each query."""
    sides = balls.source_pos, balls.query_pos
    if batch is None or (isinstance(batch, tuple | list) and all(part is None for part in batch)):
        source, query = (
            torch.zeros(pos.shape[0], dtype=torch.long, device=pos.device) for pos in sides
        )
        return source, query
    source, query = split(batch, "batch")
    for samples, pos in zip((source, query), sides, strict=True):
        if not is_index(samples):
            raise TypeError("batch must hold integer tensors, for both sources and queries.")
        if samples.shape != (len(pos),) or samples.device != pos.device:
            raise ValueError(
                f"batch has the shape {list(samples.shape)} on {samples.device}, for {len(pos)} "
                f"points on {pos.device}. With separate queries, pass batch=(source, query)."
            )
    return source.long().contiguous(), query.long().contiguous()
