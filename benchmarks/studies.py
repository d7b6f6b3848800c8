"""The default model on design studies, beside its peers in the same time.

The folder holds the studies by name, each with its ``train`` and ``test``.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import baselines
import numpy as np
import study_peers
import torch
from measure import describe_machine
from torch import Tensor

import pygno
from pygno.training import Surrogate
from pygno.training.data.case import Case
from pygno.training.data.schema import CELLS, NODES, Location
from pygno.training.data.study import Study

Values = dict[str, Tensor]
Figures = dict[str, float]


def percent(found: Tensor, truth: Tensor, weight: Tensor | float = 1.0) -> float:
    error, size = (f.reshape(len(f), -1).square().sum(1) * weight for f in (found - truth, truth))
    return 100 * float(error.sum() / size.sum()) ** 0.5


def coefficients(found: Values, truth: Values) -> Figures:
    return {name: float((found[name] - truth[name]).abs()) for name in ("CL", "CD")}


def transonic(case: Case, found: Values, truth: Values) -> Figures:
    """No patch is named, so the wall is the boundary within three chords of the nose."""
    is_wall = case.walls.corners[:, 0].norm(dim=1) < 3
    ends, length = (
        case.walls.nodes[is_wall],
        case.walls.corners[is_wall].diff(dim=1).norm(dim=(1, 2)),
    )
    pressures = found["Pressure_Coefficient"], truth["Pressure_Coefficient"]
    return {
        "wall %": percent(*(p[ends].mean(1) for p in pressures), length),
        "pressure %": percent(*pressures),
        "velocity %": percent(found["Velocity"], truth["Velocity"]),
    } | coefficients(found, truth)


def rans(case: Case, found: Values, truth: Values) -> Figures:
    _, length = case.points(Location("cells", "wall"))
    return {
        "wall %": percent(found["wall/p"], truth["wall/p"], length),
        "pressure %": percent(found["p"], truth["p"]),
        "velocity %": percent(found["U"], truth["U"]),
    } | coefficients(found, truth)


def von_mises(values: Values) -> Tensor:
    if "von_mises" in values:
        return values["von_mises"]
    normal, shear = values["stress"].split(3, 1)
    deviator = normal - normal.mean(1, keepdim=True)
    return (1.5 * deviator.square().sum(1) + 3 * shear.square().sum(1)).sqrt()


def bracket(case: Case, found: Values, truth: Values) -> Figures:
    volume, stresses = case.points(NODES)[1], (von_mises(found), case.data.von_mises)
    bias = 100 * float(stresses[0].max() / stresses[1].max() - 1)
    return {
        "stress %": percent(*stresses, volume),
        "displacement %": percent(found["displacement"], truth["displacement"], volume),
        "peak %": abs(bias),
        "its bias %": bias,
    }


def airfrans(_: Case, found: Values, truth: Values) -> Figures:
    return {"mean square": float((found["cp"] - truth["cp"]).square().mean())}


class Task(NamedTuple):
    """``table`` holds the columns that a Gaussian process reads: those of the shape too."""

    folder: str
    inputs: str
    targets: str
    score: Callable[[Case, Values, Values], Figures]
    table: str = ""
    linear_in: str = ""
    seconds: float = 240


AIRFOIL, LOAD = "aoa camber camber_at thickness", "Fx Fy Fz"
TASKS = {
    "transonic": Task(
        "transonic", "mach aoa", "Pressure_Coefficient Velocity CL CD", transonic, f"mach {AIRFOIL}"
    ),
    "rans": Task("rans", "Re aoa", "p U wall/p CL CD", rans, f"Re {AIRFOIL}"),
    "bracket": Task(
        "bracket",
        f"{LOAD} fixed bore",
        "displacement von_mises",
        bracket,
        f"{LOAD} fillet hole thickness length",
    ),
    "bracket-linear": Task(
        "bracket", f"{LOAD} fixed bore", "displacement stress", bracket, linear_in=LOAD
    ),
    "airfrans": Task("airfrans", "Re", "cp", airfrans, seconds=120),
}
PROCESS = "Gaussian process"
PEERS = {
    "unweighted attention": (partial(baselines.UnweightedAttention, channels=64, depth=4), 0.008),
    "neuraloperator GINO": (baselines.PeerGINO, 0.025),
}


def trained(name: str, task: Task, root: Path, run: Path, **settings: Any) -> Surrogate:
    """A finished run is loaded."""
    names = {key: getattr(task, key).split() for key in ("inputs", "targets", "linear_in")}
    if name in PEERS:
        kind, rate = PEERS[name]
        model = study_peers.Factory(kind, len({"CL", "CD"} & {*names["targets"]}))
        settings |= {"model": model, "batch_size": 4, "max_points": 512, "learning_rate": rate}
    return pygno.training.train(root / task.folder / "train", run, resume=True, **names, **settings)


def on_split_cells(model: Surrogate, case: Case, parameters: dict[str, Any]) -> Values:
    """Predicts with every edge halved. The old nodes remain, and a cell has its children's mean."""
    count = len(case.points(CELLS)[1])
    case.data.cell_parent = torch.arange(count)
    whole, split = Case(case.data), Case(pygno.transforms.Refine()(case.data))
    found = model.outputs(split.data, parameters)
    for name, values in found.items():
        at = case.describe(name, is_input=False).location
        if at.support == "cells":
            weight, parent = split.points(at)[1], split.mesh(at.patch).cell_parent
            rows = torch.column_stack([torch.ones_like(weight), values]) * weight[:, None]
            sums = rows.new_zeros(count, rows.shape[1]).index_add(0, parent, rows)
            found[name] = (sums[:, 1:] / sums[:, :1])[whole.mesh(at.patch).cell_parent]
        elif at.support == "nodes":
            found[name] = values[: case.data.num_nodes]
    return found


@torch.no_grad()
def mean_figures(model: Surrogate, task: Task, root: Path, is_split: bool = False) -> Figures:
    study, cases = Study(root / task.folder / "test", None, False, model.dim), []
    for index in range(len(study)):
        with study.opened(index, model.inputs + model.targets, model.dim) as case:
            given = {key: value for key, value in case.row.items() if key in model.inputs}
            found = (
                on_split_cells(model, case, given) if is_split else model.outputs(case.data, given)
            )
            truth = {}
            for field in (case.describe(name, is_input=False) for name in model.targets):
                truth[field.name] = case.values(field, field.location)[:, 0].squeeze(1)
                values = found[field.name].reshape(truth[field.name].shape)
                values[case.points(field.location)[1] == 0] = 0  # the faces of patches
                found[field.name] = values
            cases.append(task.score(case, found, truth))
    return {key: statistics.fmean(case[key] for case in cases) for key in cases[0]}


def process_figures(task: Task, root: Path) -> Figures:
    """A peak has kinks, and a rough kernel halves its leave-one-out error."""

    def fitted(column: str, smoothness: float = math.inf) -> Any:
        table = root / task.folder, task.table.split()
        return study_peers.gaussian_process(*table, column, smoothness)

    if task.score is not bracket:
        return {name: np.abs(np.subtract(*fitted(name))).mean() for name in ("CL", "CD")}
    bias = 100 * (np.divide(*fitted("peak_stress", 1.5)) - 1)
    return {"peak %": np.abs(bias).mean(), "its bias %": bias.mean()}


def rows(study: str, args: argparse.Namespace) -> Iterator[tuple[str, Figures]]:
    task = TASKS[study]
    for name in args.models:
        if name == PROCESS:
            yield from [(name, process_figures(task, args.folder))] if task.table else []
            continue
        for seconds in args.seconds or [task.seconds]:
            run = args.runs / f"{study} {name} {seconds:g} {args.seed}".replace(" ", "_")
            settings = {"max_seconds": seconds, "seed": args.seed, "compile": args.compile}
            model = trained(name, task, args.folder, run, **settings)
            yield f"{name}, {seconds:g} s", mean_figures(model, task, args.folder)
            if name not in PEERS:
                yield "the same, on split cells", mean_figures(model, task, args.folder, True)


def main() -> None:
    models = ["pygno", *PEERS, PROCESS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--seconds", nargs="+", type=float, help="a run for each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--runs", type=Path, default=Path("build/studies"), help="kept, and reused")
    args = parser.parse_args()
    print(describe_machine("cuda" if torch.cuda.is_available() else "cpu"))
    for name in args.studies:
        columns: list[str] = []
        for label, figures in rows(name, args):
            if not columns:
                columns = [*figures]
                print(f"\n| {name} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
            cells = (f"{figures[key]:.3g}" if key in figures else "" for key in columns)
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
