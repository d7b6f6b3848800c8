"""Softmax attention over whole samples."""

from functools import partial

import torch
from torch import Tensor

from pygno.nn.attention.heads import MultiHead, by_head, by_point
from pygno.nn.base import GlobalLayer
from pygno.nn.encodings import RotaryEncoding, check_rotary
from pygno.ops.attention.softmax import flash_dtype, softmax_attention
from pygno.ops.graph.geometry import Balls, Points
from pygno.ops.samples import Samples, all_gather


class Attention(MultiHead, GlobalLayer):
    r"""Multi-head softmax attention (Vaswani et al., 2017), with quadrature weights.

    .. math::
        g(y_j) = \frac{\sum_i \Delta_i \, e^{s_{ij}} \, v_i}{\sum_i \Delta_i \, e^{s_{ij}}},
        \qquad s_{ij} = \frac{q_j \cdot k_i}{\sqrt{\text{channels} / \text{heads}}}

    This is equation 13 of Berner et al. (arXiv 2506.10973), for each head. Time is quadratic in
    the size of a sample, and memory linear. With ``x=(source, query)`` it is cross-attention.

    Args:
        channels: The channels of the input and of the output.
        heads: A divisor of ``channels``.
        rotary: Turns queries and keys, so that scores depend on offsets. Without it the layer
            does not read the coordinates.

    Shapes:
        ``x`` is ``[..., n, channels]``. The output is ``[..., m, channels]``, for ``m`` queries.
    """

    def __init__(self, channels: int, heads: int, *, rotary: RotaryEncoding | None = None) -> None:
        super().__init__(channels, heads)
        self.rotary = check_rotary(rotary, channels // heads)

    def _evaluate(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        source, query_x = self._values(x, balls, samples.quad_weight)
        projected = self.query(query_x), self.key(source), self.value(source)
        query, key, value = (by_head(part, self.heads) for part in projected)
        if self.rotary is not None:
            query, key = self.rotary(query, balls.query_pos), self.rotary(key, balls.source_pos)
        attend = partial(_attend, half=flash_dtype(query))
        return self.out(by_point(samples.map(attend, [query], [key, value])))


def _attend(query: Tensor, *sources: Tensor, half: torch.dtype | None) -> Tensor:
    key, value, share = (all_gather(x, -2) for x in sources)
    return softmax_attention(query, key, value, share, half)
