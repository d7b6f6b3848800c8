"""The call of the layers that pass through finitely many coefficients for each sample."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor
from torch_geometric.data import Data

from pygno.nn.layer import Layer, check_count, check_weights
from pygno.ops import ranks
from pygno.ops.backend import accumulation_dtype
from pygno.ops.geometry import Balls, Points, make_balls
from pygno.ops.grids import Axis, grid_axes
from pygno.ops.samples import Samples


class Sites(NamedTuple):
    """The sources and queries of one call, and what the caller knows about them."""

    balls: Balls
    samples: Samples
    grid: list[Axis] | None = None
    mesh: Data | None = None

    def weight(self, like: Tensor) -> Tensor:
        """The quadrature weights as a column, in the dtype in which ``like`` is summed."""
        return self.samples.quad_weight.unsqueeze(-1).to(accumulation_dtype(like))


def sites_of(
    pos: Points,
    quad_weight: Tensor,
    batch: Points | None,
    shape: Sequence[int] | None = None,
    mesh: Data | None = None,
) -> Sites:
    balls = make_balls(pos, None, None)
    samples = Samples(balls, check_weights(quad_weight, balls.source_pos), batch)
    grid = None if shape is None or ranks.is_split() else _grid(balls, samples, shape)
    return Sites(balls, samples, grid, mesh)


class LatentLayer(Layer):
    """A layer that encodes each sample, maps the coefficients, and decodes them at the queries."""

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
        *,
        shape: Sequence[int] | None = None,
        mesh: Data | None = None,
    ) -> Tensor:
        """Answer at each query from all the sources of its sample.

        Args:
            x: The function's values ``[..., n, c]``, or a pair ``(source, query)``.
            pos: The coordinates ``[n, d]``, or ``(source, query)`` to answer at other points.
            quad_weight: The sources' quadrature weights, ``[n]``.
            batch: The sample of each point, sorted; a pair if ``pos`` is one.
            edge_index: Ignored.
            shape: Says that every sample is one regular grid of this shape, whose last axis runs
                fastest. The result is the same, and a basis on a box finds it much sooner.
            mesh: The ``Data`` of the sources. Sensors then interpolate within its cells.

        Returns:
            The output at the ``m`` queries, ``[..., m, out_channels]``.
        """
        sites = sites_of(pos, quad_weight, batch, shape, mesh)
        f = self._source_values(x, sites.balls)
        return self._answer(f, sites).to(f.dtype)

    def _answer(self, f: Tensor, sites: Sites) -> Tensor:
        raise NotImplementedError


def _grid(balls: Balls, samples: Samples, shape: Sequence[int]) -> list[Axis] | None:
    if not isinstance(shape, Iterable):
        raise TypeError(f"shape must list the points along each axis, not {shape!r}.")
    pos, shape = balls.source_pos, [check_count(n, "shape") for n in shape]
    if balls.query_pos is not pos:
        raise ValueError("shape describes the queries too. Leave it out to answer at other points.")
    axes = grid_axes(pos, samples.source.bincount(minlength=1), shape)
    if axes is None:
        raise ValueError(
            f"pos is not a regular grid of shape={tuple(shape)}, with its last axis fastest and "
            "one spacing for all samples. Leave shape out."
        )
    return None if pos.requires_grad else axes  # Then each point may move by itself.
