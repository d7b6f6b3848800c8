"""pygno beside its peers, in one run. docs/benchmarks.md describes the workloads."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from measure import HEADER, Contenders, compare, describe_machine
from peers import GatherScatter, neuraloperator
from scipy.spatial import cKDTree
from torch import Tensor

import pygno


def cloud(points: int, device: str) -> tuple[Tensor, float]:
    """Uniform points in the unit cube, and the radius whose ball holds 55 of them."""
    return torch.rand(points, 3, device=device), (55 / (points * 4 * math.pi / 3)) ** (1 / 3)


def integral(kernel: str, points: int, device: str, functions: tuple[int, ...] = ()) -> Contenders:
    pos, radius = cloud(points, device)
    quad_weight = torch.full((points,), 1 / points, device=device)
    x = torch.randn(*functions, points, 32, device=device, requires_grad=True)
    grad = torch.randn_like(x)
    layer = pygno.nn.GNOConv(32, 32, 3, radius, kernel=kernel).to(device)
    edge_index = pygno.radius_graph(pos, radius)

    # The peers are given the normalised weights, which pygno works out on every call.
    edges = edge_index.as_tensor()
    coefficient = 1 / torch.bincount(edges[1])[edges[1]]
    pyg = GatherScatter(layer)
    compiled = torch.compile(pyg, dynamic=False)
    forwards = {
        "pygno": lambda x: layer(x, pos, quad_weight, edge_index=edge_index),
        "PyG": lambda x: pyg(x, pos, edges, coefficient),
        "PyG, compiled": lambda x: compiled(x, pos, edges, coefficient),
    }
    if kernel == "diagonal" and find_spec("neuralop") and find_spec("torch_scatter"):
        forwards["neuraloperator"] = neuraloperator(layer, pos, edge_index, coefficient)

    def step(forward: Callable[[Tensor], Tensor]) -> Callable[[], list[Tensor]]:
        def run() -> list[Tensor]:
            out = forward(x)
            return [out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], grad)]

        return run

    contenders = {name: step(forward) for name, forward in forwards.items()}
    ours, *others = (run() for run in contenders.values())
    for results in others:
        for mine, theirs in zip(ours, results, strict=True):
            torch.testing.assert_close(mine, theirs, rtol=0, atol=1e-3 * mine.abs().max().item())
    return contenders


def search(points: int, device: str) -> Contenders:
    pos, radius = cloud(points, device)

    def cluster() -> int:
        import torch_cluster

        cap = points if device == "cpu" else 128  # On a GPU it allocates this much for each query.
        return torch_cluster.radius(pos, pos, radius, max_num_neighbors=cap).shape[1]

    def scipy() -> int:
        tree = cKDTree(pos.numpy())
        return len(tree.sparse_distance_matrix(tree, radius, output_type="ndarray"))

    contenders: dict[str, Callable[[], int]] = {
        "pygno": lambda: pygno.radius_graph(pos, radius).shape[1]
    }
    if find_spec("torch_cluster"):
        contenders["torch-cluster"] = cluster
    if device == "cpu":
        contenders["SciPy"] = scipy
    ours, *others = (run() for run in contenders.values())
    # torch-cluster measures in float32, which decides a few pairs differently.
    assert all(abs(edges - ours) <= 1e-5 * ours for edges in others), (ours, others)
    return contenders


# Each workload's points on a CPU and on a GPU, and how to set it up.
WORKLOADS: dict[str, tuple[int, int, Callable[[int, str], Contenders]]] = {
    "diagonal": (20_000, 200_000, partial(integral, "diagonal")),
    "full": (4_000, 40_000, partial(integral, "full")),
    "shared": (20_000, 50_000, partial(integral, "diagonal", functions=(8,))),
    "search": (200_000, 1_000_000, search),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    device = arguments.device
    print(describe_machine(device), HEADER, sep="\n\n")
    for name in arguments.only:
        torch.manual_seed(0)
        cpu_points, gpu_points, set_up = WORKLOADS[name]
        compare(
            name,
            set_up(gpu_points if device == "cuda" else cpu_points, device),
            arguments.repeats,
            device,
        )
