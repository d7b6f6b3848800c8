"""Hooks and subclasses inside a model get the arguments of the common call, and can change them."""

import pytest
import torch
from refinement.meshes import box

import pygno
from pygno.models import GNO
from pygno.nn import GNOConv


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
