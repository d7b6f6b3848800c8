"""Normalisation by means over the domain: equation 16 of Berner et al. (arXiv 2506.10973)."""

import math

import torch
from torch import Tensor, nn

from pygno.checks import check_divisor, check_positive
from pygno.nn.base import GlobalLayer, WideBuffers
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Balls, Points
from pygno.ops.samples import Samples, has_weight, sum_over

EPS = 1e-5


class Norm(GlobalLayer):
    """Standardisation, and then a learned scale and shift for each channel."""

    def __init__(self, channels: int, eps: float, affine: bool) -> None:
        super().__init__(channels, channels)
        self.eps = check_positive(eps, "eps")
        self.weight = nn.Parameter(torch.ones(channels)) if affine else None
        self.bias = nn.Parameter(torch.zeros(channels)) if affine else None

    def reset_parameters(self) -> None:
        """Set the scale to one and the shift to zero."""
        if self.weight is not None and self.bias is not None:
            nn.init.ones_(self.weight)
            nn.init.zeros_(self.bias)

    def _evaluate(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        source, query = self._values(x, balls, samples.quad_weight)
        out = self._standardize(query, source, samples)
        if self.weight is not None and self.bias is not None:
            out = torch.addcmul(self.bias, out, self.weight)
        return out.to(query.dtype)

    def _standardize(self, query: Tensor, source: Tensor, samples: Samples) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"{self.in_channels}, eps={self.eps}, affine={self.weight is not None}"


class GroupNorm(Norm):
    r"""Group normalisation (Wu and He, 2018) over each sample's domain.

    .. math::
        g(y) = \gamma \, \frac{f(y) - \mu}{\sqrt{\sigma^2 + \epsilon}} + \beta, \qquad
        \mu = \frac{\sum_i \Delta_i f(x_i)}{\sum_i \Delta_i}

    :math:`\sigma^2` is the same mean of :math:`(f - \mu)^2`. Both are also means over a group of
    neighbouring channels. Separate queries are standardised by the statistics of the sources.

    Args:
        channels: The channels of the input and of the output.
        groups: A divisor of ``channels``.
        eps: :math:`\epsilon`.
        affine: Learn :math:`\gamma` and :math:`\beta`.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
    """

    def __init__(
        self, channels: int, groups: int, *, eps: float = EPS, affine: bool = True
    ) -> None:
        super().__init__(channels, eps, affine)
        self.groups = check_divisor(groups, channels, "groups")

    def _standardize(self, query: Tensor, source: Tensor, samples: Samples) -> Tensor:
        return samples.map(self._standardize_stack, [query], [source])

    def _standardize_stack(self, query: Tensor, source: Tensor, share: Tensor) -> Tensor:
        def mean(f: Tensor) -> Tensor:
            each = sum_over(lambda f: f.sum(-2, keepdim=True), [(share.to(f.dtype) * f,)])
            each = each.unflatten(-1, (self.groups, -1))
            return each.mean(-1, keepdim=True).expand_as(each).flatten(-2)

        center = mean(source)
        deviation = source - center
        scale = has_weight(share) * (mean(deviation.square()) + self.eps).rsqrt()
        return (deviation if query is source else query - center) * scale

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, groups={self.groups}"


class InstanceNorm(GroupNorm):
    """:class:`GroupNorm` with each channel on its own."""

    def __init__(self, channels: int, *, eps: float = EPS, affine: bool = True) -> None:
        super().__init__(channels, channels, eps=eps, affine=affine)


class LayerNorm(GroupNorm):
    """:class:`GroupNorm` with all channels together.

    ``torch.nn.LayerNorm`` takes each point on its own instead, and so needs no weights.
    """

    def __init__(self, channels: int, *, eps: float = EPS, affine: bool = True) -> None:
        super().__init__(channels, 1, eps=eps, affine=affine)


class BatchNorm(Norm, WideBuffers):
    """Batch normalisation (Ioffe and Szegedy, 2015) by means over the samples' domains.

    In training, each function on each sample that has weight counts the same, whatever its number
    of points and its measure. In eval mode the running statistics make it a pointwise map. The
    variance has no Bessel correction, which would count the points. The running statistics stay
    in float32 in a half-precision model.

    Args:
        channels: The channels of the input and of the output.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics, from 0 to 1.
        affine: Learn a scale and a shift.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, channels: int, *, eps: float = EPS, momentum: float = 0.1, affine: bool = True
    ) -> None:
        super().__init__(channels, eps, affine)
        if not isinstance(momentum, int | float) or not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be a number from 0 to 1, not {momentum!r}.")
        self.momentum = momentum
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def reset_parameters(self) -> None:
        """Also forget the running statistics."""
        super().reset_parameters()
        nn.init.zeros_(self.running_mean)
        nn.init.ones_(self.running_var)

    def _standardize(self, query: Tensor, source: Tensor, samples: Samples) -> Tensor:
        mean, variance = (
            x.to(accumulation_dtype(query)) for x in self._statistics(source, samples)
        )
        return (query - mean) * (variance + self.eps).rsqrt()

    def _statistics(self, source: Tensor, samples: Samples) -> tuple[Tensor, Tensor]:
        """A batch without weight has none of its own, and leaves the running ones alone."""
        if not self.training:
            return self.running_mean, self.running_var
        f = samples.present(source).flatten(0, -2)
        share = samples.share.repeat(math.prod(source.shape[:-2]), 1)
        functions = samples.total(share.detach().sum()).round()
        weight = (share / functions.clamp(min=1)).to(f.dtype)
        mean = samples.total((weight * f).sum(0))
        variance = samples.total((weight * (f - mean).square()).sum(0))

        def track(running: Tensor, value: Tensor) -> Tensor:
            value = torch.where(functions > 0, value, running)
            if self.momentum:
                running.copy_(running.to(value.dtype).lerp(value.detach(), self.momentum))
            return value

        return track(self.running_mean, mean), track(self.running_var, variance)
