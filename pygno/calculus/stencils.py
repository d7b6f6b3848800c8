"""Sparse matrices from the values on a mesh or cloud to their interpolant and its derivatives."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.barycentric import barycentric
from pygno.calculus.least_squares import StencilRows, least_squares
from pygno.calculus.parts import Part, parts_of
from pygno.calculus.patches import Nearest, Rings
from pygno.calculus.result import Derivatives, recording
from pygno.cells.elements import ELEMENTS
from pygno.ops import ranks
from pygno.ops.dtypes import floating_dtype
from pygno.ops.graph.csr import ptr_of
from pygno.ops.graph.geometry import Balls, Period, Points, make_balls, split
from pygno.ops.graph.sparse import SparseMatrices
from pygno.ops.integral.jets import streams

METHODS = ("least_squares", "barycentric")


class Stencils:
    """How to interpolate and differentiate values on one geometry. Build it once and use it often.

    Both methods reproduce the polynomials up to ``degree``, so on smooth functions a derivative
    of order ``k`` converges at the order ``degree + 1 - k``, also at the boundary. On a curve or
    surface the derivatives are the tangential ones, and the Laplacian is Laplace-Beltrami's.

    Args:
        data: A mesh, a cloud or a batch of them, or just ``pos``. The nodes that no cell uses, and
            the points of a cloud that have no weight, are not read.
        query_pos: Where to answer, ``[m, d]``. By default at the points of ``data``.
        query_batch: The sample of each query, if ``data`` is a batch.
        method: ``"least_squares"`` fits a polynomial to the nodes of the cells around a query, or
            to the nearest points of a cloud. ``"barycentric"`` is linear on each simplex of the
            cells, or of a cloud's Delaunay triangulation, and at a node takes the mean gradient of
            the simplices around it. Outside the mesh it keeps the value at the nearest point.
        degree: The degree of the fit, from 1 to 4; by default 2. That of ``"barycentric"`` is 1.
        manifold_dim: The dimension of the set that a cloud samples, such as 2 for a surface in 3-D.
        period: One period for all axes, or one for each, with None on an open axis.
    """

    def __init__(
        self,
        data: Data | Tensor,
        query_pos: Tensor | None = None,
        query_batch: Tensor | None = None,
        *,
        method: str = "least_squares",
        degree: int | None = None,
        manifold_dim: int | None = None,
        period: Period = None,
    ) -> None:
        _refuse_split()
        data = Data(pos=data) if isinstance(data, Tensor) else data
        if not isinstance(data, Data) or data.pos is None:
            raise TypeError("data must be a Data with pos, or pos itself.")
        self.method, self.degree = method, check_method(method, degree, period)
        self._is_at_nodes = query_pos is None
        pos = data.pos if query_pos is None else (data.pos, query_pos)
        balls, self._followed = make_balls(pos, None, period), _needing_gradients(pos)
        self._dim = balls.source_pos.shape[1]
        if manifold_dim not in (None, *range(1, self._dim + 1)):
            raise ValueError(f"manifold_dim must be from 1 to {self._dim}, not {manifold_dim!r}.")
        if not (balls.source_pos.isfinite().all() and balls.query_pos.isfinite().all()):
            raise ValueError("pos and query_pos must be finite.")
        self._points = balls.source_pos.detach().clone(), balls.query_pos.detach().clone()
        with torch.device("cpu"), recording(bool(self._followed)):  # Neighbours are found there.
            parts = parts_of(data, balls, query_batch, self._is_at_nodes)
            self._assemble([x for part in parts for x in self._rows(balls, part, manifold_dim)])

    def _rows(self, balls: Balls, part: Part, manifold_dim: int | None) -> Iterator[StencilRows]:
        if self.method == "barycentric":
            if not part.cells and manifold_dim not in (None, self._dim):
                raise ValueError("a curved cloud has no simplices. Use method='least_squares'.")
            return barycentric(balls, part)
        if part.cells:
            dim = ELEMENTS[next(iter(part.cells))].dim
            return least_squares(balls, part.queries, Rings(part, self.degree), dim, self.degree)
        dim = manifold_dim or self._dim
        nearest = Nearest(part, math.comb(self.degree + dim, dim))
        if manifold_dim is None and dim > 1 and nearest.is_flat():
            raise ValueError(
                f"these points lie on a curve or surface, or in thin layers. Pass the mesh with "
                f"its cells, or manifold_dim: 1 for a curve, 2 for a surface, {dim} for layers."
            )
        return least_squares(balls, part.queries, nearest, dim, self.degree)

    def _assemble(self, blocks: list[StencilRows]) -> None:
        """A matrix for each derivative, grouped by order. Entries in one place add up."""
        sources, queries = map(len, self._points)
        none = self._points[0].new_zeros(0).long()  # There may be no blocks.
        highest = min(self.degree, 2)
        self._streams = streams(self._dim, highest)
        pairs = [(b.queries.unsqueeze(1) * sources + b.sources).flatten() for b in blocks]
        pair, entry = torch.cat([none, *pairs]).unique(return_inverse=True)
        values: list[list[Tensor]] = [[] for _ in range(highest + 1)]
        for s, axes in enumerate(self._streams):
            weights = torch.cat([none.double(), *(b.weights[:, s].flatten() for b in blocks)])
            values[len(axes)].append(weights.new_zeros(len(pair)).index_add(0, entry, weights))
        ptr, index = ptr_of(pair // max(sources, 1), queries), pair % max(sources, 1)
        self._matrices = [SparseMatrices(ptr, index, group, sources) for group in values]
        self._exact_degrees = torch.cat([none, *(b.degree for b in blocks)]).bincount().tolist()

    def _check_points(self, pos: Points) -> None:
        """Check that these stencils can stand in for those of ``pos``."""
        pairs = zip(split(pos, "pos"), self._points, strict=True)
        if not all(a.device == b.device and a.double().equal(b) for a, b in pairs):
            raise ValueError("mesh holds the stencils of other points than pos. Build them again.")
        if not all(any(a is b for b in self._followed) for a in _needing_gradients(pos)):
            raise ValueError(
                "pos needs derivatives, which stencils that were built ahead do not have. "
                "Pass the Data as mesh, or detach pos."
            )

    def _differentiate(self, x: Tensor, order: int) -> Derivatives:
        _refuse_split()
        sources = self._points[0]
        if (
            x.dim() < 2
            or x.shape[-2] != len(sources)
            or x.device != sources.device
            or x.is_complex()
        ):
            raise ValueError(
                f"f must be real, [..., {len(sources)}, channels] and on {sources.device}, not "
                f"{list(x.shape)} on {x.device}. For one channel, add an axis with .unsqueeze(-1)."
            )
        if order > self.degree:
            raise ValueError(
                "a linear interpolant has no second derivative. Use method='least_squares' with "
                "degree=2 or more."
            )
        if order > 0 and (short := sum(self._exact_degrees[:order])):
            raise ValueError(
                f"{short} of {len(self._points[1])} points have too few neighbours in some "
                f"direction to determine a derivative of order {order}. "
                "A mesh must be more cells thick than that; drop an axis that it does not resolve."
            )
        products: dict[int, Tensor] = {}

        def partial(*axes: int) -> Tensor:
            if len(axes) not in products:
                products[len(axes)] = self._matrices[len(axes)].times(x).to(floating_dtype(x))
            place = [s for s in self._streams if len(s) == len(axes)].index(axes)
            return products[len(axes)][:, place].movedim(0, -2)

        return Derivatives(x if self._is_at_nodes else partial(), self._dim, order, partial)

    def __repr__(self) -> str:
        sources, queries = map(len, self._points)
        return f"Stencils({sources} to {queries} points, {self.method!r}, degree={self.degree})"


def check_method(method: str, degree: Any, period: Period) -> int:
    """The degree to use."""
    if method not in METHODS:
        raise ValueError(f"method must be {' or '.join(map(repr, METHODS))}, not {method!r}.")
    if method == "barycentric" and (degree not in (None, 1) or period is not None):
        raise ValueError("method='barycentric' has degree 1 and no period. Use 'least_squares'.")
    if degree not in (None, 1, 2, 3, 4):
        raise ValueError(f"degree must be from 1 to 4, not {degree!r}.")
    return int(degree or (1 if method == "barycentric" else 2))


def _refuse_split() -> None:
    what = "a stencil, which interpolation and derivatives of values need,"
    ranks.refuse(what, "Its reach is no fixed radius. Use a ball layer, or gather the mesh.")


def _needing_gradients(pos: Points) -> list[Tensor]:
    return [part for part in split(pos, "pos") if part.requires_grad and torch.is_grad_enabled()]
