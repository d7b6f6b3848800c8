"""Attention among learned parts of the domain."""

import math

from torch import Tensor, nn

from pygno.checks import check_count, check_divisor
from pygno.nn.attention.heads import by_head, by_point, widened
from pygno.nn.base import GlobalLayer
from pygno.ops.chunking import in_blocks, join
from pygno.ops.graph.geometry import Balls, Points
from pygno.ops.samples import Samples, sum_over

# A slice or patch with far less than this share of the domain fades out.
FAINT = 1e-6


class SliceAttention(GlobalLayer):
    r"""The physics attention of Transolver (Wu et al., 2024), with quadrature weights.

    .. math::
        z_s = \frac{\sum_i w_i \, p_s(x_i) \, v_i}{\sum_i w_i \, p_s(x_i) + 10^{-6}}, \qquad
        g(y) = \sum_s p_s(y) \, \operatorname{attention}(z)_s

    Each head divides every point among the slices by a softmax :math:`p` of the values there.
    :math:`w_i` is the point's share of the domain. The cost is linear in the number of points.

    Args:
        channels: The channels of the input and of the output.
        heads: A divisor of ``channels``.
        slices: The tokens of each head.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
    """

    def __init__(self, channels: int, heads: int, *, slices: int = 32) -> None:
        super().__init__(channels, channels)
        self.heads = check_divisor(heads, channels, "heads")
        self.slices = check_count(slices, "slices")
        self.assign = nn.Linear(channels, heads * slices)
        self.value, self.out = nn.Linear(channels, channels), nn.Linear(channels, channels)
        self.tokens = nn.Linear(channels // heads, 3 * channels // heads, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw all parameters again, with slices that differ from the start."""
        super().reset_parameters()
        nn.init.normal_(self.assign.weight, std=1 / math.sqrt(self.in_channels))

    def _evaluate(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        source, query = self._values(x, balls, samples.quad_weight)
        return samples.map(self._attend, [query], [source])

    def _attend(self, query_x: Tensor, x: Tensor, share: Tensor) -> Tensor:
        assign, value, out = map(widened, (self.assign, self.value, self.out))

        def membership(x: Tensor) -> Tensor:
            return assign(x).unflatten(-1, (self.heads, -1)).softmax(-1).transpose(-2, -3)

        def moments(x: Tensor, weight: Tensor) -> Tensor:
            """Of the values, and in one more channel of the weight."""
            values = nn.functional.pad(by_head(value(x), self.heads), (0, 1), value=1.0)
            return membership(x).mT @ (weight.unsqueeze(-3) * values)

        total = sum_over(moments, in_blocks(x, share.to(x.dtype)))
        tokens = total[..., :-1] / (total[..., -1:] + FAINT)
        q, k, v = widened(self.tokens)(tokens).chunk(3, dim=-1)
        mixed = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v
        return join(lambda x: out(by_point(membership(x) @ mixed)), in_blocks(query_x))

    def extra_repr(self) -> str:
        return f"heads={self.heads}, slices={self.slices}"
