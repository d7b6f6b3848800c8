"""Attention at a cost linear in the number of points."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pygno.checks import check_choice, check_dim
from pygno.nn.attention.heads import MultiHead, by_head, by_point, widened
from pygno.nn.base import GlobalLayer
from pygno.nn.encodings import RotaryEncoding, check_rotary
from pygno.nn.norms import EPS
from pygno.ops.chunking import for_each, in_blocks, join
from pygno.ops.graph.geometry import Balls, Points
from pygno.ops.samples import Samples, all_gather, has_weight, log_weight, sum_over

FORMS = ("galerkin", "fourier", "normalized")


class LinearAttention(MultiHead, GlobalLayer):
    r"""Attention whose kernel is a product, so that one sum over the sources serves all queries.

    .. math::
        g(y_j) = \sum_i w_i \, (q_j \cdot k_i) \, v_i, \qquad w_i = \Delta_i \big/ \sum_l \Delta_l

    The ``"galerkin"`` form standardises each channel of :math:`k` and :math:`v` over the domain,
    and the ``"fourier"`` form those of :math:`q` and :math:`k`, as in OFormer (Li et al., 2023;
    after Cao, 2021). The ``"normalized"`` form takes the softmax of :math:`q` and :math:`k` over
    their channels and divides by :math:`\sum_i w_i \, q_j \cdot k_i`, as in GNOT (Hao et al.,
    2023), which makes the output a mean of :math:`v`.

    Args:
        channels: The channels of the input and of the output.
        heads: A divisor of ``channels``.
        form: ``"galerkin"``, ``"fourier"`` or ``"normalized"``.
        rotary: Turns queries and keys after they are standardised. Not for ``"normalized"``.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        *,
        form: str = "galerkin",
        rotary: RotaryEncoding | None = None,
    ) -> None:
        super().__init__(channels, heads)
        self.form = check_choice(form, FORMS, "form")
        self.rotary = check_rotary(rotary, channels // heads)
        if rotary is not None and form == "normalized":
            raise ValueError(
                "rotary would make the kernel of form='normalized' change its sign. "
                "Use form='galerkin' or 'fourier', or add an encoding to x."
            )
        # Standardising would remove these biases, and leave parameters without a gradient.
        if form != "normalized":
            for linear in (self.key, self.value if form == "galerkin" else self.query):
                linear.register_parameter("bias", None)

    def _evaluate(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        source, query = self._values(x, balls, samples.quad_weight)
        if self.rotary is not None:
            check_dim(balls.source_pos, self.rotary.waves.dim)
        if self.form == "normalized":
            return samples.map(self._normalized, [query], [source])
        return samples.map(self._product, [query, balls.query_pos], [source, balls.source_pos])

    def _product(
        self, query_x: Tensor, query_pos: Tensor, x: Tensor, pos: Tensor, share: Tensor
    ) -> Tensor:
        sources = in_blocks(x, pos, share.to(x.dtype))
        mean = sum_over(lambda x, _, weight: (weight * x).sum(-2, keepdim=True), sources)

        def standardized(linear: nn.Linear) -> Callable[[Tensor], Tensor]:
            """By the statistics on the sources, since queries have no weights."""
            matrix = linear.weight.to(x.dtype).T

            def squares(x: Tensor, _: Tensor, weight: Tensor) -> Tensor:
                return weight.mT @ ((x - mean) @ matrix).square()

            scale = (sum_over(squares, sources) + EPS).rsqrt()
            return lambda x: (x - mean) @ matrix * scale

        query = (standardized if self.form == "fourier" else widened)(self.query)
        value = (standardized if self.form == "galerkin" else widened)(self.value)
        key, out = standardized(self.key), widened(self.out)

        # Keys of mean zero do not see a constant in the values, but their rounding errors would.
        is_centered = self.form == "fourier" and self.rotary is None

        def moments(x: Tensor, pos: Tensor, weight: Tensor) -> Tensor:
            values = value(x - mean if is_centered else x)
            return self._turned(key(x), pos).mT @ by_head(weight * values, self.heads)

        kernel = sum_over(moments, sources)
        return join(
            lambda x, pos: out(by_point(self._turned(query(x), pos) @ kernel)),
            in_blocks(query_x, query_pos),
        )

    def _turned(self, f: Tensor, pos: Tensor) -> Tensor:
        f = by_head(f, self.heads)
        return f if self.rotary is None else self.rotary._turn(f, pos.unsqueeze(-3))

    def _normalized(self, query_x: Tensor, x: Tensor, share: Tensor) -> Tensor:
        """Each channel of the key takes a mean of the values, and a query mixes these means.

        In logarithms, because for large scores both the sum and its divisor would underflow.
        """
        query, key, value, out = map(widened, (self.query, self.key, self.value, self.out))

        def moments(x: Tensor, log_share: Tensor) -> tuple[Tensor, Tensor]:
            log_density = by_head(key(x), self.heads).log_softmax(-1) + log_share.unsqueeze(-3)
            peak = log_density.detach().amax(-2, keepdim=True)
            density = (log_density - peak).exp()
            mass = density.sum(-2, keepdim=True)
            return density.mT @ by_head(value(x), self.heads) / mass.mT, peak + mass.log()

        parts = for_each(moments, in_blocks(x, log_weight(share, x.dtype)))
        means, log_masses = (all_gather(torch.stack(part), 0) for part in zip(*parts, strict=True))
        mean = has_weight(share).unsqueeze(-3) * (log_masses.softmax(0).mT * means).sum(0)
        log_mass = log_masses.logsumexp(0)
        return join(
            lambda x: out(by_point((by_head(query(x), self.heads) + log_mass).softmax(-1) @ mean)),
            in_blocks(query_x),
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, form={self.form!r}"
