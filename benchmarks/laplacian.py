"""A training step on the Laplacian of a mollified GNO, beside nested autograd."""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import torch
from measure import HEADER, Contenders, compare, describe_machine
from peers import kernel_network
from torch import Tensor, nn

import pygno
from pygno.nn import GNOConv

Field = Callable[[Tensor], Tensor]


def nested_laplacian(u: Field, query: Tensor) -> Tensor:
    y = query.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(u(y).sum(), y, create_graph=True)
    return sum(
        torch.autograd.grad(gradient[:, k].sum(), y, create_graph=True)[0][:, k, None]
        for k in range(y.shape[1])
    )


def gather_scatter(layer: GNOConv, x: Tensor, pos: Tensor, edges: Tensor, y: Tensor) -> Tensor:
    source, query = edges
    offset = (pos[source] - y[query]) / layer.radius
    q = offset.square().sum(1, keepdim=True)
    messages = (1 - q) ** 3 * (1 + 3 * q) / 55 * kernel_network(layer)(offset) * x[source]
    return x.new_zeros(len(y), x.shape[1]).index_add(0, query, messages)


def gno_block(layer: GNOConv, x: Tensor, pos: Tensor, repaired: bool) -> Field:
    """neuraloperator's block on torch-scatter, or with ``index_add`` in its place."""
    from neuralop.layers import integral_transform
    from neuralop.layers.gno_block import GNOBlock

    class Kernel(nn.Sequential):
        in_channels, out_channels = 2 * layer.dim, layer.out_channels

        def forward(self, ends: Tensor) -> Tensor:
            source, query = ends.chunk(2, dim=-1)
            return super().forward((source - query) / layer.radius)

    def octic(squared: Tensor) -> Tensor:
        q = squared / layer.radius**2
        return (1 - q) ** 3 * (1 + 3 * q) / 55

    def index_add(messages: Tensor, ptr: Tensor, **_: object) -> Tensor:
        out = messages.new_zeros(1, ptr.shape[1] - 1, messages.shape[2])
        return out.index_add(1, torch.repeat_interleave(ptr[0].diff()), messages)

    block = GNOBlock(
        layer.in_channels,
        layer.out_channels,
        layer.dim,
        layer.radius,
        weighting_fn=octic,
        pos_embedding_type=None,
        channel_mlp=Kernel(*kernel_network(layer)),
        use_open3d_neighbor_search=False,
    )

    def field(y: Tensor) -> Tensor:
        reduce = index_add if repaired else integral_transform.segment_csr
        with patch.object(integral_transform, "segment_csr", reduce):
            return block(pos, y, x[None])[0]

    return field


def contenders(dim: int, points: int) -> Contenders:
    """Those whose Laplacian and gradients are right."""
    radius = (55 / (points * {2: math.pi, 3: 4 * math.pi / 3}[dim])) ** (1 / dim)
    pos, query, x = torch.rand(points, dim), torch.rand(points, dim), torch.randn(points, 32)
    weight, edges = torch.full((points,), 1 / 55), pygno.radius_graph((pos, query), radius)
    layer = GNOConv(32, 32, dim, radius, mollifier="octic", normalize=False)
    head = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1, bias=False))

    def step(field: Field, laplacian: Callable[[Field, Tensor], Tensor]) -> list[Tensor]:
        result = radius**2 * laplacian(lambda y: head(field(y)), query)
        loss = (result - 1).square().mean()
        leaves = [*layer.parameters(), *head.parameters()]
        return [result, *torch.autograd.grad(loss, leaves, materialize_grads=True)]

    peers = {"gather and scatter": partial(gather_scatter, layer, x, pos, edges.as_tensor())}
    if find_spec("neuralop") and find_spec("torch_scatter"):
        peers["GNOBlock"] = gno_block(layer, x, pos, repaired=False)
        peers["GNOBlock on index_add"] = gno_block(layer, x, pos, repaired=True)
    ours = partial(step, lambda y: layer(x, (pos, y), weight), pygno.calculus.laplacian)
    expected, found = ours(), {"pygno": ours}

    h = 1e-4 * radius * torch.eye(dim, dtype=torch.float64)
    with torch.no_grad():
        stencil = torch.cat([h, -h, 0 * h[:1]])[:, None] + query[:200]
        u = head.double()(layer.double()(x.double(), (pos, stencil.flatten(0, 1)), weight))
        differences = (u.view(-1, 200, 1)[:-1] - u[-200:]).sum(0) / 1e-8
    nn.ModuleList([layer, head]).float()
    assert error(expected[0][:200], differences) < 1e-3

    for name, field in peers.items():
        run = partial(step, field, nested_laplacian)
        errors = list(map(error, run(), expected))
        if max(errors) < 0.01:
            found[name] = run
        else:
            off = f"its Laplacian is {errors[0]:.1%} off, and a gradient {max(errors[1:]):.0%}"
            print(f"{name} is not timed: {off}.", file=sys.stderr)
    return found


def error(found: Tensor, expected: Tensor) -> float:
    return ((found - expected).norm() / expected.norm()).item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=4000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_machine("cpu"), HEADER, sep="\n\n")
    for dim in (2, 3):
        torch.manual_seed(0)
        compare(f"Laplacian, {dim}-D", contenders(dim, arguments.points), arguments.repeats)
