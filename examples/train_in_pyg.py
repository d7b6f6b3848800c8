"""Train GNOConv in a plain PyG pipeline on many different meshes, and test it on finer ones.

The operator to learn is the heat flow on the periodic unit square, which damps a wave of
wavenumber k by exp(-t |k|²).
"""

import math

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import Sequential

import pygno

RADIUS, TIME = 0.3, 0.003


def sample(points: int) -> Data:
    """Random waves before and after the flow, on a random mesh that is denser in one corner."""
    line = torch.linspace(0, 1, round(points**0.5))
    grid = torch.cartesian_prod(line, line)
    jitter = (torch.rand_like(grid) - 0.5) * line[1] * ((grid > 0) & (grid < 1))
    data = pygno.from_points((grid + jitter) ** (1 + torch.rand(2) / 2))
    wavenumber, phase = 2 * math.pi * torch.randint(-2, 3, (2, 8)), 2 * math.pi * torch.rand(8)
    waves = torch.cos(data.pos @ wavenumber + phase) / 2
    data.x = waves.sum(1, keepdim=True)
    data.y = waves @ torch.exp(-TIME * wavenumber.square().sum(0))[:, None]
    return data


def relative_error(model: torch.nn.Module, batch: Data) -> torch.Tensor:
    """The L2 error, which like the layers is an integral and so needs the weights."""
    out = model(batch.x, batch.pos, batch.quad_weight, batch.batch, batch.edge_index)
    error, size = (batch.quad_weight @ f[:, 0].square() for f in (out - batch.y, batch.y))
    return (error / size).sqrt()


def loader(meshes: int, points: int) -> DataLoader:
    add_edges = pygno.transforms.RadiusGraph(RADIUS, period=1)
    sizes = torch.randint(points, 2 * points, (meshes,)).tolist()
    samples = [add_edges(sample(size)) for size in sizes]
    return DataLoader(samples, batch_size=4, shuffle=True, num_workers=2)


def main() -> None:
    torch.manual_seed(0)
    call = "x, pos, quad_weight, batch, edge_index"
    options = {"dim": 2, "radius": RADIUS, "period": 1, "hidden": (32, 32), "mollifier": "quartic"}
    model = Sequential(
        call,
        [
            (pygno.nn.GNOConv(1, 16, **options), f"{call} -> x"),
            torch.nn.GELU(),
            (pygno.nn.GNOConv(16, 1, **options), f"{call} -> x"),
        ],
    )

    epochs, train = 12, loader(meshes=48, points=300)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(train))
    for _ in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            relative_error(model, batch).backward()
            optimizer.step()
            schedule.step()

    with torch.no_grad():
        for points in (300, 1500):
            errors = torch.stack([relative_error(model, batch) for batch in loader(8, points)])
            print(f"new meshes of {points} to {2 * points} points: error {errors.mean():.1%}")


if __name__ == "__main__":
    main()
