from functools import partial

import pytest
import torch
from refinement.meshes import box
from torch_geometric.data import Batch, Data

import pygno
from pygno.models import FNO, GINO, GNO, UNO, MultiScaleGNO, OFormer

SMALL = {GNO: {"radius": 0.3}, GINO: {"resolution": 6}, MultiScaleGNO: {"cell_size": 0.125}}
SMALL |= {FNO: {"modes": 3}, UNO: {"modes": 3}, OFormer: {"heads": 2, "modes": 2}}
OWN_VALUES = {kind: {"decoder": False} for kind in SMALL}
OWN_VALUES |= {GINO: {"skip": True}, MultiScaleGNO: {"skip": True}}
each_model = pytest.mark.parametrize("kind", SMALL)


def small(kind, **options):
    return kind(3, 2, 2, **{"channels": 8, "depth": 1} | SMALL[kind] | options)


def cloud(points, dim=2):
    pos = torch.rand(points, dim)
    return Data(torch.randn(points, 3), pos=pos, quad_weight=torch.rand(points) / points)


@each_model
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_defaults_work_and_train_every_parameter(kind, dim):
    model = kind(3, 2, dim)
    out = model(Batch.from_data_list([cloud(60, dim), cloud(25, dim)]))
    assert out.shape == (85, 2)
    gradients = torch.autograd.grad(out.square().sum(), [*model.parameters()])
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@each_model
@pytest.mark.parametrize("own_values", [False, True])
def test_the_study_says_converges_at_second_order(kind, own_values):
    model = small(kind, **OWN_VALUES[kind] if own_values else {})
    pygno.testing.assert_converges(model, box("triangle", 12, jitter=0.3), levels=2, min_order=1.6)


@each_model
def test_a_query_at_a_node_gets_that_nodes_output_whatever_else_is_asked(kind):
    model, samples = small(kind), [cloud(20), cloud(7), cloud(31)]
    at = torch.cat([samples[0].pos[:4], torch.rand(3, 2), samples[2].pos[-2:]])
    out = model(Batch.from_data_list(samples), at, torch.tensor([0] * 7 + [2] * 2))
    torch.testing.assert_close(out[:4], model(samples[0])[:4])
    torch.testing.assert_close(out[4:7], model(samples[0], at[4:7]))
    torch.testing.assert_close(out[:7], model(samples[0], at[:7], torch.zeros(7).long()))
    torch.testing.assert_close(out[7:], model(Batch.from_data_list(samples[2:]), at[7:]))


@each_model
def test_the_laplacian_at_the_queries_matches_finite_differences(kind):
    model, data = small(kind).double(), box("triangle", 8)
    data.x, at = data.pos.new_ones(len(data.pos), 3).double(), torch.rand(4, 2).double() * 0.8 + 0.1
    steps = 1e-4 * torch.eye(2).double()
    expected = sum(model(data, at + h) - 2 * model(data, at) + model(data, at - h) for h in steps)
    found = pygno.calculus.differentiate(partial(model, data), at, order=2).laplacian
    torch.testing.assert_close(found, expected / 1e-8, rtol=1e-3, atol=1e-2)


@each_model
def test_moving_points_by_whole_periods_changes_nothing(kind):
    model, data = small(kind, period=(1, None)).double(), cloud(25).apply(torch.Tensor.double)
    expected = model(data)
    data.pos[:, 0] += torch.randint(-3, 4, (25,))
    torch.testing.assert_close(model(data), expected)


@each_model
def test_it_trains_under_autocast(kind):
    model, data = small(kind), Batch.from_data_list([cloud(30), cloud(12)])
    with torch.autocast("cpu", torch.bfloat16):
        out = model(data)
    torch.testing.assert_close(out.float(), model(data), rtol=0, atol=0.06)
    out.float().square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@each_model
def test_its_state_dict_is_all_of_it_and_can_be_drawn_again(kind):
    model, other, data = small(kind), small(kind), cloud(9)
    other.load_state_dict(model.state_dict())
    assert torch.equal(other(data), model(data))
    for tensor in other.state_dict().values():
        tensor.fill_(99)
    other.reset_parameters()
    assert all(tensor.abs().max() < 99 for tensor in other.state_dict().values())


@pytest.mark.parametrize("kind", [GINO, MultiScaleGNO, FNO, UNO, OFormer])
def test_the_far_side_of_the_domain_has_an_influence(kind):
    data = box("triangle", 8)
    data.x = torch.randn(len(data.pos), 3, requires_grad=True)
    corner, far = data.pos.sum(1).argmin(), data.pos.sum(1).argmax()
    assert torch.autograd.grad(small(kind)(data)[corner, 0], data.x)[0][far].abs().sum() > 1e-6


def test_gino_refuses_points_that_its_grid_misses():
    data = cloud(20)
    with pytest.raises(ValueError, match="query_pos reaches outside"):
        small(GINO)(data, data.pos + 1)
    data.pos += 10
    with pytest.raises(ValueError, match=r"data.pos reaches outside"):
        small(GINO)(data)


@pytest.mark.parametrize("kind", [MultiScaleGNO, FNO, UNO, OFormer])
def test_a_spectral_model_refuses_data_wider_than_its_size(kind):
    data = cloud(20)
    data.pos *= 1000
    with pytest.raises(ValueError, match="spans more than size"):
        small(kind)(data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small(GNO, decoder=False)(cloud(5), torch.rand(3, 2)), "decoder=True"),
        (lambda: small(GINO, skip=True)(cloud(5), torch.rand(3, 2)), "skip=True"),
        (lambda: small(GINO, radius=0.1), "leaves gaps"),
        (lambda: small(GINO, bounds=(1, 0)), "bounds must be"),
        (lambda: small(GINO, resolution=(4, 4, 4)), "resolution must be"),
        (lambda: small(MultiScaleGNO, cell_size=0), "cell_size must be"),
        (lambda: small(MultiScaleGNO, levels=3, period=1), "half the period"),
        (lambda: small(FNO, local="conv"), "local must be one of"),
        (lambda: small(FNO, radius=0.1), "only local='integral'"),
        (lambda: small(UNO, modes=(3, 3, 3)), "modes must be"),
        (lambda: small(OFormer, heads=3), "multiple of heads"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
