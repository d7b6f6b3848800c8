"""Hooks and subclasses inside a model get the arguments of the common call, and can change them."""

import pytest
import torch
from layers import LAYERS
from refinement.meshes import box

import pygno
from pygno.models import GNO, Block, Model
from pygno.nn import Geometry, GNOConv


def halved(layer, arguments):
    x, pos, weight, *rest = arguments
    return x, pos, weight * (pos[:, 0] < 0.5), *rest


class Halved(GNOConv):
    def forward(self, *arguments):
        assert torch.equal(arguments[4], pygno.radius_graph(arguments[1], self.radius))
        return super().forward(*halved(self, arguments))


@pytest.mark.parametrize("way", ["subclass", "hook", "global hook"])
def test_changed_weights_count(way, request):
    model, data = GNO(0, 1, 2, channels=4, depth=1, radius=0.4, decoder=False), box("quad", 5)
    layer = model.blocks[0].mixer
    expected = model(
        data.clone().update({"quad_weight": data.quad_weight * (data.pos[:, 0] < 0.5)})
    )
    assert not torch.allclose(model(data), expected)
    if way == "subclass":
        layer.__class__ = Halved
    elif way == "hook":
        layer.register_forward_pre_hook(halved)
    else:
        hook = torch.nn.modules.module.register_module_forward_pre_hook(
            lambda module, arguments: halved(module, arguments) if module is layer else None
        )
        request.addfinalizer(hook.remove)
    torch.testing.assert_close(model(data), expected)


class FiveArguments:
    def forward(self, x, pos, quad_weight, batch=None, edge_index=None):
        return super().forward(x, pos, quad_weight, batch, edge_index)


@pytest.mark.parametrize("way", ["mixin", "attribute"])
@pytest.mark.parametrize(("kind", "size"), [(GNOConv, 0.4), (pygno.nn.SpectralConv, 2)])
def test_a_forward_of_five_arguments_gets_no_more(way, kind, size):
    data, x, layer = box("quad", 5), torch.randn(36, 3), kind(3, 3, 2, size)
    expected, inner = layer(x, data.pos, data.quad_weight), layer.forward
    if way == "mixin":
        layer.__class__ = type("Own", (FiveArguments, kind), {})
        assert not layer.takes_pairs
    else:
        layer.forward = lambda x, pos, weight, batch, edges: inner(x, pos, weight, batch, edges)
    torch.testing.assert_close(Geometry(data.pos, data.quad_weight).apply(layer, x), expected)


@pytest.mark.parametrize("name", ["diagonal", "spectral", "attention", "thinned"])
def test_a_geometry_that_was_used_without_gradients_still_gives_them(name):
    layer, pos, weight = LAYERS[name](), torch.rand(40, 2), torch.rand(40, requires_grad=True)
    x, points = torch.randn(40, layer.in_channels), Geometry(pos, weight)
    with torch.no_grad():
        points.apply(layer, x)
    outputs = points.apply(layer, x), layer(x, pos, weight)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), weight) for y in outputs))


def test_layers_of_one_radius_search_once_and_a_moved_geometry_not_at_all(monkeypatch):
    layer, x = pygno.nn.thin_sources(GNOConv(3, 3, 2, 0.3)), torch.randn(40, 3)
    points = Geometry(torch.rand(40, 2), torch.rand(40))
    expected = points.apply(layer, x)
    monkeypatch.delattr("pygno.nn.neighborhoods.find_rows")
    assert torch.equal(points.to("cpu").apply(layer, x), expected)


def test_a_derivative_reads_the_cells_of_its_geometry():
    data, x, layer = box("quad", 5, jitter=0.3), torch.randn(36, 3), pygno.nn.DiffConv(3, 3, 2)
    found = Geometry(data.pos, data.quad_weight, mesh=data).apply(layer, x)
    torch.testing.assert_close(found, layer(x, data.pos, data.quad_weight, mesh=data))


class Pooled(Model):
    def __init__(self, **options):
        super().__init__(0, 1, 2, channels=4)
        self.finish(4, **options)

    def operate(self, x, points):
        x, *cloud = pygno.nn.SmoothPool(0.5)(x, points.pos, points.quad_weight)
        return x, Geometry(*cloud)


def test_a_model_that_ends_on_other_points_answers_through_its_decoder():
    data, model = box("quad", 5), Pooled(decoder=lambda: Block(GNOConv(4, 4, 2, 0.8), 4))
    torch.testing.assert_close(model(data)[:7], model(data, data.pos[:7]))
    with pytest.raises(ValueError, match="needs a decoder"):
        Pooled()(data)
    with pytest.raises(TypeError, match="decoder must be"):
        Pooled(skip=False)


def test_an_integrand_is_summed_as_its_formula_says_and_compiles_whole():
    layer = LAYERS["own integrand"]()
    x, pos, weight = torch.randn(30, 3), torch.rand(30, 2), torch.rand(30)
    offset = (pos - pos[:, None]) / 0.3
    c = weight * (1 - offset.square().sum(2)).clamp(min=0) ** 2
    h = layer.linear(x * x[:, None]).tanh() * offset[..., :1].cos()
    expected = (c[..., None] * h).sum(1) / c.sum(1, keepdim=True)
    for call in (layer, torch.compile(layer, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(call(x, pos, weight), expected)
