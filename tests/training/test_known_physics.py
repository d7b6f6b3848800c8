"""Linearity, signs, decades and peaks."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from refinement.meshes import box
from training.problems import train

import pygno
from pygno import transforms as T
from pygno.training import evaluate
from pygno.training.data.case import Case
from pygno.training.data.linearity import check_linearity, summary_of
from pygno.training.data.sample import solved
from pygno.training.data.schema import Field, Schema

SMALL = {"channels": 24, "depth": 2}
LAWS = {
    "linear": lambda a, b, x, y: a * x**2 + b * x * y,
    "magnitude": lambda a, b, x, y: (a * x**2 + b * x * y).abs(),
    "offset": lambda a, b, x, y: a * x**2 + b * x * y + 0.5,
    "square": lambda a, b, x, y: a * a.abs() * x**2 + b * x * y,
}


def plates(law, count, seed=0, cells=4):
    """Rectangles, each of its own length, under two loads of either sign."""
    rows = torch.rand(count, 3, generator=torch.Generator().manual_seed(seed)).double()
    meshes = []
    for length, a, b in rows * torch.tensor([0.5, 2, 2]) + torch.tensor([1, -1, -1]):
        mesh = T.Scale((float(length), 1.0))(box("triangle", cells, dtype=torch.float64))
        meshes.append(mesh.update({"case_a": a[None], "case_b": b[None]}))
        mesh.u = law(a, b, *mesh.pos.T)
    return meshes


def links_of(folder):
    return json.loads((folder / "config.json").read_text())["links"]


@pytest.mark.parametrize("name", ["boundary", "transformer"])
def test_the_output_is_exactly_linear_in_the_loads(tmp_path, name):
    meshes = plates(LAWS["linear"], 6)
    for mesh in meshes:
        mesh.case_total = (mesh.quad_weight @ mesh.u)[None]
    names = {"inputs": ["a", "b"], "targets": ["u", "total"], "linear_in": ["b", "a"]}
    train(meshes, tmp_path, model=name, **names)
    model = pygno.load_model(tmp_path)
    first, second, mixed = (
        torch.cat([*model.outputs(meshes[0], {"a": a, "b": b}).values()])
        for a, b in ((1, 0), (0, 1), (-30, 0.25))
    )
    assert min(first.abs().min(), (first - second).abs().min()) > 0
    torch.testing.assert_close(mixed, -30 * first + 0.25 * second, rtol=1e-12, atol=1e-12)


def test_one_positive_load_keeps_both_linearity_and_the_sign(tmp_path):
    meshes = plates(lambda a, b, x, y: a.abs() * x * y, 6)
    for mesh in meshes:
        mesh.case_a = mesh.case_a.abs()
    model = train(meshes, tmp_path, linear_in="a")
    unit, reversed_ = (model(meshes[0], parameters={"a": a}) for a in (1, -2))
    assert unit.min() >= 0 < unit.max()
    torch.testing.assert_close(reversed_, -2 * unit)


def check(meshes):
    inputs = [Field(name, [], False, "case", role="linear") for name in "ab"]
    schema = Schema(inputs, [Field("u", [], False, "nodes")], 2, False)
    cases = [summary_of(f"case {k}", solved(Case(m), schema), schema) for k, m in enumerate(meshes)]
    return check_linearity(cases, schema)


@settings(max_examples=20)
@given(st.integers(2, 30), st.integers(0, 1000), st.sampled_from([0, 0.03, 0.3]))
def test_linear_data_is_accepted_whatever_else_varies_unseen(count, seed, scatter):
    meshes = plates(LAWS["linear"], count, seed, cells=2)
    factors = torch.randn(count, generator=torch.Generator().manual_seed(seed + 1))
    for mesh, factor in zip(meshes, (scatter * factors).exp(), strict=True):
        mesh.u = factor * mesh.u
    assert check(meshes) is None


@pytest.mark.parametrize("law", ["magnitude", "offset", "square"])
def test_data_that_is_not_linear_is_refused_though_no_two_shapes_are_alike(tmp_path, law):
    with pytest.raises(ValueError, match="'u' is not linear in a, b: a linear fit misses"):
        train(plates(LAWS[law], 30), tmp_path / "run", inputs=["a", "b"], linear_in=["a", "b"])
    assert not (tmp_path / "run").exists()


def test_a_response_without_load_and_loads_that_move_together_are_refused():
    meshes = plates(LAWS["linear"], 4)
    meshes[2].case_a = meshes[2].case_b = torch.zeros(1)
    with pytest.raises(ValueError, match="it is not zero in case 2"):
        check(meshes)
    for mesh in meshes:
        mesh.case_b = 2 * mesh.case_a
    with pytest.raises(ValueError, match="follows from the others"):
        check(meshes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"linear_in": "b"}, "not among the inputs"),
        ({"linear_in": "a", "rollout": 1}, "rollout takes no linear_in"),
        ({"inputs": "boundary_distance", "linear_in": "boundary_distance"}, "only parameters"),
    ],
)
def test_mistakes_in_linear_in_are_named(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        train(plates(LAWS["linear"], 3), tmp_path, **arguments)


@pytest.mark.parametrize("name", ["boundary", "multiscale"])
def test_what_was_never_negative_never_is_even_in_an_untrained_model(tmp_path, name):
    meshes = plates(LAWS["magnitude"], 6)
    for mesh in meshes:
        mesh.v = torch.stack([mesh.u, -mesh.u], 1)
        mesh.case_peak = mesh.u.max()[None]
    names = {"inputs": ["a", "b"], "targets": ["u", "v", "peak"]}
    model = train(meshes, tmp_path, model=name, max_steps=1, **names)
    loads = [{"a": a, "b": b} for a in (-30, 0, 30) for b in (-30, 0, 30)]
    found = [model.outputs(meshes[0], load) for load in loads]
    u, v, peak = (torch.cat([out[key] for out in found]) for key in names["targets"])
    assert min(u.min(), v[:, 0].min(), peak.min()) >= 0 > v[:, 1].min()


def test_an_eddy_viscosity_is_right_in_each_of_eight_decades(tmp_path):
    def viscosity(a, b, x, y):
        return 10 ** (-9 + (7.5 + a / 2) * y)

    model = train(plates(viscosity, 12, cells=20), tmp_path, options=SMALL, max_steps=200)
    for mesh in plates(viscosity, 3, seed=1, cells=20):
        assert (model(mesh)[:, 0] / mesh.u).log10().abs().quantile(0.95) < 0.1


def test_the_rounding_of_a_zero_on_the_wall_is_no_decade(tmp_path):
    meshes = plates(lambda a, b, x, y: y * (1 - y) + 1e-17 * (2 + a + x), 4, cells=10)
    train(meshes, tmp_path, max_steps=1)
    assert links_of(tmp_path)[0]["kind"] == "magnitude"


def test_a_response_to_a_stiffness_over_four_decades_is_right_in_each(tmp_path):
    def stiff(count, seed):
        meshes = plates(lambda a, b, x, y: (x - y) / 100**a, count, seed)
        for mesh in meshes:
            mesh.case_a = 100**mesh.case_a
            mesh.case_energy = 1 / mesh.case_a
        return meshes

    names = {"targets": ["u", "energy"], "batch_size": 8}
    model = train(stiff(30, 0), tmp_path, options=SMALL, max_steps=500, **names)
    unseen = stiff(6, 1)
    assert max(evaluate(model, unseen).errors["u"]) < 0.1
    for mesh in unseen:
        assert model.outputs(mesh)["energy"].item() == pytest.approx(mesh.case_energy.item(), 0.1)


def test_a_narrow_peak_is_not_rounded_off(tmp_path):
    def notch(a, b, x, y):
        return (2 + a) * (1 + y + 2 * (-(x + y) / 0.06).exp())

    meshes = plates(notch, 6, cells=32)
    model = train(meshes, tmp_path, options=SMALL, max_steps=200, max_points=32, validation=0)
    for mesh in meshes:  # By least squares alone it is a quarter too low.
        assert model(mesh).max().item() == pytest.approx(mesh.u.max().item(), rel=0.05)


def test_a_model_that_is_linear_in_the_loads_ignores_split_cells(tmp_path):
    meshes = plates(LAWS["linear"], 6)
    model = train(meshes, tmp_path, inputs=["a", "b"], linear_in=["a", "b"])
    fine = T.Refine(2)(meshes[0])
    on_old_nodes = model.outputs(fine)["u"][: meshes[0].num_nodes]
    assert torch.allclose(on_old_nodes, model.outputs(meshes[0])["u"], atol=1e-4)


def test_a_target_that_is_zero_everywhere_is_predicted_so(tmp_path):
    meshes = [m.update({"v": 0 * m.u, "case_w": torch.zeros(1)}) for m in plates(LAWS["linear"], 4)]
    model = train(meshes, tmp_path, inputs=["a", "b"], targets=["u", "v", "w"])
    found = model.outputs(meshes[0])
    assert found["v"].count_nonzero() == found["w"].count_nonzero() == 0


def test_numbers_that_are_uniform_down_to_zero_span_no_decades(tmp_path):
    meshes = plates(LAWS["linear"], 20, cells=1)
    for mesh, lift in zip(meshes, torch.linspace(0.005, 1, 20), strict=True):
        mesh.case_CL = lift[None]
    train(meshes, tmp_path, inputs=["a", "b"], targets="CL", validation=0)
    assert links_of(tmp_path)[0]["kind"] == "affine"


def test_an_input_a_decade_below_its_trained_decades_draws_a_warning(tmp_path):
    meshes = plates(LAWS["linear"], 9, cells=2)
    for mesh, stiffness in zip(meshes, torch.logspace(0, 4, 9), strict=True):
        mesh.case_a = stiffness[None]
    model = train(meshes, tmp_path, validation=0)
    with pytest.warns(UserWarning, match="'a' is 0.1, outside"):
        model.predict(meshes[0], {"a": 0.1})


def test_a_square_law_that_three_cases_cannot_refute_shows_in_the_fit(tmp_path):
    meshes = plates(LAWS["linear"], 1) * 3
    meshes = [
        mesh.clone().update({"case_a": torch.tensor([a]), "u": a**2 * (1 + mesh.pos[:, 0])})
        for mesh, a in zip(meshes, (1.0, 2.0, 3.0), strict=True)
    ]
    with pytest.warns(UserWarning, match="the targets are not linear in a"):
        train(meshes, tmp_path, linear_in="a", validation=0, max_steps=120)
