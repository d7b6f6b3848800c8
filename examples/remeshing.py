"""A transformer that ignores quadrature weights learns its meshes, and fails on others.

The same model learns the solution of Poisson's equation on the unit square twice: with every
weight set to one, which is plain attention, and with the true weights. Both are then tested on new
meshes like those of the training, and on these with their left third refined twice.
"""

import argparse
import math

import torch
from scipy.spatial import Delaunay
from torch_geometric.data import Batch, Data

import pygno

MODES = torch.cartesian_prod(torch.arange(1, 3), torch.arange(1, 3))


def mesh() -> Data:
    """A grid of 10 x 10 to 13 x 13 nodes, whose inner nodes are moved at random."""
    line = torch.linspace(0, 1, int(torch.randint(10, 14, ())))
    grid = torch.cartesian_prod(line, line)
    jitter = (torch.rand_like(grid) - 0.5) * line[1] * ((grid > 0) & (grid < 1))
    pos = grid + jitter / 2
    return pygno.from_cells(pos, {"triangle": Delaunay(pos.numpy()).simplices})


def problems(meshes: list[Data], amplitudes: torch.Tensor) -> Batch:
    """A source x and the exact solution y of -Δy = 2π² x, which is zero on the boundary."""
    samples = []
    for data, amplitude in zip(meshes, amplitudes, strict=True):
        waves = amplitude * torch.sin(math.pi * MODES * data.pos[:, None]).prod(-1)
        x, y = waves.sum(1, keepdim=True), waves @ (2 / MODES.square().sum(1, keepdim=True))
        samples.append(Data(x=x, y=y, pos=data.pos, quad_weight=data.quad_weight))
    return Batch.from_data_list(samples)


def relative_error(model: torch.nn.Module, batch: Batch, weighted: bool) -> torch.Tensor:
    """The L2 error, always with the true weights. Only what the model is told differs."""
    weight = batch.quad_weight if weighted else torch.ones_like(batch.quad_weight)
    out = model(Data(x=batch.x, pos=batch.pos, quad_weight=weight, batch=batch.batch))
    error, size = (batch.quad_weight @ f[:, 0].square() for f in (out - batch.y, batch.y))
    return (error / size).sqrt()


def train(meshes: list[Data], steps: int, weighted: bool) -> torch.nn.Module:
    torch.manual_seed(1)
    model = pygno.models.TransformerNO(1, 1, 2, channels=32, heads=2, depth=2, decoder=False)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for _ in range(steps):
        chosen = [meshes[k] for k in torch.randperm(len(meshes))[:8]]
        optimizer.zero_grad()
        relative_error(model, problems(chosen, torch.randn(8, len(MODES))), weighted).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500, help="of training, for each model")
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    training, new = [mesh() for _ in range(32)], [mesh() for _ in range(16)]
    refine = pygno.transforms.Refine(2, region=((0, 0), (1 / 3, 1)))
    amplitudes = torch.randn(len(new), len(MODES))
    tests = problems(new, amplitudes), problems([refine(data) for data in new], amplitudes)

    print("                  new meshes   left third refined")
    for name, weighted in (("without weights", False), ("with weights", True)):
        model = train(training, steps, weighted)
        with torch.no_grad():
            plain, refined = (relative_error(model, batch, weighted) for batch in tests)
        print(f"{name:16}{plain:12.1%}{refined:21.1%}")


if __name__ == "__main__":
    main()
