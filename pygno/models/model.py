"""The frame of the models that work on hidden channels: lift, operate, decode and project."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.models.blocks import Block, mlp
from pygno.models.call import input_of, sources_of
from pygno.models.geometry import Geometry
from pygno.models.pieces import in_pieces, pointwise
from pygno.nn.field import PositionReader
from pygno.nn.layer import check_choice, check_count, reset_children
from pygno.ops import ranks
from pygno.ops.geometry import Period
from pygno.ops.point_blocks import end_to_end


class Piece(NamedTuple):
    """Some consecutive nodes: their encoded coordinates, their lifted values and their places."""

    features: Tensor
    x: Tensor
    points: Geometry


class Model(PositionReader):
    """Lifts values and encoded coordinates pointwise, applies an operator, and projects pointwise.

    A subclass supplies the operator, and ends its constructor with :meth:`_finish`. Stored
    runs hold only the arguments, so whatever else a subclass computes with must stay as it is.
    """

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
        period: Period,
        encoding: nn.Module | None,
    ) -> None:
        super().__init__(dim, period, encoding)
        self.in_channels = 0 if in_channels == 0 else check_count(in_channels, "in_channels")
        self.out_channels = check_count(out_channels, "out_channels")
        self.lift = mlp(self._encoded + self.in_channels, check_count(channels, "channels"))

    def _finish(self, channels: int, decoder: Callable[[], Block] | None, skip: bool) -> None:
        """The decoder adds to the queries' lifted coordinates, or with ``skip`` to their values."""
        skip = check_choice(skip, (False, True), "skip")
        self.query_lift = None if skip else mlp(self._encoded, channels)
        self.decoder = None if decoder is None else decoder()
        self.project = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, self.out_channels))

    def _finish_at_nodes(self, channels: int, block: Callable[[], Block], decoder: bool) -> None:
        """For an operator that ends on the sources, and so needs no decoder."""
        decoder = check_choice(decoder, (False, True), "decoder")
        self._finish(channels, block if decoder else None, skip=not decoder)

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
        if query_pos is not None and self.query_lift is None:
            raise ValueError(
                "query_pos needs a decoder. Build the model with decoder=True."
                if self.decoder is None
                else "with skip=True a model reads x at its queries, so it takes no query_pos."
            )
        sources = sources_of(data, self.dim, query_pos, query_batch)
        values = input_of(data, self.in_channels, self._dtype) if self.in_channels else None
        batch = None if sources.batch is None else data.batch
        nodes = in_pieces(self._lifted, data.pos, values, sources.quad_weight, batch)
        x, points = self._encode(nodes, sources)
        with ranks.alone() if self._has_own_points else nullcontext():
            x, points = self._operate(x, points)
            if self.decoder is None:
                return pointwise(self.project, x)
            if query_pos is None and not self._has_own_points:
                parts = [
                    self._decode(end_to_end([self._query_values(p) for p in nodes]), x, points)
                ]
            elif query_pos is None:
                parts = [self._at_nodes(piece, x, points) for piece in nodes]
            else:
                # Each piece costs a pass over the points, and on a split mesh an exchange.
                least = len(query_pos) if ranks.is_split() else len(x)
                answer = partial(self._at_queries, x, points)
                parts = list(in_pieces(answer, query_pos, query_batch, least=least))
        return end_to_end(parts)

    def _lifted(
        self, pos: Tensor, values: Tensor | None, quad_weight: Tensor, batch: Tensor | None
    ) -> Piece:
        features = self._features(pos, self._dtype)
        x = self.lift(features if values is None else torch.cat([features, values], dim=-1))
        return Piece(features, x, Geometry(pos, quad_weight, batch))

    def _at_nodes(self, piece: Piece, latent: Tensor, points: Geometry) -> Tensor:
        points = points.toward(piece.points.pos, piece.points.batch)
        return self._decode(self._query_values(piece), latent, points)

    def _query_values(self, piece: Piece) -> Tensor:
        return piece.x if self.query_lift is None else self.query_lift(piece.features)

    def _at_queries(
        self, latent: Tensor, points: Geometry, pos: Tensor, batch: Tensor | None
    ) -> Tensor:
        assert self.query_lift is not None
        x = self.query_lift(self._features(pos, self._dtype))
        return self._decode(x, latent, points.toward(pos, batch))

    def _decode(self, x: Tensor, latent: Tensor, points: Geometry) -> Tensor:
        assert self.decoder is not None
        return pointwise(self.project, self.decoder(x, points, source=latent))

    def _encode(self, nodes: Iterable[Piece], sources: Geometry) -> tuple[Tensor, Geometry]:
        """The values that the operator starts from, and the points that those lie on."""
        return end_to_end([piece.x for piece in nodes]), sources

    def _operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        """From the encoded values to hidden ones, and the points that those lie on."""
        raise NotImplementedError

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.project.parameters()).dtype
