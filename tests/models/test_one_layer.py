import pytest
import torch
from refinement.meshes import box
from safetensors.torch import load, save
from torch_geometric.data import Batch

import pygno
from pygno.models import FNO, DeepONet, PCANet


def problem(mesh, a, b):
    """From a line to its antiderivative, both far from zero."""
    x = mesh.pos[:, :1]
    return mesh.clone().update({"x": 100 + a + b * x, "y": 1000 + a * x + b * x**2 / 2})


def problems(mesh, count=12):
    return [problem(mesh, *torch.randn(2).tolist()) for _ in range(count)]


def test_deeponet_is_the_product_of_branch_and_trunk():
    model, mesh = DeepONet(1, 2, 2, sensors=(2, 1), modes=5), box("triangle", 4, jitter=0.3)
    samples, query = [problem(mesh, -100, b) for b in (1, 2)], torch.rand(3, 2)
    branch = model.layer.latent(torch.tensor([[0.25, 0.75], [0.5, 1.5]]))
    trunk, batch = model.layer.decoder.basis, Batch.from_data_list(samples)
    torch.testing.assert_close(model(batch), (trunk(mesh.pos) @ branch).flatten(0, 1))
    torch.testing.assert_close(model(batch, query, torch.ones(3).long()), trunk(query) @ branch[1])


def test_samples_that_differ_only_in_their_cells_are_kept_apart():
    model, corners = DeepONet(1, 1, 2, sensors=[[0.5, 0.5]]), [[0.0, 0], [1, 0], [1, 1], [0, 1]]
    own = {"x": torch.tensor([[9.0], [0], [9], [0]]), "quad_weight": torch.full([4], 0.25)}
    samples = [
        pygno.from_cells(corners, {"triangle": cells}).update(own)
        for cells in ([[0, 1, 2], [0, 2, 3]], [[0, 1, 3], [1, 2, 3]])
    ]
    torch.testing.assert_close(
        model(Batch.from_data_list(samples)), torch.cat([*map(model, samples)])
    )


def test_deeponet_refuses_points_that_its_sensors_miss():
    with pytest.raises(ValueError, match="outside the bounds"):
        DeepONet(1, 1, 1, bounds=(0, 0.5))(problem(box("line", 3), 1, 1))


def test_pca_net_learns_on_one_mesh_and_answers_on_another():
    batch = Batch.from_data_list(problems(box("line", 40, dtype=torch.float64)))
    model = PCANet(1, 1, 1, modes=(2, 3), hidden=()).double().fit(batch)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = (model(batch) - batch.y).square().mean()
        value.backward()
        return value

    optimizer.step(loss)
    other = problem(box("line", 9, grading=3, dtype=torch.float64), 0.7, -1.2)
    torch.testing.assert_close(model(other), other.y, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: PCANet(1, 1, 2, modes=2),
        lambda: DeepONet(1, 1, 2, sensors=torch.rand(4, 2)),
        lambda: FNO(1, 1, 2, channels=4, modes=2),
    ],
)
def test_a_new_model_takes_all_it_needs_from_safetensors(make):
    model, other, samples = make(), make(), problems(box("triangle", 3), 3)
    getattr(model, "fit", len)(samples)
    other.load_state_dict(load(save(model.state_dict())))
    data = problem(box("quad", 5, jitter=0.3), 1, 2)
    assert torch.equal(other(data), model(data))


def test_the_study_says_converges():
    mesh = box("triangle", 8, jitter=0.3)
    samples = [
        mesh.clone().update(dict.fromkeys("xy", (k * mesh.pos).sum(1, True).cos()))
        for k in range(4)
    ]
    for model in (DeepONet(1, 2, 2, sensors=5), PCANet(1, 1, 2, modes=3).fit(samples)):
        pygno.testing.assert_converges(model, mesh, levels=2, min_order=1.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: PCANet(1, 1, 1)(data), "Call fit"),
        (lambda data: DeepONet(2, 1, 1)(data), r"data.x must be \[4, 2\]"),
        (lambda data: DeepONet(1, 1, 1, sensors=torch.rand(3, 2)), r"sensors must be \[k, 1\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(problem(box("line", 3), 1, 1))
