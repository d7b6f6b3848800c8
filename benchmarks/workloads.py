"""pygno and its peers, set up on the same problem. Their results are compared first."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from limits import Work, attention_work, integral_work, search_work
from measure import Contenders
from peers import GatherScatter, MatchedGINO, neuraloperator, transformer_conv
from scipy.spatial import cKDTree
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

import pygno
from pygno.losses import LpLoss
from pygno.transforms import Refine


class Workload(NamedTuple):
    contenders: Contenders  # pygno first
    edges: int
    work: Work


Geometry = Callable[[], tuple[Data, float]]
"""Makes points with their weights, and gives the radius."""


def cloud(points: int) -> tuple[Data, float]:
    """Uniform points in the unit cube, and the radius whose ball holds 55 of them."""
    data = Data(pos=torch.rand(points, 3), quad_weight=torch.full((points,), 1 / points))
    return data, (55 / (points * 4 * math.pi / 3)) ** (1 / 3)


def airfoil() -> tuple[Data, float]:
    """Refined further around the nose, so that rows hold from 1 to over 1,000 sources."""
    mesh = Refine(1)(pygno.datasets.airfoil_mesh())
    return Refine(2, region=(-0.05, 0.05))(mesh), 0.042


def torus() -> tuple[Data, float]:
    return Refine(3)(pygno.read(Path(__file__).parents[1] / "datasets/torus.off")), 0.1


def small_meshes() -> tuple[Data, float]:
    return Batch.from_data_list([pygno.from_points(torch.rand(40 + k, 2)) for k in range(64)]), 0.2


def step(
    forward: Callable[[Tensor], Tensor], layer: nn.Module, x: Tensor, grad: Tensor | None
) -> Callable[[], list[Tensor]]:
    """Forward, and with ``grad`` backward to the input and the layer's parameters."""

    def run() -> list[Tensor]:
        out = forward(x)
        return [out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], grad.to(out))]

    return torch.no_grad()(lambda: [forward(x)]) if grad is None else run


def warm_up(contenders: Contenders) -> list[Any]:
    """Each one's result. A peer that the GPU has no room for is dropped."""
    results = []
    for name, run in list(contenders.items()):
        try:
            results.append(run())
        except torch.OutOfMemoryError:
            if name == "pygno":
                raise
            print(f"{name} ran out of memory.", file=sys.stderr)
            del contenders[name]
    return results


def assert_close(ours: list[Tensor], theirs: list[Tensor]) -> None:
    tolerance = 1e-3 if torch.get_float32_matmul_precision() == "highest" else 2e-2
    for a, b in zip(ours, theirs, strict=True):
        share = 0.1 if torch.is_autocast_enabled(a.device.type) else tolerance
        torch.testing.assert_close(a.float(), b.float(), rtol=0, atol=share * a.abs().max().item())


def integral(
    geometry: Geometry,
    device: str,
    kernel: str = "diagonal",
    functions: Sequence[int] = (),
    widths: Sequence[int] = (64, 64, 32),
    train: bool = True,
) -> Workload:
    data, radius = geometry()
    pos, weight, batch = data.to(device).pos, data.quad_weight, data.batch
    *hidden, channels = widths
    x = torch.randn(*functions, len(pos), channels, device=device, requires_grad=True)
    layer = pygno.nn.GNOConv(channels, channels, pos.shape[1], radius, hidden=hidden, kernel=kernel)
    layer, edge_index = layer.to(device), pygno.radius_graph(pos, radius, batch)

    # The peers are given the normalised weights, which pygno works out on every call.
    source, query = edges = edge_index.as_tensor()
    coefficient = weight[source] / torch.bincount(query, weight[source])[query]
    pyg = GatherScatter(layer)
    compiled = torch.compile(pyg, dynamic=False)
    forwards = {
        "pygno": lambda x: layer(x, pos, weight, batch, edge_index),
        "PyG": lambda x: pyg(x, pos, edges, coefficient),
        "PyG, compiled": lambda x: compiled(x, pos, edges, coefficient),
    }
    if kernel == "diagonal" and find_spec("neuralop") and find_spec("torch_scatter"):
        forwards["neuraloperator"] = neuraloperator(layer, pos, edge_index, coefficient)

    grad = torch.randn_like(x) if train else None
    contenders = {name: step(forward, layer, x, grad) for name, forward in forwards.items()}
    ours, *others = warm_up(contenders)
    for results in others:
        assert_close(ours, results)
    work = integral_work(layer, len(pos), len(source), math.prod(functions), train)
    return Workload(contenders, len(source), work)


def local_attention(geometry: Geometry, device: str, channels: int = 64) -> Workload:
    """The peer has no weights and no position term, so it is compared with a layer without."""
    data, radius = geometry()
    pos, weight, batch = data.to(device).pos, data.quad_weight, data.batch
    x = torch.randn(len(pos), channels, device=device, requires_grad=True)
    grad = torch.randn_like(x)
    layer, plain = (
        pygno.nn.LocalAttention(channels, 4, pos.shape[1], radius, position=position).to(device)
        for position in (True, False)
    )
    edge_index = pygno.radius_graph(pos, radius, batch)
    edges, pyg = edge_index.as_tensor(), transformer_conv(plain)
    compiled = torch.compile(pyg, dynamic=False)
    contenders = {
        "pygno": step(lambda x: layer(x, pos, weight, batch, edge_index), layer, x, grad),
        "TransformerConv": step(lambda x: plain.out(pyg(x, edges)), plain, x, grad),
        "TransformerConv, compiled": step(lambda x: plain.out(compiled(x, edges)), plain, x, grad),
    }
    ones = torch.ones_like(weight)
    ours = step(lambda x: plain(x, pos, ones, batch, edge_index), plain, x, grad)()
    for results in warm_up(contenders)[1:]:
        assert_close(ours[:2], results[:2])
    return Workload(contenders, edges.shape[1], attention_work(layer, len(pos), edges.shape[1]))


def search(geometry: Geometry, device: str) -> Workload:
    data, radius = geometry()
    pos = data.pos.to(device)

    def cluster() -> int:
        import torch_cluster

        cap = len(pos) if device == "cpu" else 128  # On a GPU it allocates this for each query.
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
    return Workload(contenders, ours, search_work(len(pos), ours))


def gino_step(geometry: Geometry, device: str) -> Workload:
    """Search, forward, loss, backward and Adam. The two models are alike, but not one function."""
    data = geometry()[0].to(device)
    data.x, target = torch.randn(2, len(data.pos), 1, device=device)
    model = pygno.models.GINO(1, 1, 3, resolution=16, hidden=(64, 64))
    models: dict[str, nn.Module] = {"pygno": model}
    if find_spec("neuralop") and find_spec("torch_scatter"):
        models["neuraloperator"] = MatchedGINO(model, keep_graphs=False)
        models["neuraloperator, graphs given"] = MatchedGINO(model, keep_graphs=True)

    def train(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        LpLoss()(model(data), target, data.quad_weight).backward()
        optimizer.step()

    contenders: Contenders = {
        name: partial(train, each.to(device), torch.optim.Adam(each.parameters()))
        for name, each in models.items()
    }
    warm_up(contenders)
    grid = torch.cartesian_prod(*model._axes(data.pos.device))
    edges = 2 * pygno.radius_graph((data.pos, grid), model.radius).shape[1]
    return Workload(contenders, edges, integral_work(model.encoder, len(data.pos), edges, 1, True))
