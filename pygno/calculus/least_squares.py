"""Stencils from a polynomial that is fitted around each query by weighted least squares.

The fit is made in a chart in which the patch is round, so it is well posed on stretched cells. On a
surface the position is fitted too, which gives the tangent plane and the Christoffel symbols.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.calculus.patches import Nearest, Patches, Rings
from pygno.ops.graph.geometry import Balls
from pygno.ops.integral.jets import streams

# A term is determined if this much of its variance over the patch is not that of earlier terms.
_MIN_VARIANCE = 0.02
_RIDGE = 1e-4  # on the terms that are not
_CORE = 1e-4  # The weight of a point is 1 / (this + its squared distance from the query).
_THIN = 1e-3  # The least stretch. It bounds the ratio of the weights, and so the rounding.


class StencilRows(NamedTuple):
    """The stencils of ``r`` queries, on ``k`` sources each.

    Attributes:
        weights: ``[r, streams, k]``, for the value and the derivatives, in the order of jets.
        degree: The polynomials up to this degree are reproduced, ``[r]``.
    """

    queries: Tensor
    sources: Tensor
    weights: Tensor
    degree: Tensor


class Chart(NamedTuple):
    """Coordinates for each patch, whose mean is zero and whose covariance is the identity."""

    points: Tensor  # [r, k, dim]
    query: Tensor  # [r, 1, dim]
    scaling: Tensor  # [r, dim, dim], from the tangent plane to these coordinates
    tangents: Tensor | None  # [r, d, dim], orthonormal; None if the points fill space
    heights: Tensor | None  # [r, k, d], of the points over the tangent plane


def least_squares(
    balls: Balls, queries: Tensor, near: Rings | Nearest, dim: int, degree: int
) -> Iterator[StencilRows]:
    """Each query gets the smallest of its patches that determine the most degrees."""
    best = torch.full([len(balls.query_pos)], -1)
    level_of = torch.zeros_like(best)

    def charts(queries: Tensor, level: int) -> Iterator[tuple[Patches, Chart, Tensor, Tensor]]:
        for patches in near.patches(queries, level):
            patches = Patches(*(part.to(balls.source_pos.device) for part in patches))
            weight = (patches.emphasis / patches.emphasis.sum(1, keepdim=True)).unsqueeze(2)
            offsets = balls.offsets(patches.sources, patches.queries.unsqueeze(1))
            chart = _chart(offsets, weight, dim, near.thinnest)
            yield patches, chart, weight, _determined_degree(chart.points.detach(), weight, degree)

    for level in range(near.levels):
        for patches, chart, weight, found in charts(queries, level):
            rows, is_done = patches.queries.cpu(), found == degree
            level_of[rows[found.cpu() > best[rows]]] = level
            best[rows] = best[rows].maximum(found.cpu())
            own = Chart._make(None if part is None else part[is_done] for part in chart)
            weights = _fit(own, weight[is_done], degree, found[is_done])
            yield StencilRows(
                patches.queries[is_done], patches.sources[is_done], weights, found[is_done]
            )
        queries = queries[best[queries] < degree]
    for level in level_of[queries].unique().tolist():
        for patches, chart, weight, found in charts(queries[level_of[queries] == level], level):
            yield StencilRows(
                patches.queries, patches.sources, _fit(chart, weight, degree, found), found
            )


def _chart(offsets: Tensor, weight: Tensor, dim: int, thinnest: float) -> Chart:
    centre = (weight * offsets).sum(1, keepdim=True)
    points, query, tangents, heights = offsets - centre, -centre, None, None
    if dim < offsets.shape[2]:
        tangents = _tangents(offsets.detach(), weight, dim)
        heights = points - points @ tangents @ tangents.mT
        points, query = points @ tangents, query @ tangents
    covariance = points.mT @ (weight * points)
    size = covariance.diagonal(0, 1, 2).sum(1)[:, None, None]
    identity = torch.eye(dim).to(points)
    factor = torch.linalg.cholesky(covariance + (thinnest**2 * size + (size == 0)) * identity)
    scaling = torch.linalg.solve_triangular(factor, identity, upper=False).mT
    return Chart(points @ scaling, query @ scaling, scaling, tangents, heights)


def _tangents(offsets: Tensor, weight: Tensor, dim: int) -> Tensor:
    """From directions and not distances: a long cell sags by more than a thin one is wide."""
    first = offsets.square().sum(2, keepdim=True).argmin(1, keepdim=True)
    direction = torch.nn.functional.normalize(
        offsets - offsets.take_along_dim(first, 1), dim=2, eps=torch.finfo(offsets.dtype).tiny
    )
    return torch.linalg.eigh(direction.mT @ (weight * direction)).eigenvectors[..., -dim:]


def _monomials(points: Tensor, degree: int, axes: tuple[int, ...] = ()) -> Tensor:
    """The monomials ``[..., terms]`` at ``[..., dim]``, differentiated along some axes."""
    columns, one, terms = points.unbind(-1), torch.ones_like(points[..., 0]), []
    for term in streams(len(columns), degree):
        factor, rest = 1, list(term)
        for axis in axes:
            factor *= rest.count(axis)
            if factor:
                rest.remove(axis)
        terms.append(math.prod((columns[axis] for axis in rest), start=factor * one))
    return torch.stack(terms, -1)


def _degrees(points: Tensor, degree: int) -> Tensor:
    return points.new_tensor([len(term) for term in streams(points.shape[-1], degree)])


def _determined_degree(points: Tensor, weight: Tensor, degree: int) -> Tensor:
    basis, degrees = _monomials(points, degree), _degrees(points, degree)
    gram = basis.mT @ (weight * basis) + 1e-9 * torch.eye(len(degrees)).to(points)
    factor, failed = torch.linalg.cholesky_ex(gram)
    is_weak = (factor.diagonal(0, 1, 2) ** 2 < _MIN_VARIANCE) | (failed[:, None] > 0)
    return (torch.where(is_weak, degrees, degree + 1).amin(1) - 1).clamp(min=0).long()


def _stretch(chart: Chart) -> Tensor:
    """How long the patch is towards each point, in squares and as a fraction of its size.

    A polynomial misses the function most along a stretched patch. Unless those points count less,
    that error leaks into the second derivative across it, times the square of the aspect ratio.
    """
    offsets, axes = chart.points - chart.query, torch.linalg.inv(chart.scaling)
    size, width = axes.square().sum((1, 2), True), 1 / chart.scaling.square().sum((1, 2), True)
    true, charted = (x.square().sum(2, keepdim=True) for x in (offsets @ axes, offsets))
    return _THIN + (true + _CORE * width) / (charted + _CORE) / size


def _fit(chart: Chart, weight: Tensor, degree: int, determined: Tensor) -> Tensor:
    points, query, scaling, tangents, heights = chart
    dim, order = points.shape[2], min(degree, 2)
    weight = torch.where(determined[:, None, None] == degree, weight / _stretch(chart) ** 2, weight)
    rows = _functionals(points, query, weight, degree, determined)
    value, first = rows[:, :1], scaling @ rows[:, 1 : dim + 1]
    gradient, dual = first, None
    if tangents is not None and heights is not None:
        jacobian = tangents.mT + first @ heights
        dual = torch.linalg.solve(jacobian @ jacobian.mT, jacobian).mT
        gradient = dual @ first
    if order == 1:
        return torch.cat([value, gradient], 1)
    place = [
        [streams(dim, 2).index((min(a, b), max(a, b))) for b in range(dim)] for a in range(dim)
    ]
    second = rows[:, torch.tensor(place, device=rows.device)]
    if dual is not None and heights is not None:
        second = second - second @ heights.unsqueeze(1) @ gradient.unsqueeze(1)
        scaling = dual @ scaling
    hessian = torch.einsum("ria,rjb,rabk->rijk", scaling, scaling, second)
    i, j = torch.triu_indices(*hessian.shape[1:3], device=rows.device)
    return torch.cat([value, gradient, hessian[:, i, j]], 1)


def _functionals(
    points: Tensor, query: Tensor, weight: Tensor, degree: int, determined: Tensor
) -> Tensor:
    """The weights ``[r, streams, k]`` that give the fit's jet at the query, in the chart."""
    distance = _CORE + (points - query).square().sum(2, keepdim=True)
    basis = _monomials(points, degree)
    weighted = basis * weight / distance * (weight * distance).sum(1, keepdim=True)
    ridge = _RIDGE * (_degrees(points, degree) > determined[:, None]).to(points)
    inverse = torch.linalg.inv(basis.mT @ weighted + torch.diag_embed(ridge))
    jet = [_monomials(query, degree, axes) for axes in streams(points.shape[2], min(degree, 2))]
    missing, rows = torch.cat(jet, 1), torch.zeros_like(points[:, :1, :1])
    for _ in range(3):  # The later passes win back the digits that the normal equations lose.
        step = missing @ inverse
        change = step @ weighted.mT
        missing, rows = missing - change @ basis - step * ridge.unsqueeze(1), rows + change
    return rows
