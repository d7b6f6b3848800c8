import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box
from torch.nn import functional

from pygno.nn import BatchNorm, GroupNorm, InstanceNorm, LayerNorm


def with_random_affine(layer):
    torch.nn.init.normal_(layer.weight), torch.nn.init.normal_(layer.bias)
    return layer.double()


@pytest.mark.parametrize(
    ("make", "groups"), [(InstanceNorm, 6), (LayerNorm, 1), (lambda c: GroupNorm(c, 2), 2)]
)
@given(counts=st.lists(st.integers(1, 4), min_size=2, max_size=12))
def test_whole_weights_give_torchs_norm_of_repeated_points(make, groups, counts):
    layer, counts = with_random_affine(make(6)), torch.tensor(counts)
    x, pos = torch.randn(2, len(counts), 6).double(), torch.rand(len(counts), 2)
    repeated = x.repeat_interleave(counts, 1).mT
    expected = functional.group_norm(repeated, groups, layer.weight, layer.bias).mT
    torch.testing.assert_close(layer(x, pos, counts / 7.0).repeat_interleave(counts, 1), expected)


def test_a_ramp_on_a_graded_mesh_has_the_mean_and_variance_of_the_interval(backend):
    pos = torch.linspace(0, 1, 201)[:, None] ** 3
    weight = functional.pad(pos[:, 0].diff(), (1, 1)).unfold(0, 2, 1).mean(1)
    at = torch.tensor([[0.5], [2.0]])
    out = InstanceNorm(1)((pos, at), (pos, at), weight)
    torch.testing.assert_close(out, (at - 0.5) * 12**0.5, rtol=1e-3, atol=1e-5)


def test_a_large_offset_does_not_cancel_the_variance():
    mesh = box("triangle", 40, grading=2)
    x = torch.randn(len(mesh.pos), 2)
    for layer in (InstanceNorm(2), BatchNorm(2)):
        expected = layer(x, mesh.pos, mesh.quad_weight)
        actual = layer(x + 1e4, mesh.pos, mesh.quad_weight)
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-2)


def test_batch_norm_counts_each_sample_once_whatever_its_mesh_and_measure(backend):
    layer = with_random_affine(BatchNorm(3, momentum=0.25))
    x = 2 + 3 * torch.randn(2, 15, 3).double()
    # The second sample lists its five points twice, and is a thousand times as large.
    index = torch.cat([torch.arange(10), torch.arange(5, 15)]).sort().values
    batch = index // 5
    weight, pos = torch.tensor([1.0, 1e3, 0.01])[batch], torch.rand(20, 2)
    rows = x.flatten(0, 1)
    expected = functional.batch_norm(rows, None, None, layer.weight, layer.bias, training=True)
    torch.testing.assert_close(
        layer(x[:, index], pos, weight, batch), expected.view_as(x)[:, index]
    )

    mean, variance = 0.25 * rows.mean(0), 0.75 + 0.25 * rows.var(0, correction=0)
    expected = functional.batch_norm(x[0, index], mean, variance, layer.weight, layer.bias)
    layer(x[0, index], pos, 0 * weight, batch)  # It has no statistics to add.
    torch.testing.assert_close(layer.eval()(x[0, index], pos, weight, batch), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_running_statistics_in_a_half_model_neither_overflow_nor_stall(backend, dtype):
    layer, x = BatchNorm(1).to(dtype), torch.tensor([[-192.0], [448.0]], dtype=dtype)
    for _ in range(150):
        layer(x, x, torch.ones(2))
    assert [layer.running_mean.item(), layer.running_var.item()] == pytest.approx(
        [128, 320**2], rel=1e-4
    )
    assert layer.eval()(x, x, torch.ones(2)).flatten().tolist() == [-1, 1]


def test_batch_norm_can_be_called_twice_before_the_backward_pass():
    layer, x = BatchNorm(2), torch.randn(9, 2, requires_grad=True)
    first, second = (layer(x, torch.rand(9, 1), torch.ones(9)) for _ in range(2))
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (first, second)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GroupNorm(6, 4), "multiple of groups"),
        (lambda: InstanceNorm(6, eps=0), "eps"),
        (lambda: BatchNorm(6, momentum=None), "momentum"),
        (lambda: LayerNorm(0), "channels"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
