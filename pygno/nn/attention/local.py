"""Attention over a ball."""

import math

import torch
from torch import Tensor, nn

from pygno.nn.attention.heads import MultiHead
from pygno.nn.ball import BallLayer
from pygno.nn.mollifier import MollifierLike
from pygno.ops.attention.local import HeadMaps, local_attention
from pygno.ops.graph.geometry import Period, check_radius
from pygno.ops.graph.search import MAX_EDGES
from pygno.ops.integral.reference import Quadrature


class LocalAttention(MultiHead, BallLayer):
    r"""Multi-head softmax attention over a ball, with quadrature weights.

    .. math::
        g(y_j) = \sum_{|x_i - y_j| \le r} p_{ij} \, (v_i + B \, t_{ij}), \qquad
        p_{ij} \propto \Delta_i \, \varphi\big(\tfrac{|x_i - y_j|}{r}\big)
        \exp\big(q_j \cdot k_i / \sqrt{c} + a_j \cdot t_{ij}\big)

    This is equation 13 of Berner et al. (arXiv 2506.10973) on a ball fixed in space, for one head
    of :math:`c` channels. The relative position :math:`t_{ij}` is the offset
    :math:`(x_i - y_j) / r` and its squared length, and :math:`a_j` is an affine function of
    :math:`f(y_j)`. So a head can look at a Gaussian spot whose place and width follow the input,
    and reports where it looked. A linear map joins the heads.

    Args:
        channels: The channels of the input and the output.
        heads: The number of heads, which must divide ``channels``.
        dim: The number of coordinates.
        radius: :math:`r`, in the units of ``pos``.
        mollifier: :math:`\varphi`: a :class:`Mollifier`, or the name or function for one.
            It makes the output smooth in :math:`y` and the convergence second order.
        period: One period for all axes, or one for each, with None on an open axis.
        position: If False, leave out :math:`t_{ij}`. The parameters are then ``Attention``'s.
        max_edges: The most edges that the layer's own search may find.

    Shapes:
        ``x`` is ``[..., n, channels]``, ``pos`` is ``[n, dim]``, and ``quad_weight`` and
        ``batch`` are ``[n]``. The output is ``[..., m, channels]``, for ``m`` queries.
        An empty ball gives the bias.
    """

    reads_queries = True

    def __init__(
        self,
        channels: int,
        heads: int,
        dim: int,
        radius: float,
        *,
        mollifier: MollifierLike = None,
        period: Period = None,
        position: bool = True,
        max_edges: int = MAX_EDGES,
    ) -> None:
        radius = check_radius(radius)
        super().__init__(
            channels, heads, dim, radius, mollifier=mollifier, period=period, max_edges=max_edges
        )
        terms = self.heads * (self.dim + 1)
        self.slope = nn.Linear(channels, terms) if position else None
        self.position_out = nn.Linear(terms, channels, bias=False) if position else None

    def _integrate(self, x: Tensor, query_x: Tensor | None, quadrature: Quadrature) -> Tensor:
        leading = x.shape[:-2]

        def flat(x: Tensor) -> Tensor:
            return x.reshape(math.prod(leading), *x.shape[-2:])

        query_x = None if query_x is x or query_x is None else flat(query_x)
        out = local_attention(flat(x), query_x, self._maps(), quadrature)
        return out.add_(self.out.bias).reshape(*leading, *out.shape[1:])

    def _maps(self) -> HeadMaps:
        def affine(linear: nn.Linear) -> Tensor:
            matrix = torch.cat([linear.weight, linear.bias.unsqueeze(1)], dim=1)
            return matrix.unflatten(0, (self.heads, -1)).mT

        def by_head(linear: nn.Linear) -> Tensor:
            return linear.weight.T.unflatten(0, (self.heads, -1))

        source = torch.cat([affine(self.key), affine(self.value)], dim=2)
        query = affine(self.query) / math.sqrt(self.in_channels // self.heads)
        out = by_head(self.out)
        if self.slope is not None and self.position_out is not None:
            query = torch.cat([query, affine(self.slope)], dim=2)
            out = torch.cat([out, by_head(self.position_out)], dim=1)
        return HeadMaps(source, query, out)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, heads={self.heads}, dim={self.dim}, "
            f"radius={self.radius}, {self._ball_repr()})"
        )
