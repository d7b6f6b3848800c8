"""The transformer neural operator."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from pygno import nn as layers
from pygno.models.blocks import Block, Geometry, mlp, reset_children
from pygno.nn.kernels import Coordinates
from pygno.nn.layer import check_choice, check_count, check_dim, check_weights, without_voids
from pygno.nn.linear_attention import FORMS
from pygno.ops.geometry import Period, Points, check_period
from pygno.ops.graph import is_index

Mixer = str | Callable[[int, int], nn.Module]
"""The name of a layer, or a function from ``(channels, heads)`` to a new one."""


class TransformerNO(nn.Module):
    """A transformer whose attention is a quadrature (Berner et al., arXiv 2506.10973, section 3.5).

    Values and encoded coordinates are lifted to ``channels`` and pass through ``depth`` blocks of
    attention and a pointwise MLP. The decoder is one more block, in which the encoded coordinates
    of the queries attend to the result. ``model(data)`` queries the points of ``data`` itself.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: Of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        channels: The hidden width.
        heads: A divisor of ``channels``.
        depth: The blocks before the decoder.
        mixer: ``"slice"``, ``"softmax"``, ``"galerkin"``, ``"fourier"``, ``"normalized"``,
            ``"patch"``, ``"local"`` or ``"codomain"``, which takes ``heads`` for its number of
            variables. Or a function from ``(channels, heads)`` to a layer, such as
            ``functools.partial(SliceAttention, slices=64)``.
        decoder: The decoder's layer, given as ``mixer`` is. True takes the mixer's kind, or
            ``"galerkin"`` for codomain attention, which carries no values from point to point.
            False leaves it out: the model then answers only at the points of ``data``, where it
            sees their own values.
        radius: Of ``"local"`` attention, which gets the quartic mollifier.
        period: One period for all axes, or one for each, with None on an open axis. A layer or
            encoding that you make yourself must be given it too.
        encoding: A module from ``[n, dim]`` to ``[n, encoding.out_channels]``, read beside the
            coordinates. By default a :class:`SinusoidalEncoding` that respects the period.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        channels: int = 64,
        heads: int = 4,
        depth: int = 4,
        mixer: Mixer = "slice",
        decoder: Mixer | bool = True,
        radius: float | None = None,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = 0 if in_channels == 0 else check_count(in_channels, "in_channels")
        self.out_channels = check_count(out_channels, "out_channels")
        self.dim, channels = check_count(dim, "dim"), check_count(channels, "channels")
        if (radius is not None) != ("local" in (mixer, decoder)):
            raise ValueError("'local' attention needs a radius, and no other kind takes one.")
        self.radius = radius
        periods = check_period(period, dim, None) or [0.0] * dim
        self.coordinates = Coordinates(periods)
        if encoding is None:
            encoding = layers.SinusoidalEncoding(dim, wavelength=[p or 2.0 for p in periods])
        self.encoding = encoding
        encoded = check_count(getattr(encoding, "out_channels", None), "encoding.out_channels")
        features = self.coordinates.width + encoded

        def block(kind: Any, name: str) -> Block:
            named = _mixers(dim, radius, period)
            make = named[check_choice(kind, list(named), name)] if isinstance(kind, str) else kind
            if isinstance(make, nn.Module) or not callable(make):
                raise TypeError(
                    f"{name} must be a name, or a function from (channels, heads) to a new layer, "
                    f"such as the layer's class, not {type(make).__name__}."
                )
            return Block(make(channels, heads), channels)

        self.lift = mlp(features + self.in_channels, channels)
        self.blocks = nn.ModuleList(
            block(mixer, "mixer") for _ in range(check_count(depth, "depth"))
        )
        self.query_lift = self.decoder = None
        if decoder is True:
            is_codomain = isinstance(self.blocks[0].mixer, layers.CodomainAttention)
            decoder = "galerkin" if is_codomain else mixer
        if decoder is not False:
            self.query_lift, self.decoder = mlp(features, channels), block(decoder, "decoder")
        self.project = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, out_channels))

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
        if not isinstance(data, Data):
            raise TypeError(f"data must be a Data or a Batch, not {type(data).__name__}.")
        check_dim(data.pos, self.dim)
        weight = check_weights(getattr(data, "quad_weight", None), data.pos)
        batch = self._check_queries(data, query_pos, query_batch)
        geometry = Geometry(data.pos, weight, data.batch)
        features = self._features(data.pos)
        x = self.lift(torch.cat([features, *self._inputs(data, weight)], dim=-1))
        for block in self.blocks:
            x = block(x, geometry)
        if query_pos is not None:
            geometry = Geometry((data.pos, query_pos), weight, batch)
            features = self._features(query_pos)
        if self.query_lift is not None and self.decoder is not None:
            x = self.decoder(self.query_lift(features), geometry, source=x)
        return self.project(x)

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

    def _check_queries(self, data: Data, pos: Any, batch: Any) -> Points | None:
        """The samples of the sources and of separate queries, if there are several."""
        if pos is None:
            if batch is not None:
                raise ValueError("query_batch needs query_pos.")
            return None
        if self.decoder is None:
            raise ValueError("query_pos needs a decoder. Build the model with decoder=True.")
        if not isinstance(pos, Tensor) or pos.shape[1:] != (self.dim,):
            given = list(pos.shape) if isinstance(pos, Tensor) else type(pos).__name__
            raise ValueError(f"query_pos must be a tensor [m, {self.dim}], not {given}.")
        samples = _count_samples(data)
        if batch is None:
            if samples > 1:
                raise ValueError(f"data holds {samples} samples. Pass query_batch to choose.")
            return None
        if not is_index(batch) or batch.shape != (len(pos),):
            raise ValueError(f"query_batch must hold {len(pos)} integers, one for each query.")
        if len(batch) > 0 and int(batch[-1]) >= samples:
            raise ValueError(f"query_batch names sample {int(batch[-1])}, but data has {samples}.")
        source = batch.new_zeros(len(data.pos)) if data.batch is None else data.batch
        return source, batch


def _mixers(dim: int, radius: Any, period: Period) -> dict[str, Callable[[int, int], nn.Module]]:
    return {
        "slice": layers.SliceAttention,
        "softmax": layers.Attention,
        **{form: partial(layers.LinearAttention, form=form) for form in FORMS},
        "patch": partial(layers.PatchAttention, dim=dim, period=period),
        "codomain": lambda channels, heads: layers.CodomainAttention(channels, 1, heads),
        "local": lambda channels, heads: layers.LocalAttention(
            channels, heads, dim, radius, mollifier="quartic", period=period
        ),
    }


def _count_samples(data: Data) -> int:
    if isinstance(data, Batch):
        return data.num_graphs
    return 1 if data.batch is None or len(data.batch) == 0 else int(data.batch[-1]) + 1
