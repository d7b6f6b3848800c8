"""pygno beside its peers, in one run. docs/benchmarks.md describes the workloads."""

import argparse
import math
from collections.abc import Callable

import torch
from measure import HEADER, Contenders, compare, describe_machine
from peers import GatherScatter, neuraloperator
from scipy.spatial import cKDTree
from torch import Tensor

import pygno


def cloud(points: int) -> tuple[Tensor, float]:
    """Uniform points in the unit cube, and the radius whose ball holds 55 of them."""
    return torch.rand(points, 3), (55 / (points * 4 * math.pi / 3)) ** (1 / 3)


def integral(kernel: str, points: int, functions: tuple[int, ...] = ()) -> Contenders:
    pos, radius = cloud(points)
    quad_weight = torch.full((points,), 1 / points)
    x = torch.randn(*functions, points, 32, requires_grad=True)
    grad = torch.randn_like(x)
    layer = pygno.nn.GNOConv(32, 32, 3, radius, kernel=kernel)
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
    if kernel == "diagonal":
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


def search(points: int) -> Contenders:
    import torch_cluster

    pos, radius = cloud(points)

    def scipy() -> int:
        tree = cKDTree(pos.numpy())
        return len(tree.sparse_distance_matrix(tree, radius, output_type="ndarray"))

    contenders = {
        "pygno": lambda: pygno.radius_graph(pos, radius).shape[1],
        "torch-cluster": lambda: torch_cluster.radius(
            pos, pos, radius, max_num_neighbors=points
        ).shape[1],
        "SciPy": scipy,
    }
    ours, *others = (run() for run in contenders.values())
    # torch-cluster measures in float32, which decides a few pairs differently.
    assert all(abs(edges - ours) <= 1e-5 * ours for edges in others), (ours, others)
    return contenders


WORKLOADS: dict[str, Callable[[], Contenders]] = {
    "diagonal": lambda: integral("diagonal", 20_000),
    "full": lambda: integral("full", 4_000),
    "shared": lambda: integral("diagonal", 20_000, functions=(8,)),
    "search": lambda: search(200_000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print(describe_machine(), HEADER, sep="\n\n")
    for name in arguments.only:
        torch.manual_seed(0)
        compare(name, WORKLOADS[name](), arguments.repeats)
