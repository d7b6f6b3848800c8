"""Figure 5 of Berner et al. (arXiv 2506.10973): train on one grid, and test on others."""

import argparse
import json
import math
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import navier_stokes_models as models
import torch
from measure import describe_machine
from navier_stokes_report import Result, plot, table
from torch import Tensor, nn
from torch_geometric.data import Data

import pygno
from pygno.datasets import NavierStokes
from pygno.files import replacing
from pygno.losses import LpLoss
from pygno.plotting.saving import check_figure_path

FACTORS = (0.5, 0.75, 1, 1.5, 2, 3, 4)  # of the training resolution
MIXED_FACTORS = (0.5, 1, 2)
SCATTERED_FACTORS = (0.5, 1, 2)  # as many points as these grids have, drawn from the finest


class Flows(NamedTuple):
    """Forces and vorticities, ``[samples, n]``, on one set of points."""

    force: Tensor
    vorticity: Tensor
    pos: Tensor
    quad_weight: Tensor

    def batch(self, index: Tensor, device: str) -> Data:
        return Data(
            self.force[index].view(-1, 1),
            y=self.vorticity[index].view(-1, 1),
            pos=self.pos.repeat(len(index), 1),
            quad_weight=self.quad_weight.repeat(len(index)),
            batch=torch.arange(len(index)).repeat_interleave(len(self.pos)),
        ).to(device)

    def scattered(self, points: int) -> "Flows":
        """A random subset, with the weights of its Voronoi cells on the torus."""
        kept = torch.randperm(len(self.pos), generator=torch.Generator().manual_seed(0))[:points]
        shifts = torch.cartesian_prod(*[torch.tensor([0.0, 1, -1])] * 2).double()
        images = (self.pos[kept] + shifts.unsqueeze(1)).flatten(0, 1)
        weight = pygno.from_points(images, "voronoi").quad_weight[:points].float()
        return Flows(self.force[:, kept], self.vorticity[:, kept], self.pos[kept], weight)


def dataset(args: argparse.Namespace, factor: float, is_test: bool) -> NavierStokes:
    return NavierStokes(
        args.tests if is_test else args.samples,
        round(factor * args.resolution),
        reynolds=args.reynolds,
        time=args.time,
        seed=int(is_test),
        solver_resolution=args.solver_resolution,
        cache=args.cache,
    )


def flows(args: argparse.Namespace, factor: float, is_test: bool) -> Flows:
    samples = dataset(args, factor, is_test)
    fields = zip(*((data.force, data.vorticity) for data in samples), strict=True)
    return Flows(*map(torch.stack, fields), samples[0].pos, samples[0].quad_weight)


def solve(args: argparse.Namespace, worker: int) -> None:
    """Puts this worker's share of the solutions into the cache."""
    for samples in (dataset(args, 1, is_test) for is_test in (False, True)):
        for index in range(worker, len(samples), args.workers):
            samples.get(index)


def train(model: nn.Module, grids: list[Flows], rate: float, args: argparse.Namespace) -> None:
    """AdamW on the absolute L2 error. The rate rises for 5 % of the steps, then falls to 0."""
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=1e-4, fused=True)
    epochs = math.ceil(args.steps * args.batch_size / args.samples)
    generator = torch.Generator().manual_seed(0)
    order = torch.cat([torch.randperm(args.samples, generator=generator) for _ in range(epochs)])
    for step, index in enumerate(order.split(args.batch_size)[: args.steps]):
        data, done = grids[step % len(grids)].batch(index, args.device), (step + 0.5) / args.steps
        optimizer.param_groups[0]["lr"] = rate * min(done / 0.05, (1 - done) / 0.95)
        optimizer.zero_grad()
        LpLoss()(model(data), data.y, data.quad_weight, data.batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


@torch.no_grad()
def mean_error(model: nn.Module, tests: Flows, device: str) -> float:
    relative, total = LpLoss(relative=True), 0.0
    for index in torch.arange(len(tests.force)).split(max(1, 2**16 // len(tests.pos))):
        data = tests.batch(index, device)
        total += len(index) * float(relative(model(data), data.y, data.quad_weight, data.batch))
    return total / len(tests.force)


def run(args: argparse.Namespace, name: str) -> list[Result]:
    torch.manual_seed(args.seed)
    sizes = args.parameters, args.resolution, args.modes, args.kernel
    model = models.build(name, *sizes).to(args.device)
    grids = [flows(args, f, False) for f in (MIXED_FACTORS if name == models.MIXED else [1])]
    start = time.monotonic()
    train(model, grids, args.rate or models.RATES[name], args)
    seconds = time.monotonic() - start

    tests = [flows(args, factor, True) for factor in FACTORS]
    error_there = mean_error(model.eval(), tests[FACTORS.index(1)], args.device)
    print(f"trained {name} to {100 * error_there:.1f} % in {seconds:.0f} s", flush=True)
    clouds = [tests[-1].scattered(round(f * args.resolution) ** 2) for f in SCATTERED_FACTORS]
    results = []
    for label, variant in models.variants(name, model, args.resolution).items():
        error = partial(mean_error, variant.to(args.device), device=args.device)
        on_grids = [(math.isqrt(len(grid.pos)), error(grid)) for grid in tests]
        takes_clouds = not isinstance(variant, models.OnImages)
        on_clouds = [(len(cloud.pos), error(cloud)) for cloud in clouds if takes_clouds]
        results.append(Result(label, models.count_parameters(model), seconds, on_grids, on_clouds))
    return results


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--resolution", type=int, default=32, help="of the training grid, a multiple of 32")
    add("--samples", type=int, default=2000, help="to train on")
    add("--tests", type=int, default=64, help="new problems, on every grid")
    add("--reynolds", type=float, default=2000, help="on the unit torus")
    add("--time", type=float, default=2, help="at which the vorticity is predicted")
    add("--solver-resolution", type=int, default=64, help="of the data")
    add("--parameters", type=int, default=500_000, help="real ones, in each model")
    add("--modes", type=int, default=8, help="wavenumbers below this are kept")
    add("--kernel", type=int, default=5, help="the side of the U-Net's kernels, odd")
    add("--steps", type=int, default=2500, help="of training, for each model")
    add("--batch-size", type=int, default=8, help="samples in a step")
    add("--rate", type=float, help="the peak learning rate, if not each model's own")
    add("--seed", type=int, default=0, help="of the models' first weights")
    add("--models", nargs="+", choices=models.RATES, default=[*models.RATES], metavar="NAME")
    add("--device", default="cpu", help="or cuda")
    add("--workers", type=int, default=2, help="processes, which share the cores or the GPU")
    add("--cache", type=Path, default=Path("build/data"), help="keeps the solutions")
    add("--plot", type=Path, default=Path("build/navier_stokes.png"), help="and a .json beside it")
    args = parser.parse_args(arguments)
    if args.resolution < 32 or args.resolution % 32 or args.kernel % 2 == 0:
        parser.error("the U-Net needs a --resolution that 32 divides, and an odd --kernel.")
    return args


def main(arguments: list[str] | None = None) -> None:
    args, start = parse(arguments), time.monotonic()
    args.plot.parent.mkdir(parents=True, exist_ok=True)
    check_figure_path(args.plot)
    print(describe_machine(args.device), flush=True)
    threads = max(1, torch.get_num_threads() // args.workers)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for the workers, NumPy's threads included
    results: list[Result] = []
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(solve, args), range(args.workers)))
        print(f"solved the flows in {time.monotonic() - start:.0f} s", flush=True)
        for rows in pool.map(partial(run, args), args.models):
            results += rows
            record = {"version": 1, "flags": vars(args), "results": [r._asdict() for r in results]}
            with replacing(args.plot.with_suffix(".json")) as draft:
                draft.write_text(json.dumps(record, default=str, indent=1))
    plot(results, args.resolution, args.plot)
    print(f"\n{table(results)}\n\nin all {(time.monotonic() - start) / 60:.0f} minutes")


if __name__ == "__main__":
    main()
