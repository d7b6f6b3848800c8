"""Fourier neural operators, on a box and on the sphere."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from pygno.checks import check_choice, check_count
from pygno.models.base import Model
from pygno.models.parts.blocks import Block
from pygno.models.parts.box import Box
from pygno.models.parts.folding import through_folded
from pygno.nn import DiffConv, LocalConv, SphericalConv
from pygno.nn.geometry import Geometry
from pygno.ops.graph.geometry import Period
from pygno.ops.memo import Memo


class FNO(Model):
    """The Fourier neural operator (Li et al., 2021), on grids, meshes and clouds.

    Each block is a :class:`SpectralConv` and a pointwise MLP on the sample's own points. A regular
    grid whose last axis runs fastest is recognised, and is much quicker.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: The channels of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        channels: The hidden width.
        depth: The blocks before the decoder.
        modes: As in :class:`SpectralConv`: by default 16, 8 and 4 in one, two and three dimensions.
        size: The extent of the domain, for all axes or for each. Open axes are padded by a quarter,
            and data that is wider than that is refused.
        local: Adds a layer beside the spectral one (Liu-Schiaffini et al., 2024). ``"integral"``
            gives each block a mollified :class:`LocalConv`. ``"differential"`` gives the last one
            a :class:`DiffConv`, and so exempts the model from the law of splitting a point.
        radius: The radius of ``"integral"``: by default the longest side over its modes.
        decoder: Ends with one more spectral block, which answers at the queries. Without it the
            model answers only at the points of ``data``, but sees their own values to the end.
        period, encoding: As in :class:`TransformerNO`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        channels: int = 32,
        depth: int = 4,
        modes: int | Sequence[int] | None = None,
        size: float | Sequence[float] = 1.0,
        local: str | None = None,
        radius: float | None = None,
        decoder: bool = True,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, dim, channels, period, encoding)
        self._box, self._local = Box(size, self.coordinates.period), Memo()
        self.modes = self._box.modes(modes)
        check_choice(local, (None, "integral", "differential"), "local")
        if radius is not None and local != "integral":
            raise ValueError("only local='integral' takes a radius.")
        detail = self._box.wavelength(self.modes)
        self.radius = (detail if radius is None else radius) if local == "integral" else None
        integral = partial(LocalConv, channels, channels, dim)

        def block(is_last: bool) -> Block:
            mixers: list[nn.Module] = [self._box.conv(channels, channels, self.modes)]
            if self.radius is not None:
                mixers.append(integral(self.radius, degree=2, mollifier="quartic", period=period))
            elif local and is_last:
                mixers.append(DiffConv(channels, channels, dim, length=detail / 6, period=period))
            return Block(nn.ModuleList(mixers), channels)

        self.blocks = nn.ModuleList(
            block(k == depth - 1) for k in range(check_count(depth, "depth"))
        )
        last = partial(self._box.block, channels, self.modes)
        self._finish_at_nodes(channels, last, decoder)

    def operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        self._box.check(sources)
        return through_folded(self.blocks, x, sources, self._local), sources


class SFNO(Model):
    """The spherical Fourier neural operator (Bonev et al., 2023), on any points of the unit sphere.

    Each block is a :class:`SphericalConv` and a pointwise MLP. The lift reads the coordinates, so
    the model can learn what is particular to a place.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: The channels of the output.
        dim: The number of coordinates, which is 3.
        channels, depth, decoder, encoding: As in :class:`FNO`.
        modes: Degrees below this are kept.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int = 3,
        *,
        channels: int = 32,
        depth: int = 4,
        modes: int = 12,
        decoder: bool = True,
        encoding: nn.Module | None = None,
    ) -> None:
        dim = check_choice(dim, (3,), "for points x, y, z on a sphere, dim")
        super().__init__(in_channels, out_channels, dim, channels, None, encoding)

        def block() -> Block:
            return Block(SphericalConv(channels, channels, modes), channels)

        self.blocks = nn.ModuleList(block() for _ in range(check_count(depth, "depth")))
        self._finish_at_nodes(channels, block, decoder)

    def operate(self, x: Tensor, sources: Geometry) -> tuple[Tensor, Geometry]:
        return through_folded(self.blocks, x, sources), sources
