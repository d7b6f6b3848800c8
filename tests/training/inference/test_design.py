"""Predictions from a surface alone, their derivatives, and the exported program."""

import copy
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box
from training.problems import averaging, train

import pygno
from pygno import transforms as T
from pygno.datasets import Airfoils
from pygno.mesh import patch, surface
from pygno.mesh.nearest.scan import _nearest_point
from pygno.mesh.nearest.tree import SimplexTree
from pygno.training import evaluate, sensitivity
from pygno.training.inference.exporting import _corner_normals

pytestmark = pytest.mark.filterwarnings("ignore:.*(trivial baseline|own training cases|novelty)")


def in_float64(data):
    data = data.apply(lambda v: v.double() if v.is_floating_point() else v)
    return T.ComputeWeights()(data)


def airfoil(seed):
    """The far field is the same circle in each."""
    data = in_float64(Airfoils(1, 24, seed=seed)[0])
    far, center = data.group_far_field, torch.tensor([0.5, 0.0]).double()
    data.pos[far] = center + 8 * torch.nn.functional.normalize(data.pos[far] - center)
    return T.ComputeWeights()(data)


def block(seed):
    data = box("tetra", 2, dtype=torch.float64)
    data.group_fixed = data.pos[:, 0] == 0
    data.pos = data.pos * torch.tensor([1 + seed / 10, 1, 1])
    data.case_force = torch.tensor([[1.0 + seed % 3, -seed]]).double()
    return T.ComputeWeights()(data.update({"u": data.pos * data.case_force[0, 0] - 0.3}))


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    names = {"inputs": "aoa", "targets": ["velocity", "wall/pressure", "CL"], "max_steps": 30}
    return train([*map(airfoil, range(8))], tmp_path_factory.mktemp("flow"), **names)


@pytest.fixture(scope="module")
def solid(tmp_path_factory):
    names = {"inputs": ["force", "fixed"], "max_steps": 30}
    return train([*map(block, range(6))], tmp_path_factory.mktemp("solid"), **names)


def extruded(curve):
    """As an STL file holds it."""
    (a, b), n = curve.cells()["line"].T, len(curve.pos)
    pos = torch.cat([torch.nn.functional.pad(curve.pos, (0, 1), value=z) for z in (0, 0.1)])
    triangles = torch.cat([torch.stack([a, b, b + n], 1), torch.stack([a, b + n, a + n], 1)])
    return pygno.from_cells(pos, {"triangle": triangles})


def test_a_body_alone_gives_what_its_whole_case_gives(flow):
    whole, given = airfoil(20), {"aoa": 3.0}
    wall = patch(whole, "wall")
    expected = flow.predict(whole, given, patch="wall")
    for lines in (wall.cells()["line"], wall.cells()["line"].flip(1)):
        bare = pygno.from_cells(wall.pos, {"line": lines})
        for body, copies in ((bare, 1), (extruded(bare), 2)):
            found = flow.predict(body, given, patch="wall")
            for key in ("pressure_pred", "pressure_std"):
                torch.testing.assert_close(
                    found[key], expected[key].repeat(copies), rtol=2e-3, atol=2e-3
                )
    scores = [evaluate(flow, [data]).scores["wall/pressure"].error for data in (wall, whole)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)


def test_a_slice_through_a_body_is_nan_within_it(flow):
    whole = airfoil(20)
    near = whole.pos[24:96]
    points = torch.cat([near, whole.pos[:24].mean(0, keepdim=True), 0 * near[:1] + 20])
    found = flow.predict(patch(whole, "wall"), at=pygno.MeshData(pos=points)).velocity_pred
    torch.testing.assert_close(found[:-2], flow(whole)[24:96], rtol=2e-3, atol=2e-3)
    assert found[-2:].isnan().all()


def test_the_closed_surface_of_a_solid_stands_for_it_and_an_open_one_is_refused(solid):
    whole = block(2)
    faces = surface(whole).simplices

    def skin(faces):
        data = pygno.from_cells(whole.pos, {"triangle": faces})
        return data.update({"group_fixed": whole.group_fixed, "case_force": whole.case_force})

    torch.testing.assert_close(solid(skin(faces), whole.pos), solid(whole), rtol=1e-5, atol=1e-5)
    with pytest.raises(ValueError, match="this surface is open"):
        solid.predict(skin(faces[2:]))


def test_a_body_alone_is_refused_if_its_surroundings_varied(tmp_path):
    def near_the_ground(seed):
        data = airfoil(seed)
        data.pos[~data.group_wall, 1] += (data.pos[~data.group_wall] - 0.5).norm(dim=1) * seed / 8
        return T.ComputeWeights()(data)

    model = train([*map(near_the_ground, range(4))], tmp_path, inputs=[], targets="wall/pressure")
    with pytest.raises(ValueError, match="the rest differed"):
        model.predict(patch(airfoil(0), "wall"))


def assert_matches_differences(model, data, of, value, **options):
    model = copy.deepcopy(model).double()
    found, step = sensitivity(model, data, of, **options), 1e-7
    assert found.value == pytest.approx(value(model, data).item())
    for name, slope in found.parameters.items():
        key = f"case_{name}"
        ends = [value(model, data.clone().update({key: data[key] + h})) for h in (step, -step)]
        assert slope.sum().item() == pytest.approx(
            (ends[0] - ends[1]).item() / (2 * step), rel=1e-3
        )

    walls = found.boundary
    nodes, bump = torch.cdist(walls.pos, data.pos).argmin(1), (walls.pos.sum(1) + 0.3).sin()
    moved = [data.pos.index_add(0, nodes, h * bump[:, None] * walls.normal) for h in (step, -step)]
    ends = [value(model, T.ComputeWeights()(data.clone().update({"pos": pos}))) for pos in moved]
    expected = (ends[0] - ends[1]).item() / (2 * step)
    assert (walls.quad_weight @ (walls.sensitivity * bump)).item() == pytest.approx(
        expected, rel=1e-2
    )


def test_the_derivatives_of_a_number_and_of_a_peak(flow):
    for data in (airfoil(20), patch(airfoil(20), "wall")):
        assert_matches_differences(flow, data, "CL", lambda m, d: m.outputs(d)["CL"])
    assert_matches_differences(flow, airfoil(21), "velocity", lambda m, d: m(d).norm(dim=1).max())


def test_the_derivatives_of_an_integral_over_a_solid(solid):
    data = block(2)
    data.pos[13] += torch.tensor([0.1, 0.05, -0.17])  # The middle is equally far from four walls.
    assert_matches_differences(
        solid,
        T.ComputeWeights()(data),
        "u[1]",
        lambda m, d: d.quad_weight @ m(d)[:, 1],
        integral=True,
    )
    with pytest.raises(ValueError, match=r"Name one, as in 'u\[0\]'"):
        sensitivity(solid, data, "u", integral=True)


def test_a_computed_distance_is_differentiated_too(tmp_path):
    cases = [*map(averaging, range(3))]
    model = train(cases, tmp_path, inputs="boundary_distance", model="gno", options={"depth": 1})
    assert_matches_differences(
        model, cases[0], "u", lambda m, d: d.quad_weight @ m(d)[:, 0], integral=True
    )


def test_an_exported_program_runs_without_pygno_on_any_number_of_points(flow, tmp_path):
    assert pygno.training.export(flow, tmp_path / "flow.pt2")["walls"] == "the body alone"
    wall, calls, expected = patch(airfoil(20), "wall"), [], []
    for body, count in ((wall, 1), (T.Refine()(wall), 700)):
        queries = torch.cat([body.pos, 2 * torch.randn(700, 2).double()])[:count]
        calls.append((body.pos, body.cells()["line"], queries, {"aoa": torch.tensor(3.0).double()}))
        lift = flow.outputs(body, {"aoa": 3.0})["CL"][0]
        expected.append([flow(body, queries, parameters={"aoa": 3.0}), lift])
    torch.save(calls, tmp_path / "calls.pt")
    script = """
import sys, torch
sys.modules["pygno"] = sys.modules["torch_geometric"] = None
program = torch.export.load("flow.pt2").module()
outs = [program(*call) for call in torch.load("calls.pt")]
torch.save([[out["velocity"], out["CL"]] for out in outs], "out.pt")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), expected, rtol=1e-4, atol=1e-4)


def test_a_model_of_the_volume_is_not_exported(tmp_path):
    with pytest.raises(ValueError, match="integrates over the domain"):
        pygno.training.export(train([averaging(0)], tmp_path), tmp_path / "a.pt2")


def test_the_programs_normals_are_those_of_the_surface():
    data = box("tetra", 4, dtype=torch.float64)
    data.pos[:, 2] += 0.3 * data.pos[:, 0].square()  # Two sides are curved, and all edges sharp.
    faces, normals = surface(data)
    torch.testing.assert_close(_corner_normals(data.pos[faces], faces), normals)


@given(st.integers(2, 3), st.integers(0, 99))
def test_the_programs_nearest_point_is_that_of_the_tree(dim, seed):
    values = torch.randn(40 + dim, dim, generator=torch.Generator().manual_seed(seed)).double()
    corners, points = values[None, :dim], values[dim:]
    found = _nearest_point(points, corners.expand(40, -1, -1))
    torch.testing.assert_close(found, SimplexTree(corners).nearest(points)[1])


def test_a_body_with_a_gap_is_refused(flow):
    wall = patch(airfoil(20), "wall")
    lines = wall.cells()["line"]
    upper = pygno.from_cells(wall.pos, {"line": lines[wall.pos[lines, 0].mean(1) < 0.5]})
    with pytest.raises(ValueError, match="this surface is open"):
        flow.predict(upper, {"aoa": 3.0})


def test_points_to_predict_at_leave_the_wall_as_it_is(flow, tmp_path):
    wall = patch(airfoil(20), "wall")
    pygno.write(tmp_path / "wall.vtp", wall)
    pygno.write(tmp_path / "slice.vtp", pygno.from_points(1 + torch.rand(9, 2)))
    given = {"parameters": {"aoa": 3.0}, "at": tmp_path / "slice.vtp"}
    pygno.training.predict(flow, tmp_path / "wall.vtp", tmp_path / "out", **given)
    sizes = {pygno.read(file).num_nodes for file in (tmp_path / "out").glob("*.vt?")}
    assert sizes == {9, wall.num_nodes}
