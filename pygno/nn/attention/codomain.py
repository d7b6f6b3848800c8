"""Attention among the variables of a function."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pygno.checks import check_count, check_divisor
from pygno.nn.attention.heads import by_head, by_point
from pygno.nn.base import GlobalLayer
from pygno.ops.graph.geometry import Balls, Points
from pygno.ops.samples import Samples, sum_over


class CodomainAttention(GlobalLayer):
    r"""Attention whose tokens are whole functions, after CoDA-NO (Rahman et al., 2024).

    .. math::
        g_a(y) = \sum_b \operatorname{softmax}_b(s_{ab}) \, v_b(y), \qquad
        s_{ab} = \frac{\sum_i \Delta_i \, q_a(x_i) \cdot k_b(x_i)}{\sqrt{c} \, \sum_i \Delta_i}

    :math:`a` and :math:`b` are variables, such as a pressure and a velocity, and :math:`c` is the
    width of a head. All variables share the pointwise maps :math:`q`, :math:`k` and :math:`v`, so
    one layer takes any number of them.

    Args:
        channels: The channels of the input and of the output, with ``variables`` variables side by
            side.
        heads: A divisor of the width of one variable, ``channels / variables``.
        variables: A divisor of ``channels``. It only sets the width of one variable.

    Shapes:
        ``x`` is ``[..., n, k * channels / variables]``, for any ``k``. The output is as wide.
    """

    def __init__(self, channels: int, heads: int, variables: int) -> None:
        super().__init__(channels, channels)
        self.width = channels // check_divisor(variables, channels, "variables")
        self.heads = check_count(heads, "heads")
        if self.width % heads:
            raise ValueError(
                f"channels must be a multiple of heads * variables, but {channels=}, {heads=} "
                f"and {variables=}."
            )
        self.query, self.key, self.value, self.out = (
            nn.Linear(self.width, self.width) for _ in range(4)
        )

    def _check_values(self, x: Any, pos: Tensor, channels: int | None = None) -> None:
        if isinstance(x, Tensor) and x.dim() > 0:
            channels = x.shape[-1]
            if channels % self.width:
                raise ValueError(
                    f"x has {channels} channels. It must hold whole variables of {self.width} each."
                )
        super()._check_values(x, pos, channels)

    def _evaluate(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        source, query = self._values(x, balls, samples.quad_weight)
        if source.shape[-1] != query.shape[-1]:
            raise ValueError(
                f"x has {source.shape[-1]} channels at the sources but {query.shape[-1]} at the "
                "queries. Give the same variables at both."
            )

        def project(linear: nn.Module, f: Tensor) -> Tensor:
            """To ``[..., variables, heads, points, c]``."""
            return by_head(linear(by_head(f, f.shape[-1] // self.width)), self.heads)

        compared = project(self.query, source), project(self.key, source)
        out = samples.map(_attend, [project(self.value, query)], compared)
        return by_point(self.out(by_point(out)))

    def extra_repr(self) -> str:
        return f"heads={self.heads}"


def _attend(value: Tensor, query: Tensor, key: Tensor, share: Tensor) -> Tensor:
    weight = share.to(key.dtype) / math.sqrt(key.shape[-1])
    scores = sum_over(partial(torch.einsum, "...ahsnc,...bhsnc->...hsab"), [(query, weight * key)])
    return torch.einsum("...hsab,...bhsmc->...ahsmc", scores.softmax(-1), value)
