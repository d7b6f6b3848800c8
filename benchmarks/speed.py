"""pygno beside its peers, in one run. docs/benchmarks.md describes the workloads."""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from measure import HEADER, Contenders, compare, describe_machine
from peers import GatherScatter, neuraloperator, transformer_conv
from scipy.spatial import cKDTree
from torch import Tensor, nn

import pygno


def cloud(points: int, device: str) -> tuple[Tensor, float]:
    """Uniform points in the unit cube, and the radius whose ball holds 55 of them."""
    return torch.rand(points, 3, device=device), (55 / (points * 4 * math.pi / 3)) ** (1 / 3)


def step(
    forward: Callable[[Tensor], Tensor], layer: nn.Module, x: Tensor, grad: Tensor
) -> Callable[[], list[Tensor]]:
    """Forward and backward, to the input and the layer's parameters."""

    def run() -> list[Tensor]:
        out = forward(x)
        return [out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], grad)]

    return run


def warm_up(contenders: Contenders) -> list[Any]:
    """Each one's result. A peer that the GPU has no room for is dropped."""
    results = []
    for name, run in list(contenders.items()):
        try:
            results.append(run())
        except torch.OutOfMemoryError:
            if name.startswith("pygno"):
                raise
            print(f"{name} ran out of memory.", file=sys.stderr)
            del contenders[name]
    return results


def assert_close(ours: list[Tensor], theirs: list[Tensor]) -> None:
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=1e-3 * a.abs().max().item())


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

    contenders = {name: step(forward, layer, x, grad) for name, forward in forwards.items()}
    ours, *others = warm_up(contenders)
    for results in others:
        assert_close(ours, results)
    return contenders


def local_attention(points: int, device: str) -> Contenders:
    pos, radius = cloud(points, device)
    quad_weight = torch.full((points,), 1 / points, device=device)
    x = torch.randn(points, 64, device=device, requires_grad=True)
    grad = torch.randn_like(x)
    layer, plain = (
        pygno.nn.LocalAttention(64, 4, 3, radius, position=position).to(device)
        for position in (True, False)
    )
    edge_index = pygno.radius_graph(pos, radius)
    edges, pyg = edge_index.as_tensor(), transformer_conv(plain)
    compiled = torch.compile(pyg, dynamic=False)

    def pygno_step(layer: nn.Module) -> Callable[[], list[Tensor]]:
        return step(lambda x: layer(x, pos, quad_weight, edge_index=edge_index), layer, x, grad)

    contenders = {
        "pygno": pygno_step(layer),
        "pygno, no position term": pygno_step(plain),
        "TransformerConv": step(lambda x: plain.out(pyg(x, edges)), plain, x, grad),
        "TransformerConv, compiled": step(lambda x: plain.out(compiled(x, edges)), plain, x, grad),
    }
    _, ours, *others = warm_up(contenders)
    for results in others:
        assert_close(ours[:2], results[:2])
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

    contenders: Contenders = {"pygno": lambda: pygno.radius_graph(pos, radius).shape[1]}
    if find_spec("torch_cluster"):
        contenders["torch-cluster"] = cluster
    if device == "cpu":
        contenders["SciPy"] = scipy
    ours, *others = warm_up(contenders)
    # torch-cluster measures in float32, which decides a few pairs differently.
    assert all(abs(edges - ours) <= 1e-5 * ours for edges in others), (ours, others)
    return contenders


# Each workload's points on a CPU and on a GPU, and how to set it up.
WORKLOADS: dict[str, tuple[int, int, Callable[[int, str], Contenders]]] = {
    "diagonal": (20_000, 200_000, partial(integral, "diagonal")),
    "full": (4_000, 40_000, partial(integral, "full")),
    "shared": (20_000, 50_000, partial(integral, "diagonal", functions=(8,))),
    "local attention": (20_000, 200_000, local_attention),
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
