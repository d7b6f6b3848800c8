"""What all models share: their call, its checks, and how they read coordinates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from pygno.models.blocks import Block, Geometry, mlp, reset_children
from pygno.nn import SinusoidalEncoding
from pygno.nn.kernels import Coordinates
from pygno.nn.layer import check_choice, check_count, check_dim, check_weights, without_voids
from pygno.ops.geometry import Period, check_period
from pygno.ops.graph import is_index


class Model(nn.Module):
    """Lifts values and encoded coordinates pointwise, applies an operator, and projects pointwise.

    A subclass supplies the operator, and ends its constructor with :meth:`_finish`. Stored
    runs hold only the arguments, so whatever else a subclass computes with must stay as it is.
    """

    radius: float | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        channels: int,
        period: Period,
        encoding: nn.Module | None,
    ) -> None:
        super().__init__()
        self.in_channels = 0 if in_channels == 0 else check_count(in_channels, "in_channels")
        self.out_channels = check_count(out_channels, "out_channels")
        self.dim, channels = check_count(dim, "dim"), check_count(channels, "channels")
        periods = check_period(period, dim, None) or [0.0] * dim
        self.coordinates = Coordinates(periods)
        if encoding is None:
            encoding = SinusoidalEncoding(dim, wavelength=[p or 2.0 for p in periods])
        self.encoding = encoding
        encoded = check_count(getattr(encoding, "out_channels", None), "encoding.out_channels")
        self._encoded = self.coordinates.width + encoded
        self.lift = mlp(self._encoded + self.in_channels, channels)

    def _finish(self, channels: int, decoder: Callable[[], Block] | None, skip: bool) -> None:
        """The decoder adds to the queries' lifted coordinates, or with ``skip`` to their values."""
        skip = check_choice(skip, (False, True), "skip")
        self.query_lift = None if skip else mlp(self._encoded, channels)
        self.decoder = None if decoder is None else decoder()
        self.project = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, self.out_channels))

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
        check_data(data, self.dim)
        weight = check_weights(getattr(data, "quad_weight", None), data.pos)
        if query_pos is not None and self.query_lift is None:
            raise ValueError(
                "query_pos needs a decoder. Build the model with decoder=True."
                if self.decoder is None
                else "with skip=True a model reads x at its queries, so it takes no query_pos."
            )
        check_queries(data, query_pos, query_batch)
        sources = Geometry(data.pos, weight, data.batch)
        features = self._features(data.pos)
        x = self.lift(torch.cat([features, *self._inputs(data, weight)], dim=-1))
        latent, points = self._operate(x, sources)
        if self.decoder is None:
            return self.project(latent)
        if self.query_lift is not None:
            x = self.query_lift(features if query_pos is None else self._features(query_pos))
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

    def _features(self, pos: Tensor) -> Tensor:
        # An encoding with parameters needs the model's dtype. The others keep more digits.
        is_learned = next(self.encoding.parameters(), None) is not None
        encoded = self.encoding(pos.to(self._dtype if is_learned else torch.float64))
        return torch.cat([self.coordinates(pos.double()), encoded], dim=-1).to(self._dtype)

    def _inputs(self, data: Data, weight: Tensor) -> list[Tensor]:
        if self.in_channels == 0:
            return []
        x, shape = data.x, (len(data.pos), self.in_channels)
        if not isinstance(x, Tensor) or x.shape != shape:
            given = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(
                f"data.x must be {list(shape)}, not {given}. "
                "Choose it with pygno.transforms.SelectFields, or change in_channels."
            )
        is_cast = torch.is_autocast_enabled(x.device.type) and x.is_floating_point()
        if x.dtype != self._dtype and not is_cast:
            raise TypeError(
                f"data.x is {x.dtype}, but the model is {self._dtype}. Convert one with .to()."
            )
        return [without_voids(x, weight).to(self._dtype)]


def check_data(data: Any, dim: int) -> None:
    if not isinstance(data, Data):
        raise TypeError(f"data must be a Data or a Batch, not {type(data).__name__}.")
    check_dim(data.pos, dim)


def check_queries(data: Data, pos: Any, batch: Any) -> None:
    if pos is None:
        if batch is not None:
            raise ValueError("query_batch needs query_pos.")
        return
    if not isinstance(pos, Tensor) or pos.shape[1:] != data.pos.shape[1:]:
        given = list(pos.shape) if isinstance(pos, Tensor) else type(pos).__name__
        raise ValueError(f"query_pos must be a tensor [m, {data.pos.shape[1]}], not {given}.")
    samples = _count_samples(data)
    if batch is None:
        if samples > 1:
            raise ValueError(f"data holds {samples} samples. Pass query_batch to choose.")
        return
    if not is_index(batch) or batch.shape != (len(pos),):
        raise ValueError(f"query_batch must hold {len(pos)} integers, one for each query.")
    if len(batch) > 0 and int(batch[-1]) >= samples:
        raise ValueError(f"query_batch names sample {int(batch[-1])}, but data has {samples}.")


def _count_samples(data: Data) -> int:
    if isinstance(data, Batch):
        return data.num_graphs
    return 1 if data.batch is None or len(data.batch) == 0 else int(data.batch[-1]) + 1
