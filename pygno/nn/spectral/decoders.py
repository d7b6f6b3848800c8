"""From finitely many numbers to a function (section 3.6 of arXiv 2506.10973)."""

from collections.abc import Sequence

from torch import Tensor, nn

from pygno.checks import check_count, check_widths
from pygno.nn.bases.basis import Basis, coefficient_shape
from pygno.nn.field import NeuralField, perceptron
from pygno.nn.geometry import Geometry
from pygno.nn.spectral.latent import Sites, sites_of
from pygno.ops.graph.geometry import Period, make_balls


class Decoder(nn.Module):
    """Turns each sample's matrix of coefficients, of a fixed shape, into a function."""

    def __init__(self, channels: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.channels, self.coefficient_shape = check_count(channels, "channels"), shape

    def forward(self, coefficients: Tensor, pos: Tensor, batch: Tensor | None = None) -> Tensor:
        """From ``[..., samples, *coefficient_shape]`` to ``[..., m, channels]`` at ``pos``."""
        points = make_balls(pos, None, None).source_pos
        sites = sites_of(Geometry(points, points.new_ones(len(points)), batch))
        is_one = batch is None or not len(batch)
        used = [0] if batch is None or is_one else batch.unique_consecutive().tolist()
        given = list(getattr(coefficients, "shape", ()))
        samples = given[-3] if len(given) > 2 and given[-2:] == [*self.coefficient_shape] else 0
        if samples <= used[-1] or (batch is None and samples > 1):
            rows, columns = self.coefficient_shape
            raise ValueError(
                f"coefficients must be [..., samples, {rows}, {columns}], with a sample for each "
                f"that batch names, or just one without it, not {given}."
            )
        return self._decode(coefficients[..., used, :, :], sites).to(coefficients.dtype)

    def _decode(self, coefficients: Tensor, sites: Sites) -> Tensor:
        raise NotImplementedError


class LinearDecoder(Decoder):
    r"""The combination :math:`g(y) = \sum_j w_j \, b_j(y)`.

    Args:
        channels: The channels of :math:`g`.
        basis: The :math:`b_j`. The ``coefficient_shape`` is ``(basis.size, channels)``,
            or ``(basis.size, 1)`` if they are vectors.
    """

    def __init__(self, channels: int, basis: Basis) -> None:
        super().__init__(channels, coefficient_shape(basis, channels))
        self.basis = basis

    def _decode(self, coefficients: Tensor, sites: Sites) -> Tensor:
        return self.basis._synthesize(coefficients, sites)


class NomadDecoder(Decoder):
    r"""A network of the coefficients and the query, :math:`g(y) = \text{MLP}(w, y)`.

    This is NOMAD (Seidman et al., 2022). It follows a moving front with far fewer coefficients
    than a linear combination needs.

    Args:
        channels: The channels of :math:`g`.
        dim: The number of coordinates.
        latent_size: The length of :math:`w`. The ``coefficient_shape`` is ``(latent_size, 1)``.
        hidden: The widths of the hidden layers, at least one.
        period, encoding: As in :class:`LearnedBasis`.
    """

    def __init__(
        self,
        channels: int,
        dim: int,
        latent_size: int,
        *,
        hidden: Sequence[int] = (64, 64),
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(channels, (check_count(latent_size, "latent_size"), 1))
        if not check_widths(hidden):
            raise ValueError("hidden is empty, so the coefficients could only add a constant.")
        # The first layer in two parts, so that its product with w is taken once for a sample.
        self.of_pos = NeuralField(dim, hidden[:1], period, encoding)
        self.of_coefficients = nn.Linear(latent_size, hidden[0], bias=False)
        self.rest = nn.Sequential(nn.GELU(), *perceptron([*hidden, channels]))

    def _decode(self, coefficients: Tensor, sites: Sites) -> Tensor:
        code = self.of_coefficients(coefficients.squeeze(-1)).index_select(-2, sites.samples.query)
        return self.rest(code + self.of_pos(sites.balls.query_pos))
