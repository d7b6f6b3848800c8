"""A basis that is trained with the rest of the model."""

from collections.abc import Sequence

from torch import Tensor, nn

from pygno.checks import check_count, check_widths
from pygno.nn.bases.basis import Basis
from pygno.nn.field import NeuralField
from pygno.ops.graph.geometry import Period


class LearnedBasis(Basis):
    """An MLP of the position, as the trunk of a DeepONet is. It is not orthonormal.

    Args:
        dim: The number of coordinates.
        modes: The number of functions.
        channels: The channels of each function, to make it a vector.
        hidden: The widths of the hidden layers.
        period: One period for all axes, or one for each, with None on an open axis.
        encoding: A module from ``[n, dim]`` to ``[n, encoding.out_channels]``, read beside the
            coordinates. By default a :class:`SinusoidalEncoding` that suits the unit box.
    """

    def __init__(
        self,
        dim: int,
        modes: int,
        *,
        channels: int | None = None,
        hidden: Sequence[int] = (64, 64),
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(dim, check_count(modes, "modes"), channels)
        self.field = NeuralField(
            dim, [*check_widths(hidden), (self.channels or 1) * self.size], period, encoding
        )

    def forward(self, pos: Tensor) -> Tensor:
        """The values at ``[n, dim]``, as ``[n, modes]`` or ``[n, channels, modes]``."""
        values = self.field(pos)
        return values if self.channels is None else values.unflatten(-1, (self.channels, -1))
