import pytest
import torch
from refinement.meshes import box
from refinement.operators import CASES, nearest

import pygno
from pygno.nn import GNOConv
from pygno.ops.backends.choice import chosen_backend
from pygno.testing import assert_converges


def slope(data):
    """The derivative of the piecewise linear interpolant, averaged at each node."""
    a, b = data.cells()["line"].T
    rise = (data.x[b] - data.x[a]) / 2
    total = torch.zeros_like(data.x).index_add(0, a, rise).index_add(0, b, rise)
    return total / data.quad_weight[:, None]


@pytest.mark.parametrize(("dim", "radius"), [(1, 0.01), (2, 0.08), (2, None), (3, 0.5)])
def test_the_default_mesh_suits_the_layer(dim, radius):
    layer = GNOConv(3, 2, dim, radius, hidden=(16,), mollifier=radius and "quartic")
    assert assert_converges(layer, min_order=1.7).verdict == "converges"


@pytest.mark.parametrize("name", ["sum", "global mean", "knn"])
def test_a_failure_shows_the_report(name):
    make, verdict = CASES[name]
    with pytest.raises(AssertionError, match=f"(?s){verdict}.*graded gap"):
        assert_converges(make(2, 0.2))


def test_inconclusive_is_no_pass():
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_converges(GNOConv(1, 1, 2, 0.01), box("quad", 4))


def test_a_derivative_passes_only_where_pointwise_is_allowed():
    data = box("line", 16, jitter=0.4)
    with pytest.raises(AssertionError, match="collapses"):
        assert_converges(slope, data)
    assert_converges(slope, data, allow_pointwise=True)


def test_allow_pointwise_still_needs_a_limit():
    def density(data):
        spacing = (data.pos[nearest(data, 2)[:, 1]] - data.pos).abs()
        return data.x[nearest(data, 3)].mean(1) * spacing / spacing.mean()

    with pytest.raises(AssertionError, match="no limit"):
        assert_converges(density, box("line", 16), allow_pointwise=True)


def test_a_sharp_cutoff_on_a_line_is_of_first_order():
    with pytest.raises(AssertionError, match="order is below"):
        assert_converges(GNOConv(1, 4, 1, 0.23), min_order=1.7)


class Pointwise(pygno.nn.Layer):
    def __init__(self, mix):
        super().__init__(2, 2)
        self.mix = mix

    def forward(self, x, pos, quad_weight, batch=None, edge_index=None):
        return self.mix(
            x, quad_weight, torch.zeros(len(pos), dtype=int) if batch is None else batch
        )


def mean(x, weight, batch):
    return pygno.calculus.mean(x, weight, batch)[..., batch, :]


@pytest.mark.parametrize(
    ("mix", "laws"),
    [
        (lambda x, w, batch: mean(x, (w > 0).double(), batch), ["Splitting"]),
        (lambda x, w, batch: mean(x, w, batch) + 0 * x.sum(-2, keepdim=True), ["at nan"]),
        (lambda x, w, batch: mean(x, w, 0 * batch), ["A batch"]),
        (
            lambda x, w, batch: x.roll(1, -2),
            ["Splitting", "at 1e+06", "at nan", "Permuting", "A batch"],
        ),
        (lambda x, w, batch: mean(x, w, batch) * len(chosen_backend()), ["Every back end"]),
    ],
)
def test_each_broken_law_is_named(mix, laws):
    pygno.testing.assert_obeys_laws(Pointwise(mean))
    with pytest.raises(AssertionError) as failure:
        pygno.testing.assert_obeys_laws(Pointwise(mix))
    lines = str(failure.value).splitlines()[1:]
    assert [law in line for law, line in zip(laws, lines, strict=True)] == [True] * len(laws)
