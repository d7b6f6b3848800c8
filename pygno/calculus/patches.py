"""The points around each query that a fit reads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pygno.calculus.parts import Part
from pygno.cells.elements import ELEMENTS
from pygno.quadrature.cells.linear import CHAINS, chain_links

_ROWS = 4096  # in a block


class Patches(NamedTuple):
    """``r`` queries, with ``k`` sources each and how much these count, ``[r, k]``."""

    queries: Tensor
    sources: Tensor
    emphasis: Tensor


class Rings:
    """The nodes within a few cells of the node nearest to a query. They never cross a wall."""

    thinnest = 1e-7  # A patch may be this much thinner than long, as in a boundary layer.

    def __init__(self, part: Part, degree: int) -> None:
        self.levels, nodes = degree + 2, len(part.balls.source_pos)
        cells = scipy.sparse.vstack([_incidence(*block, nodes) for block in part.cells.items()])
        self._adjacent = (cells.T @ cells).tocsr()
        self._centre = torch.arange(len(part.balls.query_pos))
        for sources, queries in part.samples:
            apart = queries[~torch.isin(queries, sources)] if part.is_at_nodes else queries
            if len(apart):
                self._centre[apart] = sources[part.nearest(part.tree(sources), apart, 1)[1][:, 0]]

    def patches(self, queries: Tensor, level: int) -> Iterator[Patches]:
        reach = self._adjacent[self._centre[queries].numpy()]
        for _ in range(level):
            reach = reach @ self._adjacent
        ptr, index = (torch.from_numpy(x).long() for x in (reach.indptr, reach.indices))
        for size in ptr.diff().unique().tolist():
            for rows in (ptr.diff() == size).nonzero().squeeze(1).split(_ROWS):
                sources = index.unfold(0, size, 1)[ptr[rows]]
                yield Patches(queries[rows], sources, torch.ones_like(sources, dtype=torch.float64))


class Nearest:
    """The points nearest to a query. The last counts for nothing, so that ties do not matter."""

    thinnest = 0.03  # A thinner patch is taken for points in a line or plane, and is widened.
    levels = 5

    def __init__(self, part: Part, terms: int) -> None:
        self._part, self._least = part, 3 * terms
        self._trees = [part.tree(sources) for sources, _ in part.samples]

    def patches(self, queries: Tensor, level: int) -> Iterator[Patches]:
        wanted = self._least * 2**level
        is_asked = torch.zeros(len(self._part.balls.query_pos), dtype=torch.bool)
        is_asked[queries] = True
        for tree, (sources, own) in zip(self._trees, self._part.samples, strict=True):
            for rows in filter(len, own[is_asked[own]].split(_ROWS >> level)):
                distance, index = self._part.nearest(tree, rows, min(wanted, tree.n))
                reach = distance[:, -1:] if wanted <= tree.n else torch.inf
                emphasis = (1 - (distance / reach).nan_to_num(0) ** 2) ** 2
                # Points that are all equally far still say something.
                yield Patches(rows, sources[index], emphasis + (emphasis.amax(1, True) < 1e-6))

    def is_flat(self) -> bool:
        """Whether most points of a sample, judged by a few, have their neighbours in a plane."""
        for tree in self._trees:
            if tree.n >= 4 * self._least:
                some = tree.data[np.lexsort(tree.data.T)[:: max(1, tree.n // 128)]]
                near = tree.data[tree.query(some, 4 * tree.m)[1]] - some[:, None]
                for axis, length in enumerate(self._part.balls.period or ()):
                    if length:
                        near[..., axis] -= length * np.round(near[..., axis] / length)
                spread = np.linalg.svd(near - near.mean(1, keepdims=True), compute_uv=False)
                if (spread[:, -1] < 0.2 * spread[:, 0]).mean() > 0.75:
                    return True
        return False


def _incidence(name: str, index: Tensor, nodes: int) -> scipy.sparse.csr_array:
    if ELEMENTS[name].shape in CHAINS:
        index = chain_links(index, ELEMENTS[name]).flatten(0, 1)
    ptr = np.arange(0, index.numel() + 1, index.shape[1])
    entries = np.ones(index.numel(), dtype=bool), index.flatten().numpy().copy(), ptr
    return scipy.sparse.csr_array(entries, shape=(len(index), nodes))
