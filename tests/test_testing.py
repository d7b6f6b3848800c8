import pytest
import torch
from refinement.meshes import box
from refinement.operators import CASES, nearest

from pygno.nn import GNOConv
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
