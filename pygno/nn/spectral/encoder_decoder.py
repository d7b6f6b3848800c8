"""An encoder, a map between coefficients and a decoder, as one layer."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from pygno.checks import check_count, check_widths
from pygno.nn.bases.learned import LearnedBasis
from pygno.nn.field import perceptron
from pygno.nn.spectral.decoders import Decoder, LinearDecoder, NomadDecoder
from pygno.nn.spectral.encoders import Encoder, InnerProductEncoder
from pygno.nn.spectral.latent import LatentLayer, Sites
from pygno.ops.graph.geometry import Period


class EncoderDecoder(LatentLayer):
    r""":math:`g = (\text{decoder} \circ K \circ \text{encoder})(f)`.

    This is equation 14 of Berner et al. (arXiv 2506.10973). Only the encoder sees the sources and
    only the decoder the queries, so :math:`K` may be any network.

    Args:
        encoder: A :class:`SensorEncoder`, :class:`InnerProductEncoder` or
            :class:`LeastSquaresEncoder`.
        decoder: A :class:`LinearDecoder` or :class:`NomadDecoder`.
        latent: :math:`K`: the hidden widths of an MLP between all the coefficients. Or a module
            from ``[b, *encoder.coefficient_shape]`` to ``[b, *decoder.coefficient_shape]``, where
            ``b`` runs over functions and samples.

    Shapes:
        ``x`` is ``[..., n, encoder.channels]``. The output is ``[..., m, decoder.channels]``.
    """

    def __init__(
        self, encoder: Encoder, decoder: Decoder, latent: nn.Module | Sequence[int] = (64, 64)
    ) -> None:
        if not isinstance(encoder, Encoder) or not isinstance(decoder, Decoder):
            raise TypeError(
                "encoder and decoder must be those of pygno.nn, such as InnerProductEncoder and "
                f"LinearDecoder, not {type(encoder).__name__} and {type(decoder).__name__}."
            )
        super().__init__(encoder.channels, decoder.channels)
        if not isinstance(latent, nn.Module):
            inputs, outputs = encoder.coefficient_shape, decoder.coefficient_shape
            mlp = perceptron([math.prod(inputs), *check_widths(latent), math.prod(outputs)])
            latent = nn.Sequential(nn.Flatten(), *mlp, nn.Unflatten(1, outputs))
        self.encoder, self.latent, self.decoder = encoder, latent, decoder

    def _evaluate(self, f: Tensor, sites: Sites) -> Tensor:
        v = self.encoder._encode(f, sites).to(f.dtype)
        w = self._map(v.flatten(0, -3))
        if w.shape != (expected := (math.prod(v.shape[:-2]), *self.decoder.coefficient_shape)):
            raise ValueError(f"latent gave {list(w.shape)}, but decoder takes {list(expected)}.")
        return self.decoder._decode(w.unflatten(0, v.shape[:-2]), sites)

    def _map(self, v: Tensor) -> Tensor:
        try:
            return self.latent(v)
        except RuntimeError as error:
            error.add_note(f"latent was given {list(v.shape)}: a matrix of coefficients a sample.")
            raise


class LowRankConv(EncoderDecoder):
    r"""The low-rank operator (Kovachki et al., 2023), at a cost linear in the points.

    .. math:: g(y) = \sum_{j=1}^k \beta_j(y) \sum_i \Delta_i \, b_j(x_i) \cdot f(x_i)

    Args:
        in_channels: The channels of :math:`f` and :math:`b_j`.
        out_channels: The channels of :math:`g` and :math:`\beta_j`.
        dim: The number of coordinates.
        rank: :math:`k`.
        hidden, period, encoding: As in :class:`LearnedBasis`, for both :math:`b` and :math:`\beta`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        rank: int = 16,
        *,
        hidden: Sequence[int] = (64, 64),
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        b, beta = (
            LearnedBasis(
                dim,
                check_count(rank, "rank"),
                channels=channels,
                hidden=hidden,
                period=period,
                encoding=own,
            )
            for channels, own in ((in_channels, encoding), (out_channels, deepcopy(encoding)))
        )
        encoder, decoder = InnerProductEncoder(in_channels, b), LinearDecoder(out_channels, beta)
        super().__init__(encoder, decoder, nn.Identity())


class NomadConv(EncoderDecoder):
    """Algorithm 4 of arXiv 2506.10973: learned inner products, an MLP, and a NOMAD decoder.

    Args:
        in_channels, out_channels: The channels of the input and of the output.
        dim: The number of coordinates.
        latent_size: The length of the latent vector.
        hidden: The widths of the hidden layers, in each of the three networks.
        period, encoding: As in :class:`LearnedBasis`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        latent_size: int = 16,
        *,
        hidden: Sequence[int] = (64, 64),
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        options: dict[str, Any] = {"hidden": hidden, "period": period, "encoding": encoding}
        decoder = NomadDecoder(out_channels, dim, latent_size, **deepcopy(options))
        basis = LearnedBasis(dim, latent_size, channels=in_channels, **options)
        super().__init__(InnerProductEncoder(in_channels, basis), decoder, hidden)
