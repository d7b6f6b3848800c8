"""The user's own quadrature weights, where they are not those that the cells give."""

from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh.subdivision import Mesh
from pygno.quadrature.cells.weights import cell_weights
from pygno.refinement.domain import cell_widths, stored_domain

# Fractions of the total weight: what rounding may move, and what a cloud's hull may miss.
_SAME_WEIGHTS = 1e-3
_SAME_DOMAIN = 0.1


@dataclass(frozen=True)
class GivenWeights:
    """Weights as multiples of those from the cells, so that they carry over to a part of a mesh.

    Attributes:
        pos: The nodes of the whole mesh, ``[n, d]``.
        factor: The multiple at each of them, ``[n]``.
        total: The sum of the given weights, as a multiple of the measure of the cells.
        from_cells: Whether they are those of the data's own cells, which had to be cut.
    """

    pos: Tensor
    factor: Tensor
    total: float
    from_cells: bool

    def on(self, part: Mesh) -> Tensor:
        return cell_weights(part.pos, part.cells) * self.factor[_nearest(self.pos, part.pos)[1]]

    def notes(self) -> list[str]:
        if self.from_cells:
            return []
        notes = [
            "The data's quad_weight is not what its cells (or a cloud's Delaunay simplices) give. "
            "The error is for that quad_weight; the levels use the cells."
        ]
        if abs(self.total - 1) > _SAME_DOMAIN:
            notes.append(
                f"quad_weight adds up to {self.total:.3g} times the measure of those cells, so the "
                "limit may belong to another domain. Compute stale weights again; for a surface "
                "or a domain with holes, give its cells to pygno.from_cells."
            )
        return notes


def given_weights(data: Data, mesh: Mesh) -> GivenWeights | None:
    """The weights of ``data`` on its mesh, or ``None`` if they add nothing to its cells."""
    weight, pos = getattr(data, "quad_weight", None), data.pos.detach().cpu().double()
    if weight is None or len(mesh.pos) > len(pos):  # a single cell has been halved already
        return None
    fits = isinstance(weight, Tensor) and weight.shape == (len(pos),)
    if not (fits and weight.isfinite().all() and (weight >= 0).all()):
        raise ValueError(
            f"data.quad_weight must be [{len(pos)}], finite and not negative. Compute it again "
            "with pygno.from_cells or pygno.from_points, or delete it."
        )
    given, own = weight.detach().cpu().double(), cell_weights(mesh.pos, mesh.cells)
    if not torch.equal(pos, mesh.pos):
        given, own = _by_place(pos, given, mesh, own)
    if (given - own).abs().sum() <= _SAME_WEIGHTS * own.sum():
        return None
    place = _nearest(mesh.pos, mesh.pos)[1]
    factor = (place.bincount(given) / place.bincount(own))[place].nan_to_num(1, posinf=1)
    return GivenWeights(mesh.pos, factor, float(given.sum() / own.sum()), _come_from_cells(data))


def _come_from_cells(data: Data) -> bool:
    if not (cells := stored_domain(data)):
        return False
    own = cell_weights(data.pos.detach().cpu(), cells)
    return bool((data.quad_weight.detach().cpu() - own).abs().sum() <= _SAME_WEIGHTS * own.sum())


def _by_place(pos: Tensor, weight: Tensor, mesh: Mesh, own: Tensor) -> tuple[Tensor, Tensor]:
    """Both sets of weights, summed over the points at each place of a mesh that omits some."""
    distance, node = _nearest(mesh.pos, pos)
    given = node.bincount(weight * (distance == 0), minlength=len(own))
    own = _nearest(mesh.pos, mesh.pos)[1].bincount(own, minlength=len(own))
    omitted = pos[(distance > 0) & (weight > 0)]
    if len(omitted):
        # Along the cut through a large cloud the cells are not the cloud's, and prove nothing.
        cut = mesh.least(_nearest(omitted, mesh.pos)[0]) < 2 * cell_widths(mesh)
        for index in mesh.select(cut).cells.values():
            given[index] = own[index]
    return given, own


def _nearest(points: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    distance, index = KDTree(points.numpy(), balanced_tree=False).query(queries.numpy())
    return torch.from_numpy(distance), torch.from_numpy(index)
