"""Error against resolution, for models that were trained equally long on 1,000-node meshes."""

import argparse
import itertools
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import baselines
import torch
from measure import describe_machine
from torch import Tensor
from torch_geometric.data import Data

import pygno
from pygno.datasets import Darcy, Elasticity
from pygno.plotting.saving import check_figure_path, save
from pygno.refinement.figure import COLORS, label_axes, log_axis, new_figure
from pygno.transforms import SelectFields

PROBLEMS = {
    "darcy": (Darcy, ["coefficient", "boundary_distance"], "u"),
    "elasticity": (Elasticity, ["stiffness", "boundary_distance"], "displacement"),
}
NODES, GRADING, SOLVER_NODES = (1000, 4000, 16_000, 64_000), 8, 16_000
MESHES = [(nodes, grading) for grading in (1, GRADING) for nodes in NODES[grading > 1 :]]
OURS = {
    "BoundaryNO": "boundary",
    "MultiScaleGNO": "multiscale",
    "GINO": "gino",
    "TransformerNO": "transformer",
    "GNO": "gno",
}
# Each with the best of the learning rates 0.003, 0.01 and 0.025.
PEERS = {
    "nearest-neighbour GNN": (baselines.NeighborGNN, 0.01),
    "unweighted attention": (baselines.UnweightedAttention, 0.025),
    "neuraloperator GINO": (baselines.PeerGINO, 0.025),
}
GNO_NODES = 16_000  # Beyond this its graph has over a hundred million edges.

Predictor = Callable[[Data], Tensor]


def trained(name: str, samples: list[Data], seconds: float) -> Predictor:
    model, rate = PEERS.get(name) or (OURS[name], None)
    with tempfile.TemporaryDirectory() as run:
        train = partial(pygno.training.train, samples, run, inputs="x", targets="y", validation=0)
        return train(model=model, learning_rate=rate, max_seconds=seconds)


@torch.no_grad()
def mean_error(model: Predictor, samples: list[Data]) -> float:
    relative = pygno.losses.LpLoss(relative=True)
    return sum(float(relative(model(d), d.y, d.quad_weight)) for d in samples) / len(samples)


def plot(errors: dict[str, dict[tuple[int, int], float]], path: Path) -> None:
    figure = new_figure(height=4.2)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    titles = {1: "Uniform meshes", GRADING: f"Meshes graded {GRADING} to 1"}
    for axes, (grading, title) in zip(panels, titles.items(), strict=True):
        for color, (name, row) in zip(itertools.cycle(COLORS), errors.items()):
            points = [(nodes, error) for (nodes, g), error in row.items() if g == grading]
            axes.plot(
                *zip(*points, strict=True), "o-" if name in OURS else "s--", color=color, label=name
            )
        axes.set_xscale("log")
        axes.set_xticks(NODES, [f"{nodes:,}" for nodes in NODES])
        axes.set_xticks([], minor=True)
        label_axes(axes, title, "nodes", "relative L2 error" * (grading == 1))
    for axes in panels:
        log_axis(axes, percent=True)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", choices=PROBLEMS, default="darcy")
    parser.add_argument("--models", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--seconds", type=float, default=120, help="of training, for each model")
    parser.add_argument("--samples", type=int, default=500, help="to train on")
    parser.add_argument("--tests", type=int, default=8, help="new problems, on every mesh")
    parser.add_argument("--cache", type=Path, default=Path("build/data"))
    parser.add_argument("--plot", type=Path, default=Path("build/resolution.png"))
    args = parser.parse_args()

    kind, inputs, target = PROBLEMS[args.problem]
    dataset = partial(kind, cache=args.cache, transform=SelectFields(inputs, target))
    samples = list(dataset(args.samples, NODES[0]))
    check_figure_path(args.plot)
    tests = {
        (nodes, grading): list(
            dataset(args.tests, nodes, grading=grading, seed=1, solver_nodes=SOLVER_NODES)
        )
        for nodes, grading in MESHES
    }

    print(f"{describe_machine('cpu')}; {args.problem}, {args.seconds:g} s for each model\n")
    print("| model |", *(f"{n:,}{', graded' * (g > 1)} |" for n, g in MESHES), "worst / first |")
    print("|---|" + "--:|" * (len(MESHES) + 1))
    errors = {}
    for name in args.models:
        model, most = trained(name, samples, args.seconds), GNO_NODES if name == "GNO" else math.inf
        row = errors[name] = {
            mesh: mean_error(model, tests[mesh]) for mesh in MESHES if mesh[0] <= most
        }
        cells = (f"{100 * row[mesh]:.2f} % |" if mesh in row else "|" for mesh in MESHES)
        print(f"| {name} |", *cells, f"{max(row.values()) / row[MESHES[0]]:.2f} |", flush=True)
    plot(errors, args.plot)


if __name__ == "__main__":
    main()
