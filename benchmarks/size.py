"""Trained models on millions of points. Each case is a process of its own, for its peak memory."""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from measure import describe_machine
from torch_geometric.data import Data

import pygno
from pygno.losses import LpLoss
from pygno.nn import thin_sources

# The options of each model, and the most points that it predicts on.
MODELS = {
    "boundary": ({}, 10_000_000),
    "multiscale": ({}, 10_000_000),
    "gino": ({}, 10_000_000),
    "gno": ({"thin": 0.5}, 1_000_000),
}
TRAINING_POINTS = 1_000_000


def problem(points: int, seed: int) -> Data:
    """On random points of the unit cube, u is a plus its mean over the cube."""
    generator = torch.Generator().manual_seed(seed)
    level, *slope = torch.rand(4, generator=generator)
    pos, slope = torch.rand(points, 3, generator=generator), torch.stack(slope)
    a = level + torch.sin(torch.pi * pos) @ slope
    u = a + level + 2 / torch.pi * slope.sum()
    return Data(pos=pos, quad_weight=torch.full((points,), 1 / points), a=a, u=u)


def predict(model: pygno.training.Surrogate, data: Data) -> torch.Tensor:
    return model.predict(data).u_pred.unsqueeze(1)


def training_step(model: pygno.training.Surrogate, data: Data) -> torch.Tensor:
    optimizer, out = torch.optim.Adam(model.parameters(), 1e-6), model(data)
    optimizer.zero_grad()
    LpLoss(relative=True)(out, data.u.unsqueeze(1), data.quad_weight).backward()
    optimizer.step()
    return out.detach()


def measure(run: Path, task: str, points: int) -> tuple[float, float, float]:
    """The seconds, the peak GB of the whole process, and the relative L2 error."""
    model, data, times = pygno.load_model(run), problem(points, 1000), []
    work = predict if task == "predict" else training_step
    work(model, problem(10_000, 1000))
    for _ in range(3 if points <= TRAINING_POINTS else 1):
        start = time.perf_counter()
        out = work(model, data)
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return statistics.median(times), peak, float((out[:, 0] - data.u).norm() / data.u.norm())


def thinning_errors() -> None:
    """What the refinement study reports, as the mean over some untrained layers."""
    print("| fraction | sources in a ball | coarsened | sampled |\n|--:|--:|--:|--:|")
    mesh = pygno.from_points(pygno.quadrature.tensor_grid([21, 21]).pos)
    torch.manual_seed(0)
    layers = [pygno.nn.GNOConv(4, 4, 2, 0.2, mollifier="quartic") for _ in range(3)]
    for fraction in (0.5, 0.25, 0.125):
        errors = [
            statistics.fmean(
                pygno.refinement_study(
                    thin_sources(layer, fraction, method=method), mesh
                ).thinning_error
                for layer in layers
            )
            for method in ("coarsen", "sample")
        ]
        cells = " | ".join(f"{100 * error:.2g} %" for error in errors)
        print(f"| {fraction} | {torch.pi / fraction**2:.0f} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    names = parser.parse_args().only
    print(describe_machine("cpu"), end="\n\n")
    thinning_errors()
    print()
    print(
        "| model | task | points | seconds | peak GB | error | a tenth of them, seconds | ratio |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    context, samples = multiprocessing.get_context("spawn"), [problem(2000, k) for k in range(40)]
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            run, (options, most) = Path(folder, name), MODELS[name]
            settings = {"model": name, "options": options, "max_steps": 100, "batch_size": 2}
            pygno.training.train(samples, run, inputs="a", targets="u", **settings)
            for task, points in (("predict", most), ("training step", TRAINING_POINTS)):
                with ProcessPoolExecutor(1, context) as pool:
                    tenth = pool.submit(measure, run, task, points // 10).result()[0]
                    seconds, peak, error = pool.submit(measure, run, task, points).result()
                print(
                    f"| {name} | {task} | {points:,} | {seconds:.3g} | {peak:.1f} "
                    f"| {100 * error:.1f} % | {tenth:.3g} | {seconds / tenth:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
