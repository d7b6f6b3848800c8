"""GNOConv under double backward, forward mode, torch.func and the compiler."""

import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, vmap

import pygno
from pygno.nn import GNOConv


def small(kernel="diagonal", **options):
    options = {"hidden": [5], "mollifier": "octic", **options}
    layer = GNOConv(2, 2, 2, 0.6, kernel=kernel, **options).double()
    return layer, torch.randn(12, 2).double(), torch.rand(12, 2).double(), torch.rand(12).double()


@pytest.mark.parametrize("kernel", ["scalar", "diagonal", "full"])
def test_all_derivatives_match_finite_differences(backend, kernel):
    layer, *inputs = small(kernel, kernel_inputs=["source_x", "query_x", "query_pos"])
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def call(x, pos, weight, *parameters):
        return functional_call(layer, dict(zip(names, parameters, strict=True)), (x, pos, weight))

    leaves = [tensor.detach().requires_grad_() for tensor in (*inputs, *parameters)]
    assert gradcheck(call, leaves, fast_mode=True, check_forward_ad=True, nondet_tol=1e-12)
    assert gradgradcheck(call, leaves, fast_mode=True, nondet_tol=1e-12)


def by_autograd(f):
    return lambda y: torch.autograd.functional.hessian(f, y)


@pytest.mark.parametrize(
    "second_derivative",
    [
        by_autograd,
        lambda f: lambda y: torch.autograd.functional.hessian(f, y, vectorize=True),
        hessian,
        lambda f: jacfwd(jacfwd(f)),
        lambda f: jacrev(jacrev(f)),
    ],
)
def test_laplacian_of_a_nonlinear_function_of_the_output(backend, second_derivative):
    layer, x, pos, weight = small(mollifier="bump")

    def f(y):
        return layer(x, (pos, y[None]), weight).sin().square().sum()

    y, h = torch.tensor([0.4, 0.5]).double(), 1e-4
    expected = (
        sum(f(y + step) - 2 * f(y) + f(y - step) for step in h * torch.eye(2).double()) / h**2
    )
    assert second_derivative(f)(y).trace().item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("mollifier", "curvature"),
    [("quartic", -4), ("bump", -2), ("octic", 0), ("cosine", -(torch.pi**2) / 2)],
)
def test_mollifier_where_a_query_meets_a_source(backend, mollifier, curvature):
    layer = GNOConv(1, 1, 2, 1.0, mollifier=mollifier, normalize=False)
    nn.init.zeros_(layer.kernel.layers[-1].weight)
    nn.init.ones_(layer.kernel.layers[-1].bias)

    def f(y):
        return layer(torch.ones(1, 1), (torch.zeros(1, 2), y[None]), torch.ones(1)).sum()

    y = torch.zeros(2, requires_grad=True)
    assert f(y).item() == 1
    assert torch.autograd.grad(f(y), y)[0].tolist() == [0, 0]
    torch.testing.assert_close(by_autograd(f)(y), curvature * torch.eye(2))


def test_vmap_over_queries_and_functions(backend):
    layer, x, pos, weight = small()
    query = torch.rand(5, 2).double().requires_grad_()
    expected = torch.autograd.grad(layer(x, (pos, query), weight).sum(), query)[0]
    gradient = grad(lambda y: layer(x, (pos, y[None]), weight).sum())
    torch.testing.assert_close(vmap(gradient)(query), expected)

    functions, edges = torch.randn(3, 12, 2).double(), pygno.radius_graph(pos, 0.6)
    mapped = vmap(lambda f: layer(f, pos, weight, edge_index=edges))(functions)
    torch.testing.assert_close(mapped, layer(functions, pos, weight))


def test_own_kernel_is_recomputed_with_the_parameters_of_the_call(backend, monkeypatch):
    layer, *inputs = small(nn.Sequential(nn.Linear(2, 2), nn.Tanh()))
    other = {name: torch.randn_like(p).requires_grad_() for name, p in layer.named_parameters()}
    expected = grad(lambda state: functional_call(layer, state, tuple(inputs)).square().sum())(
        other
    )
    monkeypatch.setattr(pygno.ops.graph.edge_blocks, "BLOCK_VALUES", 4096)
    monkeypatch.setattr(pygno.ops.graph.edge_blocks, "GPU_BLOCK_VALUES", 4096)
    functional_call(layer, other, tuple(inputs)).square().sum().backward()
    torch.testing.assert_close({name: p.grad for name, p in other.items()}, expected)


def test_own_kernel_is_recomputed_with_the_same_dropout(backend, monkeypatch):
    """The output is linear in x, so it is the dot product of x with its own gradient."""
    monkeypatch.setattr(pygno.ops.graph.edge_blocks, "BLOCK_VALUES", 4096)
    monkeypatch.setattr(pygno.ops.graph.edge_blocks, "GPU_BLOCK_VALUES", 4096)
    layer, x, pos, weight = small(nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5)))
    total = layer(x.requires_grad_(), pos, weight).sum()
    torch.testing.assert_close((torch.autograd.grad(total, x)[0] * x).sum(), total)


def test_output_may_be_changed_in_place(backend):
    layer, x, pos, weight = small()
    pos.requires_grad_()
    expected = torch.autograd.grad(layer(x, pos, weight).relu().sum(), pos)
    actual = torch.autograd.grad(layer(x, pos, weight).relu_().sum(), pos)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("options", "graph", "compiler"),
    [
        ({"kernel_inputs": ["source_x", "query_pos"], "period": 2}, "given", "inductor"),
        ({"kernel": "full", "bias": "mlp"}, "plain", "aot_eager"),
        ({"kernel": nn.Linear(2, 2)}, "given", "aot_eager"),
        ({}, None, "aot_eager"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_compiles_to_one_graph(options, graph, compiler, device):
    torch.compiler.reset()
    layer = small(**options)[0].to(device)
    compiled = torch.compile(layer, fullgraph=True, backend=compiler)
    for points in (12, 31):
        leaves = [
            torch.rand(points, *shape).to(device, torch.float64).requires_grad_()
            for shape in ([2], [2], [])
        ]
        edges = graph and pygno.radius_graph(leaves[1], 0.6, period=layer.period)
        edges = edges.as_tensor().flip(1) if graph == "plain" else edges
        outputs = [call(*leaves, edge_index=edges) for call in (compiled, layer)]
        leaves += layer.parameters()
        results = [(out, torch.autograd.grad(out.square().sum(), leaves)) for out in outputs]
        torch.testing.assert_close(*results)
