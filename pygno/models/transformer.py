"""The transformer neural operator."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from pygno import nn as layers
from pygno.checks import check_choice, check_count
from pygno.models.base import Model
from pygno.models.parts.blocks import Block
from pygno.nn.attention.linear import FORMS
from pygno.ops.graph.geometry import Period

Mixer = str | Callable[[int, int], nn.Module]
"""The name of a layer, or a function from ``(channels, heads)`` to a new one."""


class TransformerNO(Model):
    """A transformer whose attention is a quadrature (Berner et al., arXiv 2506.10973, section 3.5).

    Values and encoded coordinates are lifted to ``channels`` and pass through ``depth`` blocks of
    attention and a pointwise MLP. The decoder is one more block, in which the encoded coordinates
    of the queries attend to the result. ``model(data)`` queries the points of ``data`` itself.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: The channels of the output.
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
        radius: The radius of ``"local"`` attention, which gets the quartic mollifier.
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
        super().__init__(in_channels, out_channels, dim, channels, period, encoding)
        if (radius is not None) != ("local" in (mixer, decoder)):
            raise ValueError("'local' attention needs a radius, and no other kind takes one.")
        self.radius = radius

        def block(kind: Any, name: str) -> Block:
            named = _mixers(dim, radius, period)
            make = named[check_choice(kind, list(named), name)] if isinstance(kind, str) else kind
            if isinstance(make, nn.Module) or not callable(make):
                raise TypeError(
                    f"{name} must be a name, or a function from (channels, heads) to a new layer, "
                    f"such as the layer's class, not {type(make).__name__}."
                )
            return Block(make(channels, heads), channels)

        self.blocks = nn.ModuleList(
            block(mixer, "mixer") for _ in range(check_count(depth, "depth"))
        )
        if decoder is True:
            is_codomain = isinstance(self.blocks[0].mixer, layers.CodomainAttention)
            decoder = "galerkin" if is_codomain else mixer
        last = None if decoder is False else partial(block, decoder, "decoder")
        self.finish(channels, last, skip=last is None)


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
