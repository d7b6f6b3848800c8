"""Run by torchrun. Rank 0 prints, as JSON, how far each case is from one process."""

import json
import tempfile
import warnings

import torch
from layers import LAYERS
from refinement.meshes import box
from torch import distributed
from torch_geometric.data import Batch, Data

import pygno
from pygno import calculus
from pygno.distributed import backward, gather, partition, split_mesh
from pygno.losses import LossBalancer, LpLoss, ResidualLoss
from pygno.models import GINO, GNO, MultiScaleGNO
from pygno.nn import BatchNorm, GNOConv, thin_sources
from pygno.ops import chunking
from pygno.ops.graph import halo, stream


def cloud(channels, points=90):
    weight = torch.rand(points).double() / points
    weight[::17] = 0
    return Data(
        torch.randn(points, channels).double(),
        pos=torch.rand(points, 2).double(),
        quad_weight=weight,
    )


def boxes(data):
    return partition(data).n_id


def scattered_with_an_empty_rank(data):
    """No boxes, and nothing for rank 0."""
    owner = 1 + torch.arange(len(data.pos)) % (distributed.get_world_size() - 1)
    return (owner == distributed.get_rank()).nonzero().squeeze(1)


def results(layer, data, nodes, run_backward):
    """The output and the loss, the gradients at the nodes, and those of the parameters."""
    x, pos, weight = (
        v[nodes].clone().requires_grad_() for v in (data.x, data.pos, data.quad_weight)
    )
    layer.zero_grad()
    out = layer(torch.stack([x, x.square()]), pos, weight)
    target = data.pos[nodes, :1].expand_as(out)
    loss = (
        LpLoss(relative=True)(out, target, weight) + calculus.norm(out, weight, p=torch.inf).sum()
    )
    run_backward(loss)
    at_nodes = [
        out.movedim(-2, 0),
        *(torch.zeros_like(v) if v.grad is None else v.grad for v in (x, pos, weight)),
    ]
    return at_nodes, [loss, *(p.grad for p in layer.parameters() if p.grad is not None)]


def distance(found, expected):
    """The worst over the ranks."""
    pairs = [(a, b) for a, b in zip(found, expected, strict=True) if b.numel()]
    worst = torch.stack([(a - b).abs().max() / (1 + b.abs().max()) for a, b in pairs]).max()
    worst = worst.detach().nan_to_num(1.0)
    distributed.all_reduce(worst, distributed.ReduceOp.MAX)
    return float(worst)


def compare(layer, choose):
    data = cloud(layer.in_channels)
    nodes = choose(data)
    with split_mesh():
        at_nodes, shared = results(
            layer, data, nodes, lambda loss: backward(loss, layer.parameters())
        )
    whole, expected = results(layer, data, slice(None), torch.Tensor.backward)
    return distance([*at_nodes, *shared], [*(v[nodes] for v in whole), *expected])


def prediction(model):
    """In blocks and pieces, of which the ranks have different numbers, and at other queries."""
    data, queries = cloud(1, 300), torch.rand(100, 2).double()
    own = slice(0, 100 if distributed.get_rank() == 1 else 0)
    model, part = model.double(), partition(data)
    with torch.no_grad():
        expected = model(data), model(data, queries)[own]
        with split_mesh():
            return distance([gather(model(part), part), model(part, queries[own])], expected)


def residual():
    model, data = GNO(1, 1, 2, channels=4, depth=1, radius=0.3).double(), cloud(1)
    loss = ResidualLoss(lambda u, at: u.laplacian - at.x)

    def gradients(data, run_backward):
        model.zero_grad()
        run_backward(loss(lambda pos, _: model(data, pos), data)["equation"])
        return [p.grad for p in model.parameters() if p.grad is not None]

    with split_mesh():
        found = gradients(partition(data), lambda loss: backward(loss, model.parameters()))
    return distance(found, gradients(data, torch.Tensor.backward))


def default_model():
    """Trained, with a field, a parameter and a marked wall. Outputs and gradients."""
    meshes = [box("triangle", 6, jitter=0.3, seed=k, dtype=torch.float64) for k in range(3)]
    for k, mesh in enumerate(meshes):
        x, y = mesh.pos.unbind(1)
        mesh.update({"a": x * y, "speed": 0 * x + k, "inlet": y * (x == 0), "u": (k * x).sin()})
        mesh.inlet += x == 0
    with tempfile.TemporaryDirectory() as run:
        names = {"inputs": ["a", "speed", "inlet"], "targets": "u"}
        model = pygno.training.train(meshes, run, max_steps=2, distributed=False, **names).double()
    assert (model.model.case_inputs, model.model.wall_inputs) == ([1], [2])

    def answers(data, run_backward):
        model.zero_grad()
        out = model(data)
        run_backward(LpLoss()(out, data.u[:, None], data.quad_weight))
        return [out, *(p.grad for p in model.parameters() if p.grad is not None)]

    part = partition(mesh)
    with split_mesh():
        out, *gradients = answers(part, lambda loss: backward(loss, model.parameters()))
        found = [gather(out, part), *gradients]
    return distance(found, answers(mesh, torch.Tensor.backward))


def accumulation():
    layer, data = GNOConv(1, 1, 2, 0.3).double(), cloud(1)
    part = partition(data)
    with split_mesh():
        for _ in range(2):
            out = layer(part.x, part.pos, part.quad_weight)
            backward(calculus.integral(out, part.quad_weight).sum(), layer.parameters())
    whole = calculus.integral(layer(data.x, data.pos, data.quad_weight), data.quad_weight).sum()
    expected = torch.autograd.grad(2 * whole, list(layer.parameters()))
    return distance([p.grad for p in layer.parameters()], expected)


def balancing():
    layer, data = GNOConv(1, 1, 2, 0.3).double(), cloud(1)

    def weights(data):
        out = layer(data.x, data.pos, data.quad_weight)
        balancer = LossBalancer(["1", "3"], layer.parameters()).double()
        balancer({str(p): LpLoss(p)(out, p * data.x, data.quad_weight) for p in (1, 3)})
        return [balancer.sizes]

    with split_mesh():
        found = weights(partition(data))
    return distance(found, weights(data))


def halo_width():
    """The rows received, against a count of the foreign points within a radius of the box."""
    data = cloud(1, 2000)
    part = partition(data)
    low, high = part.pos.aminmax(dim=0)
    near = (data.pos - data.pos.clamp(low, high)).norm(dim=1) <= 0.05
    with split_mesh():
        balls = pygno.ops.graph.geometry.make_balls(part.pos, 0.05, None)
        held = halo.Halo(balls, 0.05).extend(part.n_id, 0)
    return distance([held.sort().values.double()], [near.nonzero().squeeze(1).double()])


def misuse(kind):
    model, data = GNO(1, 1, 2, channels=4, depth=1).double(), cloud(1)
    part, rank = partition(data), distributed.get_rank()
    if kind == "no block":
        return model(part)
    with split_mesh():
        if kind == "whole mesh":
            return model(data)
        if kind == "batch":
            return model(Batch.from_data_list([data, data]))
        if kind == "other parameters":
            model.project[1].bias.data += rank
        out = model(part)
        loss = out.sum() if kind == "own loss" else LpLoss()(out, part.x, part.quad_weight)
        return backward(loss, model.parameters())


def attempt(case, *arguments):
    torch.manual_seed(0)
    try:
        return case(*arguments)
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    distributed.init_process_group("gloo")
    makers = {name: lambda make=make: make().eval() for name, make in LAYERS.items()}
    makers["batch norm in training"] = lambda: BatchNorm(3)
    found = {
        f"{name}, {choose.__name__}": attempt(lambda m, c: compare(m().double(), c), make, choose)
        for name, make in makers.items()
        for choose in (boxes, scattered_with_an_empty_rank)
    }
    found |= {
        case.__name__: attempt(case)
        for case in (residual, default_model, accumulation, balancing, halo_width)
    }
    for kind in ("no block", "whole mesh", "batch", "other parameters", "own loss"):
        found[kind] = attempt(misuse, kind)
    chunking.BLOCK_VALUES, chunking.LEAST_POINTS, stream.BLOCK_EDGES = 0, 20, 500
    models = {
        "GNO": lambda: GNO(1, 2, 2, channels=4, depth=1, radius=0.2),
        "thinned GNO": lambda: thin_sources(GNO(1, 2, 2, channels=4, depth=1, radius=0.3)),
        "GINO": lambda: GINO(1, 2, 2, channels=4, depth=1, resolution=5),
        "MultiScaleGNO": lambda: MultiScaleGNO(1, 2, 2, channels=4, depth=1, cell_size=0.25),
    }
    found |= {f"predicting {k}": attempt(lambda m: prediction(m()), v) for k, v in models.items()}
    if distributed.get_rank() == 0:
        print(json.dumps(found))
    distributed.destroy_process_group()
