"""A network between principal components."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

from torch import Tensor
from torch_geometric.data import Data

from pygno.checks import check_count
from pygno.models.one_layer import OneLayer
from pygno.nn import (
    EncoderDecoder,
    LeastSquaresEncoder,
    LinearDecoder,
    PCABasis,
)
from pygno.nn.bases.pca import each_sample


class PCANet(OneLayer):
    """An MLP between the principal components of inputs and outputs (Bhattacharya et al., 2021).

    The input is projected by least squares, so any mesh of the domain serves. Call :meth:`fit`
    before training, or load a state dict. The model suits data sets of one fixed domain.

    Args:
        in_channels: The width of ``data.x``.
        out_channels: That of ``data.y``.
        dim: The number of coordinates.
        modes: The components of the inputs and of the outputs, or a pair of these.
        hidden: The widths of the MLP's hidden layers.
    """

    layer: "_Standardized"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        modes: int | tuple[int, int] = 32,
        hidden: Sequence[int] = (128, 128),
    ) -> None:
        pair = tuple(modes) if isinstance(modes, tuple | list) else (modes, modes)
        if len(pair) != 2:
            raise ValueError(
                f"modes must be one count, or those of inputs and outputs, not {modes}."
            )
        inputs = PCABasis(dim, pair[0], channels=check_count(in_channels, "in_channels"))
        outputs = PCABasis(dim, pair[1], channels=check_count(out_channels, "out_channels"))
        super().__init__(_Standardized(inputs, outputs, hidden), dim)

    def fit(self, samples: Iterable[Data], *, mesh: Data | None = None) -> Self:
        """Find the components of ``x`` and of ``y``, as :meth:`PCABasis.fit` does."""
        singles = each_sample(samples)
        for key, basis in zip("xy", self.layer.bases, strict=True):
            basis.fit(singles, key, mesh=mesh)
        return self


class _Standardized(EncoderDecoder):
    """The MLP sees centred coefficients with one scale, so that weak components stay weak."""

    def __init__(self, inputs: PCABasis, outputs: PCABasis, hidden: Sequence[int]) -> None:
        encoder = LeastSquaresEncoder(inputs.channels or 1, inputs)
        super().__init__(encoder, LinearDecoder(outputs.channels or 1, outputs), hidden)
        self.bases = inputs, outputs

    def _map(self, v: Tensor) -> Tensor:
        (mean, scale), (out_mean, out_scale) = map(_statistics, self.bases)
        return out_mean + out_scale * self.latent(((v - mean) / scale).to(v.dtype))


def _statistics(basis: PCABasis) -> tuple[Tensor, Tensor]:
    """A data set without any spread has no scale of its own, and gets that of its mean."""
    least = 1e-6 * basis.mean.norm() + math.ulp(1.0) ** 2
    return basis.mean.unsqueeze(1), basis.variance.mean().sqrt().maximum(least)
