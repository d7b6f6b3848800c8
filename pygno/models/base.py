"""The frame of the models that work on hidden channels: lift, operate, decode and project."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.checks import check_choice, check_count
from pygno.models.parts.blocks import Block, mlp
from pygno.models.parts.call import input_of, sources_of
from pygno.nn.base import reset_children
from pygno.nn.field import PositionReader
from pygno.nn.geometry import Geometry, query_points
from pygno.ops import ranks
from pygno.ops.chunking import Lazy, chunks_of, concatenated, pointwise
from pygno.ops.graph.geometry import Period, split


class Chunk(NamedTuple):
    """Some consecutive nodes: their encoded coordinates, their lifted values and their places."""

    features: Tensor
    x: Tensor
    points: Geometry


class Model(PositionReader):
    """The base class of models: it lifts pointwise, applies an operator, and projects pointwise.

    A subclass builds its layers, ends its constructor with :meth:`finish`, and may define
    :meth:`operate`. It then takes a ``Data`` or ``Batch`` as every model does.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: The channels of the output.
        dim: The number of coordinates.
        channels: The hidden width.
        period, encoding: As in :class:`TransformerNO`.
    """

    # Stored runs hold only the arguments, so whatever else a model computes with must not change.
    radius: float | None = None
    # Whether the operator works on a few points of its own. The nodes then pass through the
    # encoder and the decoder a piece at a time, and every rank holds all that lies between.
    _has_own_points = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        channels: int,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(dim, period, encoding)
        self.in_channels = check_count(in_channels, "in_channels", 0)
        self.out_channels = check_count(out_channels, "out_channels")
        self.lift = mlp(self._encoded + self.in_channels, check_count(channels, "channels"))

    def finish(
        self, channels: int, decoder: Callable[[], Block] | None = None, skip: bool | None = None
    ) -> None:
        """Adds the projection, and a decoder if the model is to answer at other points.

        Args:
            channels: The channels of what :meth:`operate` gives.
            decoder: Makes a :class:`Block` whose mixer takes separate queries, such as
                ``lambda: Block(GNOConv(...), channels)``. The model then takes ``query_pos``.
            skip: If True the decoder adds to the nodes' lifted values, and not to the lifted
                coordinates alone, so the model takes no ``query_pos``.
        """
        skip = check_choice(decoder is None if skip is None else skip, (False, True), "skip")
        if isinstance(decoder, nn.Module) or (decoder is None and not skip):
            raise TypeError(
                "decoder must be a function that makes a Block, or None with skip=True."
            )
        self.query_lift = None if skip else mlp(self._encoded, channels)
        self.decoder = None if decoder is None else decoder()
        self.project = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, self.out_channels))

    def _finish_at_nodes(self, channels: int, block: Callable[[], Block], decoder: bool) -> None:
        """For an operator that ends on the sources, and so needs no decoder."""
        decoder = check_choice(decoder, (False, True), "decoder")
        self.finish(channels, block if decoder else None, skip=not decoder)

    def reset_parameters(self) -> None:
        """Draw all parameters again."""
        reset_children(self)

    def forward(
        self, data: Data, query_pos: Tensor | None = None, query_batch: Tensor | None = None
    ) -> Tensor:
        """Apply the operator.

        Args:
            data: A ``Data`` or ``Batch`` with ``x``, ``pos`` and ``quad_weight``.
            query_pos: Where to answer, ``[m, dim]``, if not at ``data.pos``.
            query_batch: The sample of each query, sorted, if ``data`` holds several.

        Returns:
            The output, ``[m, out_channels]``.
        """
        if not hasattr(self, "project"):
            raise TypeError(f"{type(self).__name__}.__init__ must end with self.finish(channels).")
        if query_pos is not None and self.query_lift is None:
            raise ValueError(
                "query_pos needs a decoder. Pass decoder=True, or give one to finish()."
                if self.decoder is None
                else "with skip=True a model reads x at its queries, so it takes no query_pos."
            )
        sources = sources_of(data, self.dim, query_pos, query_batch)
        values = input_of(data, self.in_channels, self._dtype) if self.in_channels else None
        return self._on_points(values, sources, query_pos, query_batch)

    def _on_points(
        self,
        values: Tensor | None,
        sources: Geometry,
        query_pos: Tensor | None = None,
        query_batch: Tensor | None = None,
    ) -> Tensor:
        runs = chunks_of([sources.pos, sources.quad_weight, sources.batch, values])
        nodes: Iterable[Chunk] = Lazy(lambda *run: self._lifted(run[3], Geometry(*run[:3])), runs)
        if len(runs) == 1:
            nodes = [self._lifted(values, sources)]
        elif torch.is_grad_enabled():
            nodes = list(nodes)
        x, points = self._encode(nodes, sources)
        with ranks.alone() if self._has_own_points else nullcontext():
            if not isinstance(result := self.operate(x, points), tuple):
                raise TypeError("operate must return a pair: the values, and their Geometry.")
            x, points = result
            if self.decoder is None:
                if x.shape[-2] != len(sources.quad_weight):
                    raise ValueError("operate ends on other points, so finish() needs a decoder.")
                return pointwise(self.project, x)
            if query_pos is not None:
                # Each run costs a pass over the points, and on a split mesh an exchange.
                least = len(query_pos) if ranks.is_split() else len(x)
                runs = chunks_of([query_pos, query_batch], least=least)
                return concatenated([self._at_queries(x, points, *run) for run in runs])
            if not self._has_own_points:
                points = points if points is sources else points.toward(sources)
                return self._decode(concatenated([self._query_values(p) for p in nodes]), x, points)
            return concatenated([self._at_nodes(piece, x, points) for piece in nodes])

    def _lifted(self, values: Tensor | None, points: Geometry) -> Chunk:
        features = self._features(split(points.pos, "pos")[0], self._dtype)
        x = self.lift(features if values is None else torch.cat([features, values], dim=-1))
        return Chunk(features, x, points)

    def _at_nodes(self, piece: Chunk, latent: Tensor, points: Geometry) -> Tensor:
        return self._decode(self._query_values(piece), latent, back_to(piece.points, points))

    def _query_values(self, piece: Chunk) -> Tensor:
        return piece.x if self.query_lift is None else self.query_lift(piece.features)

    def _at_queries(
        self, latent: Tensor, points: Geometry, pos: Tensor, batch: Tensor | None
    ) -> Tensor:
        assert self.query_lift is not None
        x = self.query_lift(self._features(pos, self._dtype))
        return self._decode(x, latent, points.toward(query_points(pos, batch)))

    def _decode(self, x: Tensor, latent: Tensor, points: Geometry) -> Tensor:
        assert self.decoder is not None
        return pointwise(self.project, self.decoder(x, points, source=latent))

    def _encode(self, nodes: Iterable[Chunk], sources: Geometry) -> tuple[Tensor, Geometry]:
        """The values that the operator starts from, and the points that those lie on."""
        return concatenated([piece.x for piece in nodes]), sources

    def operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        """From the lifted values ``[n, channels]`` to hidden ones, and the points they lie on.

        By default it passes them through ``self.blocks``.
        """
        return sources.through(cast(nn.ModuleList, self.blocks), x), sources

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.project.parameters()).dtype


def back_to(fine: Geometry, coarse: Geometry) -> Geometry:
    """From the one set of coarser points that a model derives from ``fine``, back to those."""
    return fine.shared("pygno from the coarser points", lambda: coarse.toward(fine))
