from functools import partial

import pytest
import torch
from refinement.meshes import box
from torch_geometric.data import Batch, Data

import pygno
from pygno.models import TransformerNO
from pygno.nn import Attention, RandomFourierEncoding, SliceAttention
from pygno.ops.graph import stream

MIXERS = ["slice", "softmax", "galerkin", "fourier", "normalized", "patch", "codomain", "local"]


def small(mixer="slice", in_channels=3, **options):
    options = {"channels": 8, "heads": 2, "depth": 1, "mixer": mixer} | options
    return TransformerNO(in_channels, 2, 2, radius=0.4 if mixer == "local" else None, **options)


def cloud(points):
    return Data(torch.randn(points, 3), pos=torch.rand(points, 2), quad_weight=torch.rand(points))


@pytest.mark.parametrize("mixer", MIXERS)
def test_the_study_says_converges_and_without_weights_it_does_not(mixer):
    model, mesh = small(mixer), box("triangle", 6, jitter=0.3)

    def unweighted(data):
        return model(Data(data.x, pos=data.pos, quad_weight=torch.ones_like(data.quad_weight)))

    report = pygno.refinement_study(model, mesh, levels=2)
    assert report.verdict == "converges", report
    report = pygno.refinement_study(unweighted, mesh, in_channels=3, levels=2)
    assert report.verdict in ("density-dependent", "diverges"), report


@pytest.mark.parametrize("mixer", MIXERS)
def test_a_query_at_a_node_gets_that_nodes_output_whatever_else_is_asked(backend, mixer):
    model, samples = small(mixer), [cloud(20), cloud(7), cloud(31)]
    at = torch.cat([samples[0].pos[:4], torch.rand(3, 2), samples[2].pos[-2:]])
    out = model(Batch.from_data_list(samples), at, torch.tensor([0] * 7 + [2] * 2))
    torch.testing.assert_close(out[:4], model(samples[0])[:4])
    torch.testing.assert_close(out[4:7], model(samples[0], at[4:7]))
    torch.testing.assert_close(out[7:], model(samples[2])[-2:])


@pytest.mark.parametrize("mixer", MIXERS)
def test_derivatives_at_the_queries_match_finite_differences(mixer):
    model, data = small(mixer).double(), cloud(15).apply(torch.Tensor.double)
    at = torch.rand(3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(partial(model, data), at, fast_mode=True)
    assert torch.autograd.gradgradcheck(partial(model, data), at, fast_mode=True)
    expected = torch.autograd.functional.jacobian(partial(model, data), at)
    torch.testing.assert_close(torch.func.jacfwd(partial(model, data))(at), expected)


@pytest.mark.parametrize("mixer", MIXERS)
def test_every_parameter_trains_under_autocast(mixer):
    model, data = small(mixer), Batch.from_data_list([cloud(30), cloud(12)])
    with torch.autocast("cpu", torch.bfloat16):
        out = model(data)
    torch.testing.assert_close(out.float(), model(data), rtol=0, atol=0.05)
    out.float().square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("mixer", ["slice", "patch", "local"])
def test_moving_points_by_whole_periods_changes_nothing(mixer):
    model, data = small(mixer, period=(1, None)).double(), cloud(25).apply(torch.Tensor.double)
    expected = model(data)
    data.pos[:, 0] += torch.randint(-3, 4, (25,))
    torch.testing.assert_close(model(data), expected)


def test_local_blocks_share_one_search_and_ignore_the_edges_of_the_data(monkeypatch):
    model, data, calls = small("local", depth=3), cloud(25), []
    expected = model(data)
    search = stream.find_graph
    monkeypatch.setattr(stream, "find_graph", lambda *a: calls.append(a) or search(*a))
    data.edge_index = torch.tensor([[0], [1]])
    torch.testing.assert_close(model(data), expected)
    assert len(calls) == 1


def test_a_model_of_your_own_parts_reads_the_geometry_alone_and_is_saved_and_reset():
    def make():
        mixer, encoding = partial(SliceAttention, slices=3), RandomFourierEncoding(2)
        return small(mixer, 0, decoder=Attention, encoding=encoding)

    model, other, data = make(), make(), cloud(9)
    del data.x
    other.load_state_dict(model.state_dict())
    assert torch.equal(other(data), model(data))
    for tensor in other.state_dict().values():
        tensor.fill_(99)
    other.reset_parameters()
    assert all(tensor.abs().max() < 99 for tensor in other.state_dict().values())


def two():
    return Batch.from_data_list([cloud(4), cloud(5)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small("flash"), "mixer must be one of"),
        (lambda: small(Attention(8, 2)), "a new layer"),
        (lambda: small(decoder="local"), "needs a radius"),
        (lambda: TransformerNO(1, 1, 2, radius=0.1), "no other kind"),
        (lambda: small(encoding=torch.nn.Identity()), "encoding.out_channels"),
        (lambda: small()(torch.rand(5, 3)), "Data or a Batch"),
        (lambda: small()(Data(torch.rand(5, 3), pos=torch.rand(5, 2))), "quad_weight"),
        (lambda: small(in_channels=1)(cloud(5)), r"data.x must be \[5, 1\]"),
        (lambda: small().double()(cloud(5)), "Convert one"),
        (lambda: small()(cloud(5), torch.rand(3, 3)), "query_pos must be"),
        (lambda: small(decoder=False)(cloud(5), torch.rand(3, 2)), "needs a decoder"),
        (lambda: small()(two(), torch.rand(3, 2)), "Pass query_batch"),
        (lambda: small()(two(), torch.rand(2, 2), torch.tensor([0, 2])), "names sample 2"),
        (lambda: small()(two(), torch.rand(2, 2), torch.tensor([1, 0])), "not sorted"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("fill", [torch.nan, 1e20, 9.97e36])
def test_the_fill_value_of_an_unused_node_spoils_no_gradient(fill):
    model, data = small("slice"), cloud(20)
    data.x[0], data.quad_weight[0] = fill, 0
    grads = torch.autograd.grad(model(data)[1:].sum(), [*model.parameters()])
    assert all(grad.isfinite().all() for grad in grads)
