import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from refinement.meshes import box, saddle
from torch_geometric.data import Batch, Data

import pygno
from pygno import transforms as T
from pygno.models import BoundaryNO
from pygno.models.parts.walls import Body, at_corners, wall_offsets, wall_spectrum, walls_of


def square(cells=4, **options):
    return box("triangle", cells, dtype=torch.float64, **options)


def spectrum_of(mesh, values=None):
    walls, half = walls_of(mesh), torch.full([mesh.pos.shape[1]], 0.5).double()
    values = mesh.pos[:, :0] if values is None else values
    return wall_spectrum(walls, at_corners(values, walls, mesh), Body(half, half))


def small(in_channels=2, **options):
    return BoundaryNO(in_channels, 3, 2, channels=8, depth=2, **options).double()


def test_near_one_wall_the_offset_is_the_distance_and_the_inward_normal():
    pos = torch.tensor([[0.5, 0.1], [0.99, 0.4], [0.3, 1.0], [0.0, 0.0]]).double()
    expected = [[0.1, 0, 1], [0.01, -1, 0], [0, 0, -1], [0, 0.5**0.5, 0.5**0.5]]
    found = wall_offsets(walls_of(square()), pos, 0.05)
    torch.testing.assert_close(found, torch.tensor(expected).double())


@given(st.floats(0.1, 0.9), st.floats(0, 2 * math.pi))
def test_the_direction_has_no_jump_where_two_walls_are_equally_near(along, angle):
    step = 1e-6 * torch.tensor([math.cos(angle), math.sin(angle)]).double()
    pos = along + torch.stack([step, -step])
    one, other = wall_offsets(walls_of(square()), pos, 0.01)
    assert (one - other).abs().max() < 1e-4


def test_the_spectrum_is_the_integral_that_it_stands_for():
    along = (torch.arange(4000).double() + 0.5) / 4000
    z = 2 * torch.stack([along, 0 * along], 1) - 1  # the lower side, in half sides of the body
    waves = ((z.asinh()[..., None] / 1.25 + 1) * math.pi / 2 * torch.arange(4)).cos()
    weight = along * (1 + z.square().sum(1) / 4) ** -1.5 * 2 / 4000
    expected = torch.einsum("n,ni,nj->ij", weight, waves[:, 0], waves[:, 1])
    mesh = square(2)
    on_lower_side = ((1e-12 + mesh.pos[:, 0]) * (mesh.pos[:, 1] == 0))[:, None]
    found = spectrum_of(mesh, on_lower_side).view(4, 4, 4)[..., 3]
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(("coarse", "fine"), [("triangle", "quad"), ("hexahedron", "tetra")])
def test_the_spectrum_of_a_box_with_a_marked_side_does_not_depend_on_its_mesh(coarse, fine):
    meshes = box(coarse, 1, dtype=torch.float64), box(fine, 7, grading=2, dtype=torch.float64)
    spectra = [spectrum_of(mesh, (mesh.pos[:, :1] == 0).double()) for mesh in meshes]
    torch.testing.assert_close(*spectra, rtol=0, atol=2e-3)


def test_the_winding_of_an_open_surface_does_not_matter():
    mesh = saddle(4)
    reversed_ = pygno.from_cells(mesh.pos, {"triangle": mesh.face.T.flip(1)})
    model = BoundaryNO(0, 1, 3, channels=8, depth=1)
    torch.testing.assert_close(model(reversed_), model(mesh))


def test_the_normal_of_a_sheet_has_no_jump_in_half_a_turn():
    flat, normals = square(1), []
    for angle in torch.linspace(0, math.pi, 60).tolist():
        axes = torch.tensor([[math.cos(angle), 0, math.sin(angle)], [0, 1, 0]]).double()
        sheet = pygno.from_cells(flat.pos @ axes, {"triangle": flat.face.T})
        normals.append(walls_of(sheet).normals[0, 0])
    torch.testing.assert_close(normals[0], normals[-1], rtol=0, atol=1e-6)  # the same plane
    assert torch.stack(normals).diff(dim=0).norm(dim=1).max() < 0.1


@pytest.mark.parametrize(
    "columns", [{}, {"components": 0}, {"case_inputs": [0], "wall_inputs": [1]}]
)
def test_a_batch_and_its_queries_give_what_each_sample_gives(columns):
    model = small(case_outputs=[1], **columns)
    meshes = [square(k, jitter=0.2, seed=k) for k in (3, 5)]
    for mesh in meshes:
        mesh.x = torch.randn(len(mesh.pos), 2).double()
    alone = [model(mesh) for mesh in meshes]
    batch = Batch.from_data_list(meshes)
    torch.testing.assert_close(model(batch), torch.cat(alone))
    torch.testing.assert_close(model(batch, batch.pos, batch.batch), torch.cat(alone))
    assert (alone[0].std(0) < 1e-12).tolist() == [False, True, False]


@pytest.mark.parametrize("columns", [{}, {"case_inputs": [0], "wall_inputs": [1]}])
def test_it_converges_under_refinement(columns):
    pygno.testing.assert_converges(small(wall_spacing=0.1, **columns), square(8), levels=2)


def test_without_input_fields_the_inside_of_the_mesh_does_not_matter():
    model, queries = small(0), torch.rand(20, 2).double()
    coarse, fine = model(square(2), queries), model(square(9, jitter=0.3, grading=2), queries)
    torch.testing.assert_close(coarse, fine, rtol=0, atol=1e-4)


def test_gradients_in_the_queries_and_in_the_shape_are_those_of_finite_differences():
    model, mesh = small(0), square(3)

    def answer(queries, stretch):
        return model(mesh.clone().update({"pos": mesh.pos * stretch}), queries)

    queries = torch.tensor([[0.31, 0.13], [0.77, 0.52]]).double().requires_grad_()
    assert torch.autograd.gradcheck(
        answer, (queries, torch.tensor([1.1, 0.9]).double().requires_grad_())
    )


def test_fit_finds_the_one_way_in_which_the_shapes_differ():
    meshes = [T.Scale((1.0, height))(square()) for height in (0.97, 0.98, 0.99, 1.0)]
    model = small(0).fit(meshes)
    code = (torch.stack([*map(spectrum_of, meshes)]) - model.code_mean) @ model.code_basis
    code = model.code_range * code.tanh()
    assert code[:, 0].diff().abs().min() > 5 * code[:, 1:].abs().max()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: small(0)(Data(pos=torch.rand(5, 2), quad_weight=torch.ones(5))), "is a cloud"),
        (lambda: small(case_inputs=[0], wall_inputs=[0]), "distinct columns from 0 to 1"),
        (lambda: small(case_outputs=[3]), "distinct columns from 0 to 2"),
        (lambda: small(period=1), "walls=False"),
        (lambda: small(walls=False, wall_inputs=[0]), "need walls=True"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
