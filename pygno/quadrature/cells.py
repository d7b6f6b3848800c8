"""Weights from cells: each node gets the integral of its shape function."""

import itertools
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pygno.quadrature.elements import ELEMENTS, Element

# Quadrature points in one pass: few enough that the temporaries stay in the cache.
_CHUNK = 1 << 16


def domain_cells(cells: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The cells that make up the domain: those of the highest dimension, each once."""
    cells = {name: index for name, index in cells.items() if len(index)}
    dim = max((ELEMENTS[name].dim for name in cells), default=0)
    return {
        name: _distinct(index) for name, index in cells.items() if ELEMENTS[name].dim == dim > 0
    }


def cell_weights(pos: Tensor, domain: Mapping[str, Tensor]) -> Tensor:
    r""":math:`\Delta_i = \int N_i` over the cells of ``domain``, ``[n]``, in float64."""
    weight = pos.new_zeros(len(pos), dtype=torch.float64)
    for name, index in domain.items():
        if ELEMENTS[name].dim > pos.size(1):
            raise ValueError(
                f"{name} cells need at least {ELEMENTS[name].dim} coordinates, "
                f"but pos has {pos.size(1)}."
            )
        weight = weight + shape_integrals(pos, index, ELEMENTS[name])
    if not weight.sum() > 0:
        raise ValueError(
            f"the {' and '.join(domain)} cells have no length, area or volume. "
            "Check the coordinates and the order of each cell's nodes."
        )
    return weight


def shape_integrals(pos: Tensor, index: Tensor, element: Element) -> Tensor:
    """The integral of each node's shape function over cells ``[m, k]`` of one kind, ``[n]``."""
    coordinates = pos.double().T.contiguous()
    weight = coordinates.new_zeros(len(pos))
    value = weight.new_tensor(element.value.T * element.weight)
    tangled = 0
    for chunk in index.split(_CHUNK // len(element.weight)):
        nodes = chunk.T.reshape(-1)
        corners = [axis.index_select(0, nodes).view(element.nodes, -1) for axis in coordinates]
        jacobian = _jacobian(corners, element)
        share = value @ jacobian
        if (jacobian < 0).any():
            tangled += _count_tangled(jacobian, corners, element)
            share = _without_negatives(share)
        weight.index_add_(0, nodes, share.view(-1))
    if tangled:
        warnings.warn(
            f"{tangled:,} of {len(index):,} cells cross themselves, so their weights are too "
            "small. List the nodes around each face, as meshio and VTK do.",
            stacklevel=2,
        )
    return weight


def _jacobian(corners: Sequence[Tensor], element: Element) -> Tensor:
    """The volume element at the quadrature points, ``[q, m]``, from ``d`` times ``[k, m]``.

    It is negative where the map runs against the cell's overall orientation. A non-convex
    cell folds over there, and only the signed integral is its measure.
    """
    gradient = corners[0].new_tensor(element.gradient)
    # Measured from its first node, a cell far from the origin loses no digits.
    tangents = [gradient @ (axis - axis[:1]) for axis in corners]
    # The minors keep the digits of a sliver that the Gram determinant would cancel.
    minors = [_determinant(rows) for rows in itertools.combinations(tangents, element.dim)]
    blade = torch.stack(minors, dim=-1)
    size = torch.linalg.vector_norm(blade, dim=-1)
    if len(element.weight) == 1:
        return size
    largest = blade.take_along_dim(size.max(0).indices[None, :, None], dim=0)
    signed = torch.where((blade * largest).sum(-1) < 0, -size, size)
    return torch.where(size.new_tensor(element.weight) @ signed < 0, -signed, signed)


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


def _without_negatives(share: Tensor) -> Tensor:
    """Shares ``[k, m]`` with the same totals. A deep notch can make its node's share negative."""
    positive = share.clamp(min=0)
    total = positive.sum(0)
    return positive * share.sum(0).clamp(min=0) / torch.where(total > 0, total, 1)


def _count_tangled(jacobian: Tensor, corners: Sequence[Tensor], element: Element) -> int:
    """Cells that are inverted at half of their corners. A notch inverts fewer."""
    width = torch.stack([axis.amax(0) - axis.amin(0) for axis in corners]).amax(0)
    jacobian = jacobian[element.value.argmax(0).tolist()]  # the point nearest each node
    inverted = (jacobian < -1e-9 * width**element.dim).sum(0)
    return int((2 * inverted >= len(jacobian)).sum())


def _distinct(index: Tensor) -> Tensor:
    """The first of each set of cells that have the same nodes, in any order."""
    rows = index.cpu().numpy()
    # Sorting a hash is many times faster than sorting the rows, and leaves few to compare.
    salt = np.random.default_rng(0).integers(1 << 63, size=rows.max() + 1)
    key = salt[rows] @ np.ones(rows.shape[1], dtype=np.int64)
    ordered = np.sort(key)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(shared):
        return index
    keep = ~np.isin(key, shared)
    suspects = np.flatnonzero(~keep)
    _, first = np.unique(np.sort(rows[suspects]), axis=0, return_index=True)
    keep[suspects[first]] = True
    return index[torch.from_numpy(keep).to(index.device)]
