"""Weights from cells: each node gets the integral of its shape function."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pygno.cells.elements import ELEMENTS, Element, family_name
from pygno.quadrature.cells.elements import gauss_rule, simplex
from pygno.quadrature.cells.isoparametric import shape_integrals
from pygno.quadrature.cells.linear import CHAINS, as_blocks, chain_links
from pygno.quadrature.cells.linear import linear_cells as linear_cells
from pygno.quadrature.cells.polygons import polygon_shares
from pygno.quadrature.cells.polyhedra import polyhedron_shares
from pygno.quadrature.orders import converges

# Nodes or quadrature points in one pass: few enough to stay in the cache, and for torch to use
# one thread. On a busy machine, thousands of short parallel steps each wait for a core.
_CHUNK = 32_000


def domain_cells(cells: Mapping[str, Any]) -> dict[str, Tensor]:
    """The blocks that make up the domain: the cells of the highest dimension, each once."""
    blocks = as_blocks(cells)
    dim = max((ELEMENTS[name].dim for name in blocks), default=0)
    domain = {}
    for name, index in blocks.items():
        if ELEMENTS[name].dim == dim > 0:
            keep = distinct(index, ELEMENTS[name])
            domain[name] = index if keep.all() else index[keep]
    return domain


@converges(cells=2, quadratic_simplices=2, quadratic_boxes=4)
def cell_weights(pos: Tensor, domain: Mapping[str, Tensor]) -> Tensor:
    r""":math:`\Delta_i = \int N_i` over the cells of ``domain``, ``[n]``, in float64."""
    weight = node_weights(pos, domain)
    if not weight.sum() > 0:
        raise ValueError(
            f"the {' and '.join(dict.fromkeys(map(family_name, domain)))} cells have no length, "
            "area or volume. Check the coordinates and the order of each cell's nodes."
        )
    return weight


def node_weights(pos: Tensor, blocks: Mapping[str, Tensor]) -> Tensor:
    """The sum of each node's shares of these cells, ``[n]``, in float64."""
    weight = pos.new_zeros(len(pos), dtype=torch.float64)
    coordinates = pos.double().T.contiguous()
    for name, index in blocks.items():
        for nodes, share in cell_shares(coordinates, name, index):
            weight.index_add_(0, nodes.view(-1), share.reshape(-1))
    return weight


def simplex_weights(pos: Tensor, index: Tensor) -> Tensor:
    """An equal share for each corner of simplices ``[m, k]`` of any dimension, ``[n]``."""
    weight = pos.new_zeros(len(pos), dtype=torch.float64)
    coordinates, rule = pos.double().T.contiguous(), simplex(index.size(1) - 1)
    for chunk in index.split(_CHUNK // index.size(1)):
        share, _ = shape_integrals([axis[chunk.T] for axis in coordinates], rule, True)
        weight.index_add_(0, chunk.T.reshape(-1), share.reshape(-1))
    return weight


def cell_shares(
    coordinates: Tensor, name: str, index: Tensor, positive: bool = True
) -> Iterator[tuple[Tensor, Tensor]]:
    """The nodes ``[k, m]`` of one run of cells after another, and their shares ``[k, m]``.

    Args:
        coordinates: ``[d, n]``, in float64.
        name: The key of the cells in ``ELEMENTS``.
        index: Their nodes, ``[cells, k]``.
        positive: Whether the shares must be positive. Otherwise they give the exact centroid.
    """
    element = ELEMENTS[name]
    if element.dim > len(coordinates) or (element.shape == "polyhedron" and len(coordinates) > 3):
        raise ValueError(
            f"{family_name(name)} cells need {element.dim} coordinates, "
            f"but pos has {len(coordinates)}."
        )
    points = 0 if element.is_free or element.dim == 0 else len(gauss_rule(element).weight)

    def shares_of(chunk: Tensor) -> tuple[Tensor, Tensor, int]:
        nodes = chunk.T.contiguous()
        axes = [axis.index_select(0, nodes.view(-1)).view(nodes.shape) for axis in coordinates]
        return nodes, *_shares(axes, chunk, element, positive)

    tangled, suspects = 0, index[:0]
    for chunk in index.split(max(_CHUNK // max(points, element.nodes), 1)):
        nodes, share, crossed = shares_of(chunk)
        tangled, suspects = tangled + crossed, chunk if crossed and not tangled else suspects
        yield nodes, share
    # A few curved cells fold where a node was snapped to a wall. With a wrong order, all do.
    if tangled > (len(index) // 100 if element.order > 1 else 0):
        while len(suspects) > 1:
            front, back = suspects.tensor_split(2)
            suspects = front if shares_of(front)[2] else back
        place = ", ".join(f"{x:.6g}" for x in coordinates[:, suspects[0]].mean(1).tolist())
        raise ValueError(
            f"{tangled:,} of {len(index):,} cells cross themselves, the first at ({place}), and so "
            f"have no weights. Mend them, or check that the nodes of each {family_name(name)} are "
            "in meshio's order."
        )


def _shares(
    axes: list[Tensor], index: Tensor, element: Element, positive: bool
) -> tuple[Tensor, int]:
    if element.dim == 0:  # points are counted
        return torch.ones_like(axes[0]), 0
    if not element.is_free:
        return shape_integrals(axes, gauss_rule(element), positive)
    if element.shape in CHAINS:
        columns = torch.arange(element.nodes, device=index.device)
        links = chain_links(columns[None], element)[0].T
        pieces = [axis[links].flatten(1) for axis in axes]
        share = shape_integrals(pieces, simplex(element.dim), positive)[0].view(links.numel(), -1)
        return torch.zeros_like(axes[0]).index_add(0, links.flatten(), share), 0
    corners = torch.stack(axes, dim=-1).transpose(0, 1)
    if element.shape == "polyhedron":
        return polyhedron_shares(corners, index, positive).T, 0
    share, tangled = polygon_shares(corners)
    return share.T, tangled


def distinct(index: Tensor, element: Element) -> Tensor:
    """A mask of the first of each set of cells that have the same nodes, in any order."""
    first = first_copies(index, element)
    return torch.from_numpy(first == np.arange(len(first))).to(index.device)


def first_copies(index: Tensor, element: Element) -> np.ndarray:
    """For each cell, the number of the first one that has the same nodes, ``[m]``."""
    rows = index.cpu().numpy()
    if element.shape in CHAINS:  # whose nodes make another cell in another order
        rows = np.where(rows[:, :1] > rows[:, -1:], rows[:, ::-1], rows)
        return np.take(*np.unique(rows, axis=0, return_index=True, return_inverse=True)[1:]).ravel()
    if element.shape == "polyhedron":  # which repeats whichever nodes its faces start at
        rows = np.sort(rows)
        rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = 0
    # Sorting a hash is many times faster than sorting the rows.
    salt = np.random.default_rng(0).integers(1 << 63, size=rows.max() + 1)
    ones = np.ones(rows.shape[1], dtype=np.int64)
    key = np.concatenate([salt[rows[i : i + _CHUNK]] @ ones for i in range(0, len(rows), _CHUNK)])
    first = np.arange(len(rows))
    ordered = np.sort(key)
    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    if not is_new.all():
        order = key.argsort()
        first[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[is_new.cumsum() - 1]
        later = np.flatnonzero(first != np.arange(len(rows)))
        collided = later[(np.sort(rows[later]) != np.sort(rows[first[later]])).any(1)]
        first[collided] = collided
    return first
