"""How far an operator sees, measured by changing its input."""

import math
from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor

from pygno.mesh.subdivision import Mesh
from pygno.refinement.domain import StudyRegion, cell_widths
from pygno.refinement.families import zoom
from pygno.refinement.subject import StudiedOperator
from pygno.refinement.waves import RandomWaves

# A response counts if it is this fraction of the strongest one outside the perturbed ball.
_FAINT = 0.01


@dataclass
class Probe:
    """A ball, fixed in space, in which the input is raised.

    The reach is the distance from the ball to the farthest output that responds. Outputs inside
    the ball are ignored, so a skip connection does not hide the integral beside it.
    """

    centre: Tensor
    size: float
    farthest: int | None = None

    def inside(self, mesh: Mesh) -> Tensor:
        return (mesh.pos - self.centre).norm(dim=1) <= self.size

    def witnesses(self, mesh: Mesh, count: int) -> Tensor:
        """Nodes outside the ball, at distances that grow geometrically."""
        distance = (mesh.pos - self.centre).norm(dim=1)
        nodes = distance.argsort()[int((distance <= self.size).sum()) :]
        if len(nodes) <= count:
            return nodes
        nodes = nodes[(torch.logspace(0, math.log10(len(nodes)), count) - 0.5).long()]
        # Asking the last level's farthest witness again keeps a fixed field from seeming to shrink.
        known = torch.tensor([] if self.farthest is None else [self.farthest], dtype=torch.long)
        return torch.cat([nodes, known]).unique()

    def reach(self, mesh: Mesh, witnesses: Tensor, response: Tensor) -> float:
        """From the size of the response ``[w]`` at each of the witnesses."""
        if not (response > 0).any():
            return 0.0
        heard = witnesses[response > _FAINT * response.nan_to_num().max()]
        distance, _ = KDTree(mesh.pos[self.inside(mesh)].numpy()).query(mesh.pos[heard].numpy())
        self.farthest = int(heard[distance.argmax()])
        return float(distance.max())


def probes(domain: StudyRegion, count: int, generator: torch.Generator) -> list[Probe]:
    """Balls about half a cell wide around some of the queries."""
    pos = domain.mesh.pos
    nodes = domain.queries[
        domain.fraction.multinomial(min(count, len(domain.fraction)), generator=generator)
    ]
    sizes = (0.27 * cell_width(domain.mesh, node) for node in nodes)
    return [Probe(pos[node], size) for node, size in zip(nodes, sizes, strict=True)]


def cell_width(mesh: Mesh, node: Tensor) -> float:
    """The median distance from a node to the others in its cells."""
    around = torch.cat([c[(c == node).any(1)].flatten() for c in mesh.cells.values()]).unique()
    return float((mesh.pos[around[around != node]] - mesh.pos[node]).norm(dim=1).median())


def raised(x: Tensor, height: Tensor) -> Tensor:
    """``x`` plus a multiple of ``height``, ``[n]``, that differs between the channels."""
    return x + height.unsqueeze(1) * torch.linspace(2, 1, x.size(1), dtype=x.dtype)


def response(before: Tensor, after: Tensor, eps: float) -> Tensor:
    """The size of the change in each row of outputs, or zero where rounding could explain it."""
    change = (after - before).norm(dim=-1)
    return change.where(change > 4 * eps * before.norm(dim=-1), 0)


def unresolved_fraction(
    subject: StudiedOperator,
    domain: StudyRegion,
    mesh: Mesh,
    waves: RandomWaves,
    channels: int,
    seed: int,
) -> float:
    """The fraction of the domain where the receptive field is too small for ``mesh`` to show.

    There the operator seems pointwise, and so seems to converge. A far finer mesh around the
    node tells the two apart: a pointwise map stays deaf to its neighbours. An operator that is
    known to use a ball narrower than the cells needs no such test, however small the ball is.
    """

    def hears(mesh: Mesh, nodes: Tensor) -> Tensor:
        x = waves(mesh.pos)[:, :channels]
        # Uneven, so as not to cancel in a derivative; large and of both signs, to pass a ReLU.
        height = 4 + 4 * torch.rand(len(x), generator=torch.Generator().manual_seed(seed))
        others = height.index_fill(0, nodes, 0)
        out = subject(mesh, torch.stack([x, raised(x, others), raised(x, -others)]), nodes, seed)
        return (response(out[0], out[1:], subject.eps) > 0).any(0)

    deaf = ~hears(mesh, domain.queries)
    if not deaf.any():
        return 0.0
    if subject.ball is not None and subject.ball < cell_widths(mesh).max():
        return float(domain.fraction[deaf].sum())
    suspects = domain.queries[deaf][domain.fraction[deaf].argsort(descending=True)[:3]]
    pointwise = not hears(zoom(domain.mesh, suspects), suspects).any()
    return 0.0 if pointwise else float(domain.fraction[deaf].sum())
