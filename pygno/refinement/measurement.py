"""Runs an operator on both families of meshes and keeps what the verdict needs."""

import itertools
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from pygno.mesh.subdivision import Mesh
from pygno.ops.graph.search import count_neighbors
from pygno.quadrature.cells.weights import cell_weights
from pygno.refinement.domain import StudyRegion, cell_cost, cell_widths, choose_domain
from pygno.refinement.families import families, patchwork
from pygno.refinement.receptive_field import Probe, probes, raised, response, unresolved_fraction
from pygno.refinement.repetition import counting_effect, repetition_gap
from pygno.refinement.subject import StudiedOperator
from pygno.refinement.waves import RandomWaves
from pygno.refinement.weights import GivenWeights

# One function can hit a zero of the leading error term by chance; two hardly do.
_FUNCTIONS = 2
_PROBES = 3
# A channel below this fraction of the largest is raised to it, lest other units hide its faults.
_FAINTEST = 0.05


@dataclass(frozen=True)
class Measurement:
    """Outputs are flat and scaled so that their Euclidean norm is the L2 norm over the domain.

    Attributes:
        uniform: The output on each level of the uniform family, ``[levels + 1, v]``.
        graded: The same for the graded family.
        given: The output on level 0 with the user's own weights, ``[v]``.
        scatter: How far a second run, with other random numbers and another order of the nodes,
            is from the first: on level 0, and on the last level but one.
        repetition: What listing half of the nodes twice changes, on each level but the last,
            and on three if they fit.
        counting: The relative change from listing a single point more often.
        variation: The least range of a channel that is not constant, relative to its size.
        reach: The size of the receptive field at each probe, ``[levels + 1, probes]``.
        nodes: The number of nodes on each uniform level.
        unresolved: The fraction of the domain whose cells are larger than the receptive field.
        rounding: The relative difference that rounding alone may cause.
        spacing: The widest cell of level 0.
        narrow: Whether a part was studied that holds none of the operator's balls in full.
        thinning: How far thinning its sources moves the last uniform output, if it thins any.
    """

    uniform: Tensor
    graded: Tensor
    given: Tensor
    scatter: Tensor
    repetition: Tensor
    counting: float
    variation: float
    reach: Tensor
    nodes: list[int]
    unresolved: float
    rounding: float
    spacing: float
    narrow: bool
    thinning: float | None


def measure(
    subject: StudiedOperator,
    mesh: Mesh,
    weights: GivenWeights | None,
    channels: int,
    levels: int,
    max_nodes: int,
    seed: int,
) -> Measurement:
    generator = Generator().manual_seed(seed)
    domain, uniform, graded = _within_budget(subject, mesh, levels, max_nodes, generator)
    # On a small patch, a function of the whole domain would be constant to within rounding.
    wavelength = 2 * min(mesh.extent, 4 * domain.mesh.extent)
    waves = RandomWaves(domain.mesh.pos, wavelength, _FUNCTIONS * channels, generator)
    balls = probes(domain, _PROBES, generator)
    seeds = itertools.count(seed)

    def run(mesh: Mesh, weight: Tensor | None = None) -> Tensor:
        functions = torch.stack(waves(mesh.pos).split(channels, dim=1))
        return _flat(subject(mesh, functions, domain.queries, next(seeds), weight), domain)

    def run_and_perturb(mesh: Mesh, height: float = 1) -> tuple[Tensor, list[float]]:
        smooth = waves(mesh.pos).split(channels, dim=1)
        bases = [i % _FUNCTIONS for i in range(len(balls))]
        perturbed = [
            raised(smooth[i], height * b.inside(mesh)) for i, b in zip(bases, balls, strict=True)
        ]
        groups = [domain.queries, *(ball.witnesses(mesh, subject.max_observed) for ball in balls)]
        rows, inverse = torch.cat(groups).unique(return_inverse=True)
        out = subject(mesh, torch.stack([*smooth, *perturbed]), rows, next(seeds))
        queries, *witnesses = inverse.split([len(group) for group in groups])
        reach = [
            ball.reach(mesh, rows[at], response(out[i, at], after[at], subject.eps))
            for i, ball, at, after in zip(bases, balls, witnesses, out[_FUNCTIONS:], strict=True)
        ]
        return _flat(out[:_FUNCTIONS, queries], domain), reach

    first = subject(
        domain.mesh, torch.stack(waves(domain.mesh.pos).split(channels, 1)), domain.queries, seed
    ).flatten(0, 1)
    size, spread = first.abs().amax(0), first.amax(0) - first.amin(0)
    subject.gain = (_FAINTEST * size.max() / size).nan_to_num(1, 1).clamp(min=1)
    outputs, reach = zip(*map(run_and_perturb, uniform), strict=True)
    if len({len(out) for out in outputs}) > 1:
        raise ValueError("operator must return the same number of channels on every mesh.")
    if not any(reach[-1]) and any(map(any, reach)):
        # The raised nodes of a coarse mesh weigh more. A quadrature answers the same push again.
        height = 1.5 * max(_loss_of_weight(ball, uniform) for ball in balls)
        reach = (*reach[:-1], run_and_perturb(uniform[-1], height)[1])
    field = patchwork(domain.mesh, generator)
    level = field(domain.mesh.centroids()).mean()
    masks = [(m, field(m.pos) > level) for m in uniform[: max(levels, 3)]]
    masks = masks[:levels] + [(m, own) for m, own in masks[levels:] if (1 + own).sum() <= max_nodes]
    repetition = [repetition_gap(run, m, own) for m, own in masks]
    coarse = uniform[max(1, levels - 2)]
    thinning = None
    if subject.thinned:
        subject.thins = True
        thinning, subject.thins = float((run(uniform[-1]) - outputs[-1]).norm()), False
    return Measurement(
        uniform=torch.stack(outputs),
        graded=torch.stack([outputs[0], *map(run, graded[1:])]),
        scatter=torch.stack([run(uniform[i]) - outputs[i] for i in (0, -2)]).norm(dim=1),
        given=outputs[0] if weights is None else run(domain.mesh, weights.on(domain.mesh)),
        repetition=torch.tensor(repetition, dtype=torch.float64),
        counting=counting_effect(subject, domain.mesh, waves, channels, float(outputs[0].norm())),
        variation=float((spread / size).where(spread > 8 * subject.eps * size, 1).min()),
        reach=torch.tensor(reach, dtype=torch.float64),
        nodes=[len(m.pos) for m in uniform],
        unresolved=unresolved_fraction(subject, domain, coarse, waves, channels, seed),
        rounding=256 * subject.eps + subject.blur(domain.mesh),
        spacing=float(cell_widths(domain.mesh).max()),
        narrow=subject.ball is not None and not _holds_a_ball(domain, mesh, subject.ball),
        thinning=thinning,
    )


def _loss_of_weight(ball: Probe, meshes: list[Mesh]) -> float:
    """The most that the nodes in a ball weigh on any mesh, over their weight on the last."""
    inside = [float(cell_weights(m.pos, m.cells)[ball.inside(m)].sum()) for m in meshes]
    return max(inside) / inside[-1]


def _holds_a_ball(domain: StudyRegion, whole: Mesh, radius: float) -> bool:
    if domain.mesh.num_cells == whole.num_cells:
        return True
    centres = domain.mesh.pos[domain.queries]
    kept, full = (count_neighbors((m.pos, centres), radius) for m in (domain.mesh, whole))
    return bool((kept == full).any())


def _flat(out: Tensor, domain: StudyRegion) -> Tensor:
    return (out * domain.fraction.sqrt().unsqueeze(1)).flatten()


def _within_budget(
    subject: StudiedOperator, mesh: Mesh, levels: int, max_nodes: int, generator: Generator
) -> tuple[StudyRegion, list[Mesh], list[Mesh]]:
    """The domain and its two families, with at most ``max_nodes`` nodes on any level."""
    capacity = max_nodes * 0.5 ** (mesh.dim * levels)
    while True:
        domain = choose_domain(mesh, capacity, subject.max_queries, subject.radius, generator)
        uniform, graded = families(domain.mesh, levels, generator)
        excess = len(uniform[-1].pos) / max_nodes
        if excess <= 1:
            return domain, uniform, graded
        # The estimate leaves out the boundary, which adds nodes of its own.
        capacity = float(cell_cost(domain.mesh).sum()) / (1.02 * excess)
