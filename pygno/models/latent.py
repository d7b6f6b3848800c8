"""Models that are one encoder, one network and one decoder."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.models.call import input_of, sources_of
from pygno.nn import (
    EncoderDecoder,
    LearnedBasis,
    LeastSquaresEncoder,
    LinearDecoder,
    PCABasis,
    SensorEncoder,
)
from pygno.nn.bases.boxes import counts_per_axis
from pygno.nn.bases.pca import each_sample
from pygno.nn.layer import Bounds, check_bounds, check_count
from pygno.ops.geometry import Period, check_period
from pygno.quadrature import tensor_grid


class LatentModel(nn.Module):
    """An :class:`EncoderDecoder` with the call of a model."""

    def __init__(self, layer: EncoderDecoder, dim: int) -> None:
        super().__init__()
        self.layer, self.dim = layer, dim
        self.in_channels, self.out_channels = layer.in_channels, layer.out_channels

    def reset_parameters(self) -> None:
        """Draw all parameters again."""
        self.layer.reset_parameters()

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
        points = sources_of(data, self.dim, query_pos, query_batch)
        x = input_of(data, self.in_channels, next(self.parameters()).dtype)
        if query_pos is None:
            x, points = points.folded(x)
        else:
            points = points.toward(query_pos, query_batch)
        return points.apply(self.layer, x).flatten(0, -2)


class DeepONet(LatentModel):
    """A branch network reads sensors, and weights the functions of a trunk (Lu et al., 2021).

    The sensors interpolate, so they need not be nodes. Without a radius they read point values,
    and the model is exempt from the law of splitting a point. For other encoders or decoders, use
    :class:`EncoderDecoder`.

    Args:
        in_channels: The width of ``data.x``.
        out_channels: Of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        sensors: Their positions as a tensor ``[k, dim]``. Or the cells of a grid at whose centres
            they stand, for all axes or for each: by default 64, 16 and 8 in one, two and three
            dimensions.
        bounds: The corners ``(low, high)`` of that grid, each a number or one for each axis.
        modes: The trunk's functions.
        hidden: The widths of the hidden layers, in the branch and in the trunk.
        radius, period: As in :class:`SensorEncoder`.
        encoding: What the trunk reads beside the coordinates, as in :class:`LearnedBasis`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        sensors: Tensor | int | Sequence[int] | None = None,
        bounds: Bounds = (0.0, 1.0),
        modes: int = 64,
        hidden: Sequence[int] = (128, 128),
        radius: float | None = None,
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        trunk = LearnedBasis(dim, modes, hidden=hidden, period=period, encoding=encoding)
        given = {1: 64, 2: 16}.get(dim, 8) if sensors is None else sensors
        if not isinstance(given, Tensor):
            corners = check_bounds(bounds, check_period(period, dim, None) or [0.0] * dim)
            cells, ends = counts_per_axis(given, dim, "sensors"), [*zip(*corners, strict=True)]
            given = tensor_grid(cells, ends, "midpoint", dtype=torch.float64).pos
        elif given.shape[1:] != (dim,):
            raise ValueError(f"sensors must be [k, {dim}], not {list(given.shape)}.")
        branch = SensorEncoder(in_channels, given, radius=radius, period=period)
        layer = EncoderDecoder(branch, LinearDecoder(out_channels, trunk), tuple(hidden))
        super().__init__(layer, dim)


class PCANet(LatentModel):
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

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        modes: int | tuple[int, int] = 32,
        hidden: Sequence[int] = (128, 128),
    ) -> None:
        inputs, outputs = counts_per_axis(modes, 2, "modes")
        encoder = LeastSquaresEncoder(
            in_channels, PCABasis(dim, inputs, channels=check_count(in_channels, "in_channels"))
        )
        decoder = LinearDecoder(out_channels, PCABasis(dim, outputs, channels=out_channels))
        super().__init__(_Standardized(encoder, decoder, tuple(hidden)), dim)

    def fit(self, samples: Iterable[Data], *, mesh: Data | None = None) -> Self:
        """Find the components of ``x`` and of ``y``, as :meth:`PCABasis.fit` does."""
        singles = each_sample(samples)
        for key, basis in zip("xy", _bases(self.layer), strict=True):
            basis.fit(singles, key, mesh=mesh)
        return self


class _Standardized(EncoderDecoder):
    """The MLP sees centred coefficients with one scale, so that weak components stay weak."""

    def _map(self, v: Tensor) -> Tensor:
        (mean, scale), (out_mean, out_scale) = map(_statistics, _bases(self))
        return out_mean + out_scale * self.latent(((v - mean) / scale).to(v.dtype))


def _bases(layer: EncoderDecoder) -> list[PCABasis]:
    return [module for module in layer.modules() if isinstance(module, PCABasis)]


def _statistics(basis: PCABasis) -> tuple[Tensor, Tensor]:
    """A data set without any spread has no scale of its own, and gets that of its mean."""
    least = 1e-6 * basis.mean.norm() + math.ulp(1.0) ** 2
    return basis.mean.unsqueeze(1), basis.variance.mean().sqrt().maximum(least)
