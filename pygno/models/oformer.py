"""The operator transformer."""

from collections.abc import Sequence

from torch import Tensor, nn

from pygno.checks import check_count, check_divisor
from pygno.models.base import Model
from pygno.models.parts.blocks import Block
from pygno.models.parts.box import Box
from pygno.models.parts.folding import through_folded
from pygno.nn import LinearAttention, RotaryEncoding
from pygno.nn.geometry import Geometry
from pygno.ops.graph.geometry import Period


class OFormer(Model):
    """The operator transformer (Li et al., 2023), with quadrature weights.

    Each block is a Galerkin :class:`LinearAttention`, whose queries and keys are turned by a
    :class:`RotaryEncoding`, and a pointwise MLP. In the decoder the queries attend to the result.

    Args:
        in_channels, out_channels, dim, channels, depth: As in :class:`FNO`.
        heads: A divisor of ``channels``, which leaves each head at least ``2 * dim``.
        modes: Puts a :class:`SpectralConv` of these modes beside each attention before the decoder,
            as appendix C of arXiv 2506.10973 does.
        size, decoder, period, encoding: As in :class:`FNO`.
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
        modes: int | Sequence[int] | None = None,
        size: float | Sequence[float] = 1.0,
        decoder: bool = True,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, dim, channels, period, encoding)
        box = self._box = Box(size, self.coordinates.period)
        frequencies = min(4, channels // check_divisor(heads, channels, "heads") // (2 * dim))
        if not frequencies:
            raise ValueError(f"each head needs {2 * dim} channels. Raise channels, or lower heads.")

        def block(modes: int | Sequence[int] | None = None) -> Block:
            rotary = RotaryEncoding(dim, frequencies, wavelength=box.lengths)
            mixers: list[nn.Module] = [LinearAttention(channels, heads, rotary=rotary)]
            mixers += [] if modes is None else [box.conv(channels, channels, modes)]
            return Block(nn.ModuleList(mixers), channels)

        self.blocks = nn.ModuleList(block(modes) for _ in range(check_count(depth, "depth")))
        self._finish_at_nodes(channels, block, decoder)

    def operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        self._box.check(sources)
        return through_folded(self.blocks, x, sources), sources
