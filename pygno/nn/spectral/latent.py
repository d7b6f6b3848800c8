"""The call of the layers that pass through finitely many coefficients for each sample."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch_geometric.data import Data

from pygno.checks import check_count
from pygno.nn.base import Layer, whole_samples
from pygno.nn.geometry import Geometry, caches, geometry_of
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Balls, Points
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
    geometry: Geometry, shape: Sequence[int] | None = None, mesh: Data | None = None
) -> Sites:
    balls, samples = whole_samples(geometry)
    if shape is None or samples.is_split:
        return Sites(balls, samples, None, mesh)
    if not isinstance(shape, Iterable):
        raise TypeError(f"shape must list the points along each axis, not {shape!r}.")
    counts = tuple(check_count(n, "shape") for n in shape)
    grid = geometry.shared(("pygno grid", counts), lambda: _grid(balls, samples, counts))
    return Sites(balls, samples, grid, mesh)


class LatentLayer(Layer):
    """A layer that encodes each sample, maps the coefficients, and decodes them at the queries."""

    takes_pairs = True

    def prepare(self, geometry: Geometry) -> dict[str, Any]:
        """Finds out whether the points are a grid, and sorts the samples by size."""
        shape = geometry.grid_shape()
        if caches(geometry):
            sites_of(geometry, shape).samples.sides()
        return self._accepted(geometry=geometry, shape=shape, mesh=geometry.mesh)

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
        geometry: Geometry | None = None,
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
            geometry: As from :meth:`prepare`.

        Returns:
            The output at the ``m`` queries, ``[..., m, out_channels]``.
        """
        sites = sites_of(geometry_of(pos, quad_weight, batch, geometry), shape, mesh)
        f = self._source_values(x, sites.balls)
        return self._evaluate(f, sites).to(f.dtype)

    def _evaluate(self, f: Tensor, sites: Sites) -> Tensor:
        raise NotImplementedError


def _grid(balls: Balls, samples: Samples, shape: Sequence[int]) -> list[Axis] | None:
    pos = balls.source_pos
    if balls.query_pos is not pos:
        raise ValueError("shape describes the queries too. Leave it out to answer at other points.")
    axes = grid_axes(pos, samples.source.bincount(minlength=1), shape)
    if axes is None:
        raise ValueError(
            f"pos is not a regular grid of shape={tuple(shape)}, with its last axis fastest and "
            "one spacing for all samples. Leave shape out."
        )
    return None if pos.requires_grad else axes  # Then each point may move by itself.
