"""A finite-element solution on curved quadratic triangles, evaluated anywhere."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

_CANDIDATES = 12


@dataclass(frozen=True)
class Solution:
    """A piecewise quadratic function.

    Attributes:
        nodes: Complex coordinates, ``[n]``: the mesh's own nodes, then those on its sides.
        cells: The three corners of each cell, then the nodes on the sides 01, 12, 20, ``[6, m]``.
        values: At the nodes, ``[n, ...]``.
    """

    nodes: np.ndarray
    cells: np.ndarray
    values: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The values at complex points. One just outside the mesh extends the cell beside it."""
        cells = self.cells[:, self._locate(z)]
        nodes, straight = self.nodes[cells], z
        for _ in range(8):  # finds the point of the straight triangle that the curving moves to z
            shapes = _shape_functions(_barycentric(nodes[:3], straight))
            straight = straight + z - (shapes * nodes).sum(0)
        return np.einsum("kn,kn...->n...", shapes, self.values[cells])

    def _locate(self, z: np.ndarray) -> np.ndarray:
        """Of the cells near each point, the one that it is deepest in."""
        corners = self.nodes[self.cells[:3]]
        centers = corners.mean(0)
        tree = KDTree(np.column_stack([centers.real, centers.imag]))
        _, near = tree.query(np.column_stack([z.real, z.imag]), _CANDIDATES)
        depth = _barycentric(corners[:, near], z[:, None]).min(0)
        return near[np.arange(len(z)), depth.argmax(1)]


def _barycentric(corners: np.ndarray, z: np.ndarray) -> np.ndarray:
    offset = corners - z
    areas = (offset[[1, 2, 0]].conj() * offset[[2, 0, 1]]).imag
    return areas / areas.sum(0)


def _shape_functions(at: np.ndarray) -> np.ndarray:
    return np.concatenate([at * (2 * at - 1), 4 * at * at[[1, 2, 0]]])
