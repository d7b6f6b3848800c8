"""The frame of the models that work on hidden channels: lift, operate, decode and project."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.models.blocks import Block, mlp
from pygno.models.call import input_of, sources_of
from pygno.models.geometry import Geometry
from pygno.nn.field import PositionReader
from pygno.nn.layer import check_choice, check_count, reset_children
from pygno.ops.geometry import Period


class Model(PositionReader):
    """Lifts values and encoded coordinates pointwise, applies an operator, and projects pointwise.

    A subclass supplies the operator, and ends its constructor with :meth:`_finish`. Stored
    runs hold only the arguments, so whatever else a subclass computes with must stay as it is.
    """

    radius: float | None = None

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
        features = self._features(data.pos, self._dtype)
        inputs = [input_of(data, self.in_channels, self._dtype)] if self.in_channels else []
        x = self.lift(torch.cat([features, *inputs], dim=-1))
        latent, points = self._operate(x, sources)
        if self.decoder is None:
            return self.project(latent)
        if self.query_lift is not None:
            at_queries = features if query_pos is None else self._features(query_pos, self._dtype)
            x = self.query_lift(at_queries)
        if query_pos is not None:
            points = points.toward(query_pos, query_batch)
        elif points is not sources:
            points = points.toward(data.pos, data.batch)
        return self.project(self.decoder(x, points, source=latent))

    def _operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        """From the lifted values to hidden ones, and the points that those lie on."""
        raise NotImplementedError

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.project.parameters()).dtype
