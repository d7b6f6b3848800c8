"""One pass over the examples, which finds their faults, their statistics and their scales."""

import math
import statistics
import warnings
from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.integrals import Measure
from pygno.quadrature.coarsening import coarsen
from pygno.training.config import Domain, Statistics
from pygno.training.examples import Example, Examples
from pygno.transforms.attributes import bounding_box

SAME_STEP = 1.05  # the most that the ratio of two time steps may be
_NAMED = 5  # faulty samples in one message
_PROBES = 512  # nodes at which the spacing is measured
_SHAPES = 8  # meshes that decide the cell size


@dataclass(frozen=True)
class Survey:
    """What the training examples say of the model that suits them.

    Attributes:
        cell: The side of the cells of a lattice that sums up a sample in a few hundred points.
        grading: How many times finer the finest tenth of the nodes is than most of the domain.
        nodes: Those of the largest mesh.
    """

    x: Statistics
    y: Statistics
    domain: Domain
    cell: float
    grading: float
    nodes: int


def survey(examples: Examples, members: list[int]) -> Survey:
    """Reads every example, and describes the members. Raises one error for all faulty ones."""
    rows, faults, wanted = [], [], set(members)
    steps: dict[float, str] = {}
    for index in range(len(examples)):
        try:
            example = examples[index]
        except ValueError as error:
            faults.append(str(error))
        else:
            rows += [_row(example, examples.samples.is_series)] if index in wanted else []
            steps |= dict.fromkeys(example.time_steps, examples.names[index])
    if faults:
        more = f" And {len(faults) - _NAMED:,} more." * (len(faults) > _NAMED)
        count = f"{len(faults):,} of {len(examples):,} samples are faulty. " * (len(faults) > 1)
        raise ValueError(count + " ".join(faults[:_NAMED]) + more)

    x, y, box, measure, spacings, nodes = map(torch.stack, zip(*rows, strict=True))
    low, high = box[:, 0].amin(0), box[:, 1].amax(0)
    if (side := float((high - low).max())) == 0:
        raise ValueError("all the nodes lie at one point.")
    meshes = [examples[i].mesh for i in members[:: math.ceil(len(members) / _SHAPES)]]
    wide, fine = spacings.median(0).values.tolist()
    cell = min(max(_cell(meshes, low, side), 1.25 * wide), side / 4)
    fill = _occupied(meshes, low, cell) * (cell / side) ** len(low)
    measures = [float(measure.min()), float(measure.max())]
    domain = Domain(
        low.tolist(), high.tolist(), measures, float(spacings[:, 0].max()), fill, _time_step(steps)
    )
    grading = max(1.0, wide / fine) if fine else 1.0
    return Survey(_pooled(x), _pooled(y), domain, cell, grading, int(nodes.max()))


def spacing(pos: Tensor, quad_weight: Tensor) -> tuple[float, float]:
    """The distance between nodes that 90 % of the domain stays below, and 10 % of the nodes.

    It is that to a node's 2 d nearest, in d dimensions, so a row of close nodes does not hide
    the gap to the next row.
    """
    pos, weight = pos[quad_weight > 0].detach().cpu(), quad_weight[quad_weight > 0].detach().cpu()
    marks = (torch.arange(_PROBES, dtype=torch.float64) + 0.5) / _PROBES
    by_weight = torch.searchsorted((weight.double() / weight.sum()).cumsum(0), marks)
    probes = torch.stack([by_weight, (marks * len(pos)).long()]).clamp(max=len(pos) - 1)
    tree = KDTree(pos.numpy(), balanced_tree=False, compact_nodes=False)
    distance, _ = tree.query(pos[probes].numpy(), [min(2 * pos.shape[1] + 1, len(pos))])
    wide, fine = torch.from_numpy(distance)
    return float(wide.quantile(0.9)), float(fine.quantile(0.1))


def _time_step(steps: dict[float, str]) -> float | None:
    """From the name of a sample for each step that occurs."""
    if not steps:
        return None
    if (long := max(steps)) > SAME_STEP * (short := min(steps)):
        warnings.warn(
            f"the time steps differ, from {short:g} in {steps[short]} to {long:g} in "
            f"{steps[long]}, but the model takes them for equal. Write them at one interval.",
            stacklevel=1,
        )
    return statistics.median(steps)


def _row(example: Example, is_series: bool) -> tuple[Tensor, ...]:
    mesh, x, y = example.mesh, example.x, example.y
    if is_series:
        x, y = torch.cat([x, y], -1), y.diff(dim=1)
    return (
        _moments(x, example.importance),
        _moments(y, example.importance),
        torch.stack(bounding_box(mesh)),
        mesh.quad_weight.sum(),
        torch.tensor(spacing(mesh.pos, mesh.quad_weight), dtype=torch.float64),
        torch.tensor(len(mesh.pos)),
    )


def _moments(values: Tensor, quad_weight: Tensor) -> Tensor:
    """The mean, variance, least and greatest of each channel over space and time, ``[4, c]``."""
    measure, f = Measure(quad_weight, None), values.transpose(0, 1)
    mean = measure.mean(f).mean((0, 1))
    variance = measure.mean((f - mean).square()).mean((0, 1))
    present = values[quad_weight > 0]
    return torch.stack([mean, variance, present.amin((0, 1)), present.amax((0, 1))])


def _pooled(moments: Tensor) -> Statistics:
    """Each sample counts once."""
    means, variances, least, most = moments.unbind(1)
    mean, least, most = means.mean(0), least.amin(0), most.amax(0)
    # Averaging a constant cell field leaves rounding, which standardising would blow up.
    varies = most - least > 1e-12 * mean.abs()
    std = (variances + (means - mean).square()).mean(0).sqrt() * varies
    return Statistics(*(row.tolist() for row in (mean.clamp(least, most), std, least, most)))


def _cell(meshes: list[Data], low: Tensor, side: float) -> float:
    """By counting cells, which suits solids, surfaces and thin parts alike."""
    wanted, cell = 256 if len(low) < 3 else 512, side / 4
    while cell > side / 64 and _occupied(meshes, low, cell / 1.1) <= 1.1 * wanted:
        cell /= 1.1
    return cell


def _occupied(meshes: list[Data], low: Tensor, cell: float) -> float:
    clouds = (coarsen(mesh.pos - low, mesh.quad_weight, cell) for mesh in meshes)
    return statistics.mean(int(cloud.quad_weight.count_nonzero()) for cloud in clouds)
