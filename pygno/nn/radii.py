"""A ball layer at other radii than its own: one that varies in space, or several at once."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pygno.checks import check_dim, check_positive, check_weights
from pygno.nn.ball import BallLayer
from pygno.nn.base import Layer
from pygno.ops import ranks
from pygno.ops.graph.csr import check_edge_index
from pygno.ops.graph.geometry import (
    Points,
    check_period,
    check_radius,
    make_balls,
    split,
    split_batch,
)

RadiusFunction = Callable[[Tensor], Tensor]

# Within this fraction of a step from a rung, the share of the next one is below 1e-21.
_FLAT = 0.02


class VaryingRadius(Layer):
    r"""A ball layer whose radius is a given function of the query, for graded meshes.

    .. math::
        g(y) = \sum_k w\big(\log_\rho r(y) - \log_\rho r_k\big) \, L_{r_k} f(y), \qquad
        r_k = \rho^k r_0

    :math:`L_r` is the layer with the radius :math:`r`, and :math:`r_0` is its own. The shifts of
    :math:`w` are an infinitely smooth partition of unity, so each query blends the two rungs of
    the ladder that enclose :math:`r(y)`. Each rung runs only at the queries that need it.

    Args:
        layer: A :class:`BallLayer`, such as a :class:`GNOConv`. All rungs share its parameters.
        radius: From the queries ``[m, dim]`` to their radii ``[m]``. It must be a function of
            position alone, such as one of the distance to a wall. One that reads the cell size
            shrinks under refinement, and the layer then has no limit but a pointwise one.
        ratio: :math:`\rho`. No ball is wider than ``ratio`` times :math:`r(y)`. A smaller one
            follows :math:`r(y)` more closely, with fewer edges but more searches.

    Shapes:
        Those of ``layer``.
    """

    takes_pairs = True

    def __init__(self, layer: BallLayer, radius: RadiusFunction, *, ratio: float = 2.0) -> None:
        super().__init__(_check_layer(layer).in_channels, layer.out_channels)
        if not callable(radius):
            raise TypeError(
                f"radius must be a function from pos [m, dim] to radii [m], not {radius!r}. "
                "Give a constant radius to the layer itself."
            )
        if check_positive(ratio, "ratio") < 1.05:
            raise ValueError(f"ratio must be at least 1.05, not {ratio}. Each rung is a search.")
        self.layer, self.radius, self.ratio, self.dim = layer, radius, float(ratio), layer.dim

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
    ) -> Tensor:
        """Call the layer. A given ``edge_index`` must reach ``ratio`` times each query's radius."""
        balls = make_balls(pos, None, None)
        (source_pos, query_pos), (source_x, query_x) = split(pos, "pos"), split(x, "x")
        check_dim(query_pos, self.dim)
        source_batch, query_batch = split_batch(batch, balls)
        if isinstance(x, Tensor) and query_pos is source_pos:
            source_x, query_x = self._values(x, balls, check_weights(quad_weight, source_pos))
        elif isinstance(x, Tensor):
            query_x = None
        elif query_x is not None:
            self.layer._check_values(query_x, query_pos)
        if edge_index is not None:
            edge_index = check_edge_index(edge_index, len(source_pos), len(query_pos))

        rows, terms = [], []
        for radius, at, blend in self._rungs(query_pos):
            out = _at_radius(self.layer, radius)(
                source_x if query_x is None else (source_x, query_x[..., at, :]),
                (source_pos, query_pos[at]),
                quad_weight,
                (source_batch, query_batch[at]),
                None if edge_index is None else _edges_to(edge_index, at, len(query_pos)),
            )
            rows.append(at)
            terms.append(blend.to(out.dtype).unsqueeze(1) * out)
        total = out.new_zeros(*out.shape[:-2], len(query_pos), self.out_channels)
        return total.index_add(-2, torch.cat(rows), torch.cat(terms, dim=-2))

    def _rungs(self, query_pos: Tensor) -> Iterator[tuple[float, Tensor, Tensor]]:
        """For each radius in use: that radius, the rows that use it, and its share in them."""
        base = check_radius(self.layer.radius)
        height = (self._radii(query_pos) / base).log() / math.log(self.ratio)
        # Every rank must take part in each rung's exchange, also if it has no query there.
        ends = ranks.joined(
            torch.stack(height.detach().aminmax()) if len(height) else height.detach()
        )
        if len(ends) == 0:
            yield base, height.long(), height
            return
        for k in range(int(ends.min().floor()), int(ends.max().ceil()) + 1):
            at = ((height - k).abs() < 1 - _FLAT).nonzero().squeeze(1)
            if len(at) > 0 or ranks.is_split():
                gap = (height[at] - k).abs().clamp(min=_FLAT)
                yield base * self.ratio**k, at, torch.sigmoid(1 / gap - 1 / (1 - gap))

    def _radii(self, pos: Tensor) -> Tensor:
        radii = self.radius(pos)
        if not isinstance(radii, Tensor):
            raise TypeError(f"radius must return a tensor, not {type(radii).__name__}.")
        if radii.shape not in ((len(pos),), (len(pos), 1)) or radii.device != pos.device:
            raise ValueError(
                f"radius must return [{len(pos)}] on {pos.device}, one for each query, "
                f"not {list(radii.shape)} on {radii.device}."
            )
        radii = radii.flatten().double()
        if len(bad := (~(radii.isfinite() & (radii > 0))).nonzero()) > 0:
            row = int(bad[0])
            raise ValueError(
                f"radius must be positive and finite, but it is {float(radii[row].detach())} at "
                f"query {row}. Add the smallest radius that you want to it."
            )
        return radii

    def extra_repr(self) -> str:
        return f"ratio={self.ratio}"


class MultiRadius(Layer):
    r"""A ball layer at several radii at once, with a learned mixture of the results.

    .. math:: g(y) = \sum_k A_k \, L_{r_k} f(y)

    :math:`L_r` is the layer with the radius :math:`r`, and each :math:`A_k` is a matrix.

    Args:
        layer: A :class:`BallLayer`, such as a :class:`GNOConv`. All radii share its parameters.
        radii: Each is a number, or a function of the query as in :class:`VaryingRadius`.

    Shapes:
        Those of ``layer``.
    """

    takes_pairs = True

    def __init__(self, layer: BallLayer, radii: Iterable[float | RadiusFunction]) -> None:
        super().__init__(_check_layer(layer).in_channels, layer.out_channels)
        given: list[Any] = list(radii) if isinstance(radii, Iterable) else []
        if not given:
            raise ValueError(f"radii must list one radius or more, as (0.1, 0.4), not {radii!r}.")
        self.layer, self.dim = layer, layer.dim
        self.radii = tuple(r if callable(r) else check_radius(r) for r in given)
        fixed = [r for r in self.radii if not callable(r)]
        check_period(layer.period, self.dim, max(fixed, default=None))
        self.mix = nn.Linear(len(given) * self.out_channels, self.out_channels, bias=False)
        # So that they move and are saved with this module.
        self.radius_modules = nn.ModuleList(r for r in given if isinstance(r, nn.Module))

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
    ) -> Tensor:
        """Call the layer at each radius. A given ``edge_index`` must cover the largest ball."""
        layers = [
            VaryingRadius(self.layer, r) if callable(r) else _at_radius(self.layer, r)
            for r in self.radii
        ]
        outputs = [layer(x, pos, quad_weight, batch, edge_index) for layer in layers]
        return self.mix(torch.cat(outputs, dim=-1))

    def extra_repr(self) -> str:
        return f"radii={self.radii}"


def _check_layer(layer: Any) -> BallLayer:
    if not isinstance(layer, BallLayer) or layer.radius is None:
        raise TypeError(
            "layer must integrate over a ball: pass a BallLayer, such as a GNOConv, "
            f"that has a radius, not {layer!r}."
        )
    return layer


def _at_radius(layer: BallLayer, radius: float) -> BallLayer:
    """A shallow copy, which shares the parameters. A compiled call is bound to the original."""
    copy = object.__new__(type(layer))
    vars(copy).update(vars(layer), radius=radius, _compiled_call_impl=None)
    return copy


def _edges_to(edge_index: Tensor, rows: Tensor, queries: int) -> Tensor:
    """The edges that end at the given rows, which are numbered afresh."""
    number = rows.new_full((queries,), -1)
    number[rows] = torch.arange(len(rows), device=rows.device)
    query = number[edge_index[1]]
    return torch.stack([edge_index[0], query])[:, query >= 0]
