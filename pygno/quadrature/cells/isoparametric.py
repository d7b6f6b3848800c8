"""Integrals of shape functions over the images of a reference cell."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from pygno.quadrature.cells.elements import Rule

_MAX_FOLD = 0.05  # of a curved cell's measure


def shape_integrals(nodes: Sequence[Tensor], rule: Rule, positive: bool) -> tuple[Tensor, int]:
    r""":math:`\int N_i` over each cell, ``[k, m]``, and how many cells cross themselves.

    Args:
        nodes: The coordinates of the cells' nodes, ``d`` times ``[k, m]``.
        rule: The reference cell.
        positive: Where some :math:`\int N_i` is not positive, as at the corners of a quadratic
            triangle, share the cell's measure in proportion to :math:`\int N_i^2` instead.
    """
    jacobian = _jacobian(nodes, rule)
    value = jacobian.new_tensor(rule.value.T * rule.weight)
    if rule.is_simplex:
        return value * jacobian, 0
    share = value @ jacobian
    # An integral that is zero in theory may be rounded to either side.
    if positive and not (keep := (share > 1e-12 * share.sum(0)).all(0) & rule.is_positive).all():
        square = jacobian.new_tensor(rule.value.T**2 * rule.weight) @ jacobian.abs()
        share = torch.where(keep, share, rescaled(square, share.sum(0)))
    return share, _count_tangled(jacobian, nodes, rule) if (jacobian < 0).any() else 0


def rescaled(share: Tensor, total: Tensor) -> Tensor:
    """Shares ``[k, m]`` that are not negative, scaled to these totals ``[m]``."""
    current = share.sum(0)
    return share * total.clamp(min=0) / torch.where(current > 0, current, 1)


def _jacobian(nodes: Sequence[Tensor], rule: Rule) -> Tensor:
    """The volume element at the quadrature points, ``[q, m]``.

    It is negative where the map runs against the cell's overall orientation. A non-convex
    cell folds over there, and only the signed integral is its measure.
    """
    gradient = nodes[0].new_tensor(rule.gradient)
    # Measured from its first node, a cell far from the origin loses no digits.
    edges = [axis - axis[:1] for axis in nodes]
    tangents = [edge[1:, None] if rule.is_simplex else gradient @ edge for edge in edges]
    # The minors keep the digits of a sliver that the Gram determinant would cancel.
    minors = [_determinant(rows) for rows in itertools.combinations(tangents, rule.dim)]
    if len(minors) == 1:
        signed = minors[0]
    else:
        blade = torch.stack(minors, dim=-1)
        size = torch.linalg.vector_norm(blade, dim=-1)
        # A curved line or surface may turn through any angle without folding.
        if rule.is_simplex or rule.is_curved:
            return size
        largest = blade.take_along_dim(size.max(0).indices[None, :, None], dim=0)
        signed = torch.where((blade * largest).sum(-1) < 0, -size, size)
    if rule.is_simplex:
        return signed.abs()
    return torch.where(signed.new_tensor(rule.weight) @ signed < 0, -signed, signed)


def _determinant(rows: Sequence[Tensor]) -> Tensor:
    """Of matrices given as rows ``[dim, ...]``. LAPACK is slow on many small ones."""
    match rows:
        case [a]:
            return a[0]
        case [a, b]:
            return a[0] * b[1] - a[1] * b[0]
        case [a, b, c]:
            return (
                a[0] * (b[1] * c[2] - b[2] * c[1])
                + a[1] * (b[2] * c[0] - b[0] * c[2])
                + a[2] * (b[0] * c[1] - b[1] * c[0])
            )
    return torch.linalg.det(torch.stack(list(rows)).movedim((0, 1), (-2, -1)))


def _count_tangled(jacobian: Tensor, nodes: Sequence[Tensor], rule: Rule) -> int:
    """Cells inverted at half of their corners, as a notch is not, or curved ones that fold far."""
    width = torch.stack([axis.amax(0) - axis.amin(0) for axis in nodes]).amax(0)
    inverted = jacobian < -1e-9 * width**rule.dim
    if rule.is_curved:
        weight = jacobian.new_tensor(rule.weight)
        return int((weight @ -(jacobian * inverted) > _MAX_FOLD * (weight @ jacobian).abs()).sum())
    inverted = inverted[rule.value.argmax(0).tolist()]  # the point nearest each node
    return int((2 * inverted.sum(0) >= len(inverted)).sum())
