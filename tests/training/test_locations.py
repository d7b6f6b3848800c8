"""Inputs and targets on the nodes, the cells, a patch and the case."""

import json
import statistics

import pytest
import torch
from refinement.meshes import box
from training.problems import TINY, train

import pygno
from pygno import transforms as T
from pygno.datasets import Airfoils
from pygno.quadrature import cell_centers
from pygno.training import evaluate
from pygno.training.presets import MODELS


def plate(seed, cells=4):
    """Two materials under a load on the right side. Each target is known in closed form."""
    data = box("quad", cells, dtype=torch.float64)
    soft, load = 1 + torch.rand(2, generator=torch.Generator().manual_seed(seed)).double()
    data.group_left, data.group_right = data.pos[:, 0] == 0, data.pos[:, 0] == 1
    data.cell_k = torch.where(cell_centers(data)[0][:, 0] < 0.5, soft, 5.0)
    data.cell_strain, data.u = load / data.cell_k, load * data.pos[:, 1]
    data.traction = load * data.group_right * (1 + data.pos[:, 1])
    return data.update({"case_load": load[None], "case_work": load[None] ** 2})


def roles(folder):
    return [field["role"] for field in json.loads((folder / "config.json").read_text())["inputs"]]


def relative(error, truth, weight):
    return (weight @ error.square() / (weight @ truth.square())).sqrt().item()


def test_a_field_that_jumps_between_materials_is_predicted_and_scored_on_the_cells(tmp_path):
    names = {"inputs": ["k", "load"], "targets": "strain", "batch_size": 8}
    model = train([*map(plate, range(24))], tmp_path, True, max_steps=120, **names)
    errors = evaluate(model, [*map(plate, range(95, 100))]).errors["strain"]
    # Averaged to the nodes and back, the truth itself is about 17 % off.
    assert statistics.median(errors) < 0.08
    new = plate(99)
    error = model.predict(new).cell_strain_pred - new.cell_strain
    expected = relative(error, new.cell_strain, cell_centers(new)[1])
    assert errors[-1] == pytest.approx(expected)
    assert model(new).shape == (16, 1)
    assert model(new, new.pos).shape == (25, 1)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_on_every_location_and_is_scored_by_its_weights(tmp_path, name):
    targets = ["u", "strain", "right/u", "left/strain", "work"]
    names = {"inputs": ["k", "load", "right/traction"], "targets": targets}
    model = train([plate(k, 4 + 2 * (k % 2)) for k in range(4)], tmp_path, model=name, **names)
    new = plate(9, 6)
    whole, right, left = (model.predict(new, patch=patch) for patch in (None, "right", "left"))
    expected = {
        "u": relative(whole.u_pred - new.u, new.u, new.quad_weight),
        "strain": relative(
            whole.cell_strain_pred - new.cell_strain, new.cell_strain, torch.ones(36).double()
        ),
        "right/u": relative(right.u_pred - right.u, right.u, right.quad_weight),
        "left/strain": relative(
            left.cell_strain_pred - left.cell_strain, left.cell_strain, torch.ones(6).double()
        ),
    }
    statistics = json.loads((tmp_path / "config.json").read_text())["y"]
    rms = (statistics["mean"][-1] ** 2 + statistics["std"][-1] ** 2) ** 0.5
    expected["work"] = abs(whole.case_work_pred - new.case_work).item() / rms
    assert evaluate(model, [new]).errors == {k: [pytest.approx(v)] for k, v in expected.items()}
    outputs = model.outputs(new)
    assert [len(outputs[target]) for target in targets] == [49, 36, 7, 6, 1]
    assert all(value.requires_grad for value in outputs.values())
    torch.testing.assert_close(model(new)[:, 0], outputs["u"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["boundary", "multiscale"])
def test_a_scalar_and_a_patch_are_learned_without_a_field_of_the_domain(tmp_path, name):
    names = {"inputs": "load", "targets": ["work", "right/u"], "learning_rate": 0.02}
    samples = [*map(plate, range(16))]
    model = train(samples, tmp_path, True, model=name, max_steps=100, batch_size=8, **names)
    errors = evaluate(model, [*map(plate, range(50, 54))]).centered_errors
    assert max(errors["work"] + errors["right/u"]) < 0.25  # The mean gives about 1.
    with pytest.raises(ValueError, match="outputs"):
        model(samples[0])


def test_each_input_takes_the_narrowest_role_that_all_cases_allow(tmp_path):
    def case(seed):
        data = plate(seed)
        data.level, data.tilt = torch.full([25], seed), seed * data.pos[:, 0]
        data.point_load = torch.arange(25) == 2
        return data

    inputs = ["load", "level", "tilt", "left", "traction", "point_load", "right/u", "left/k", "k"]
    model = train([*map(case, range(4))], tmp_path, inputs=inputs, targets="strain")
    expected = "parameter parameter field wall wall field wall parameter field"
    assert roles(tmp_path) == expected.split()
    for change, message in (("level", "was constant"), ("traction", "was zero but on faces")):
        with pytest.raises(ValueError, match=f"{change!r} {message}"):
            model.predict(case(1).update({change: torch.rand(25)}))


def test_the_side_that_is_marked_is_read(tmp_path):
    def case(side, cells):
        data = box("triangle", cells, jitter=0.2, dtype=torch.float64)
        distance = (data.pos[:, side % 2] - side // 2).abs()
        return data.update({"fixed": (distance == 0).long(), "u": distance})

    samples = [case(side, 4) for side in range(4)]
    settings = {"options": {"channels": 16, "depth": 1}, "validation": 0, "learning_rate": 0.02}
    model = train(samples, tmp_path, inputs="fixed", max_steps=150, batch_size=4, **settings)
    assert model.model.volume is None
    assert evaluate(model, [case(side, 9) for side in range(4)]).error < 0.1  # One answer: 50 %.


def test_labels_are_learned_also_one_that_only_a_held_out_case_has(tmp_path):
    def case(k, material):
        level = {"steel": 1.0, "brass": 3.0, "=cork": 2.0}[material]
        return plate(k).update({"case_material": material, "u": torch.full([25], level)})

    materials = ["steel", "brass"] * 4
    materials[pygno.training.data.splitting.split(range(8), 0.25, 0)[1][0]] = "=cork"
    settings = {"validation": 0.25, "max_steps": 80, "batch_size": 7, "learning_rate": 0.02}
    train([*map(case, range(8), materials)], tmp_path, inputs="material", **settings)
    model = pygno.load_model(tmp_path)
    for material, level in (("steel", 1), ("brass", 3), ("=cork", 2)):
        predicted = model.predict(plate(0), {"material": material}).u_pred
        assert predicted.mean().item() == pytest.approx(level, abs=0.1)
    with pytest.raises(ValueError, match="'material' is 'oak', and the model knows only"):
        model.predict(plate(0), {"material": "oak"})


def test_a_series_of_cell_fields_is_stepped_on_the_cells(tmp_path):
    def series(seed):
        data = plate(seed)
        return data.update({"cell_c": data.cell_strain[:, None] * 0.8 ** torch.arange(5)})

    names = {"inputs": [], "targets": "c", "rollout": 2, "options": TINY | {"levels": 1}}
    model = train([*map(series, range(8))], tmp_path, max_steps=99, batch_size=4, **names)
    start = series(3)
    truth, start.cell_c = start.cell_c[:, 3], start.cell_c[:, 0]
    error = model.predict(start, steps=3).cell_c_pred - truth
    assert error.norm() < 0.1 * truth.norm()  # One step too many is 20 % off.
    with pytest.raises(ValueError, match="which 'work' is not"):
        train([series(0)], tmp_path / "other", **names | {"targets": ["c", "work"]})


def test_the_wall_pressure_and_lift_of_unseen_airfoils_on_finer_meshes(tmp_path):
    names = {"inputs": "aoa", "targets": ["wall/pressure", "CL"], "batch_size": 16}
    options = {"channels": 32, "depth": 2}
    model = train(Airfoils(24, 32), tmp_path, options=options, max_steps=200, **names)
    low, high = torch.tensor(json.loads((tmp_path / "config.json").read_text())["options"]["body"])
    assert (high - low)[0].item() == pytest.approx(1, abs=0.01)  # the chord, not the far field
    errors = evaluate(model, Airfoils(4, 64, seed=1)).errors
    assert sum(errors["wall/pressure"]) / 4 < 0.2  # The mean curve is over 60 % off.
    assert sum(errors["CL"]) / 4 < 0.03


@pytest.mark.parametrize("radii", [[1.0], [1.0, 1.2]])
def test_a_sweep_of_loads_on_few_shapes_holds_on_a_finer_mesh(tmp_path, radii):
    def disk(load, radius, sides):
        angle = torch.arange(sides).double() * 2 * torch.pi / sides
        rim, k = radius * torch.stack([angle.cos(), angle.sin()], 1), torch.arange(sides)
        fan = torch.stack([k, k.roll(-1), 0 * k + sides], 1)
        data = pygno.from_cells(torch.cat([rim, 0 * rim[:1]]), {"triangle": fan})
        load = torch.tensor([load]).double()
        return data.update({"case_load": load, "case_work": radius * load**2})

    cases = [disk(1 + k / 7, radius, 24) for k in range(8) for radius in radii]
    model = pygno.training.train(
        cases, tmp_path, inputs="load", targets="work", validation=0, max_steps=150
    )
    assert model.outputs(disk(1.5, 1.0, 200))["work"].item() == pytest.approx(2.25, rel=0.02)


def test_parameters_replace_the_field_data_in_every_call(tmp_path):
    model = train([*map(plate, range(4))], tmp_path, inputs="load", targets="u")
    mesh, given = plate(9), {"load": 1.5}
    expected = model(mesh.clone().update({"case_load": torch.tensor([1.5])}))[:, 0]
    predicted = model.predict(mesh, given)
    assert predicted.case_load.tolist() == [1.5] != mesh.case_load.tolist()
    for out in predicted.u_pred, model.outputs(mesh, given)["u"], model(mesh, parameters=given):
        torch.testing.assert_close(out.flatten(), expected)


def test_a_curve_is_learned_from_its_own_shape(tmp_path):
    def wall(mesh):
        return pygno.mesh.patch(mesh, "wall")

    options = {"channels": 32, "depth": 2}
    names = {"inputs": "aoa", "targets": "pressure", "batch_size": 16, "options": options}
    model = train(Airfoils(24, 32, transform=wall), tmp_path, max_steps=200, **names)
    assert evaluate(model, Airfoils(4, 64, seed=1, transform=wall)).error < 0.2
    with pytest.raises(
        ValueError, match="it is a surface, and each of the training meshes is a curve"
    ):
        model.predict(Airfoils(1)[0])


def test_a_mesh_in_pieces_gives_the_prediction_of_the_whole(tmp_path):
    samples = [plate(k) for k in range(3)]
    model, whole = train(samples, tmp_path, inputs="traction", targets="u"), T.Refine()(plate(5))
    whole.traction = whole.case_load * (whole.pos[:, 0] == 1)
    nodes = whole.cell_index
    apart = pygno.from_cells(whole.pos[nodes], {"quad": torch.arange(len(nodes)).view(-1, 4)})
    apart.traction = whole.traction[nodes]
    torch.testing.assert_close(model(apart), model(whole)[nodes], rtol=1e-5, atol=1e-5)
