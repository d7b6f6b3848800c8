"""Random quadrature points in a mesh's cells, so that a model cannot learn where its nodes are."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.barycentric import as_simplices
from pygno.mesh.cells import dim_of, domain_of


class Jitter:
    """Moves each node to a uniformly random point of its barycentric dual cell.

    On simplices that cell's measure is the node's weight, so the integral of every piecewise
    linear function is right on average. A node of a cloud stays where it is.
    """

    def __init__(self, mesh: Data) -> None:
        nodes = torch.arange(len(mesh.pos))
        simplices = as_simplices(domain_of(mesh), mesh.pos) if dim_of(mesh) else nodes[:, None]
        edges = mesh.pos[simplices[:, 1:]] - mesh.pos[simplices[:, :1]]
        measure, corners = (
            torch.linalg.det(edges @ edges.mT).clamp(min=0).sqrt(),
            simplices.shape[1],
        )

        # A node without a simplex gets one whose corners are all that node.
        alone = nodes[_totals(simplices, measure, len(nodes)) == 0]
        self.simplices = torch.cat([simplices, alone[:, None].expand(-1, corners)])
        measure = torch.cat([measure, measure.new_ones(len(alone))])
        node, self.corner = self.simplices.flatten().sort(stable=True)
        # From i to i + 1 along the corners at node i.
        total = _totals(self.simplices, measure, len(nodes))
        self.running = (measure[self.corner // corners] / total[node]).cumsum(0)

    def __call__(self, nodes: Tensor, *values: Tensor) -> list[Tensor]:
        """Each of the values ``[n, ...]``, interpolated to one new point for each of ``nodes``."""
        corners = self.simplices.shape[1]
        at = torch.searchsorted(self.running, nodes + torch.rand(len(nodes), dtype=torch.float64))
        corner = self.corner[at.clamp(max=len(self.corner) - 1)].unsqueeze(1)
        # Uniform in the simplex, and then turned until the node's own coordinate is the largest.
        share = torch.empty(len(nodes), corners, dtype=torch.float64).exponential_()
        turned = (torch.arange(corners) + share.argmax(1, keepdim=True) - corner) % corners
        share = (share / share.sum(1, keepdim=True)).gather(1, turned)
        simplex = self.simplices[corner[:, 0] // corners]
        return [torch.einsum("nk,nk...->n...", share, value[simplex]) for value in values]


def _totals(simplices: Tensor, measure: Tensor, nodes: int) -> Tensor:
    return simplices.flatten().bincount(measure.repeat_interleave(simplices.shape[1]), nodes)
