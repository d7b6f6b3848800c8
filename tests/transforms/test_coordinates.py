import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import Compose
from transforms.samples import block, polygon

import pygno
from pygno import transforms as T


def cloud_of(mesh, *keys):
    return Data(**{key: mesh[key] for key in ("pos", "quad_weight", *keys)})


@pytest.mark.parametrize("factor", [3, [2, 3, 5]])
def test_weights_scale_by_the_dimension_of_the_cells(factor):
    solid = block("tetra", jitter=0.3)
    line = pygno.from_cells(solid.pos, {"line": [[0, 63]]})
    a, b, c = [3] * 3 if factor == 3 else factor
    assert T.Scale(factor)(solid).quad_weight.sum() == pytest.approx(a * b * c)
    surface = T.Scale(factor)(T.ExtractBoundary()(solid))
    assert surface.quad_weight.sum() == pytest.approx(2 * (a * b + b * c + c * a))
    assert T.Scale(factor)(line).quad_weight.sum() == pytest.approx((a * a + b * b + c * c) ** 0.5)


def test_a_cloud_must_say_what_it_stands_for():
    circle = T.AddNormals()(polygon(400))
    with pytest.raises(ValueError, match="dim="):
        T.Scale(2)(cloud_of(circle))
    assert torch.equal(T.Scale(2, dim=1)(cloud_of(circle)).quad_weight, 2 * circle.quad_weight)
    with pytest.raises(ValueError, match="normal"):
        T.Scale([2, 1], dim=1)(cloud_of(circle))
    ellipse = T.Scale([2, 1], dim=1)(cloud_of(circle, "normal"))
    torch.testing.assert_close(
        ellipse.quad_weight, T.Scale([2, 1])(circle).quad_weight, atol=0, rtol=1e-3
    )
    gradient = ellipse.pos / torch.tensor([4, 1])
    torch.testing.assert_close(ellipse.normal, gradient / gradient.norm(dim=1, keepdim=True))


@pytest.mark.parametrize(
    "move", [T.Scale(3), T.Rotate(40, [1, 2, 3]), T.NormalizeCoordinates((-1, 3))]
)
def test_derived_geometry_moves_with_the_mesh(move):
    derive = Compose([T.AddNormals(), T.AddBoundaryDistance(), T.AddQueries()])
    mesh = block("hexahedron", jitter=0.3)
    first, last = move(derive(mesh)), derive(move(mesh))
    for key in ("normal", "boundary_distance", "query_pos", "query_quad_weight"):
        torch.testing.assert_close(first[key], last[key])
    assert "boundary_distance" not in T.Scale([1, 2, 3])(first)


def test_origin_follows_so_that_true_coordinates_are_only_scaled_and_turned():
    mesh = T.Scale([4, 2])(block("quad"))
    mesh.pos, mesh.origin = mesh.pos + 1e6, torch.tensor([[5e6, 7e6]], dtype=torch.float64)
    normal = T.NormalizeCoordinates()(mesh)
    assert normal.pos.amin(0).tolist() == [0, 0]
    assert normal.pos.amax(0).tolist() == [1, 0.5]
    assert normal.quad_weight.sum() == pytest.approx(0.5)
    turned, (x, y) = T.Rotate(90)(normal), (mesh.pos + mesh.origin).T / 4
    torch.testing.assert_close(
        turned.pos + turned.origin, torch.stack([-y, x], 1), rtol=1e-13, atol=0
    )


def test_an_unused_node_does_not_stretch_the_box():
    mesh = pygno.from_cells([[0, 0], [2, 0], [0, 2], [50, 50]], {"triangle": [[0, 1, 2]]})
    assert T.NormalizeCoordinates()(mesh).quad_weight.sum() == pytest.approx(0.5)


def test_named_vectors_and_tensors_turn():
    def with_fields(pos):
        flow = torch.column_stack([pos, torch.ones(len(pos))])
        return Data(pos=pos, flow=flow, stress=pos[:, None] * pos[..., None], u=pos[:, 0])

    turned = T.Rotate(30, fields=["flow", "stress"])(with_fields(torch.rand(5, 2)))
    for key in ("flow", "stress"):
        torch.testing.assert_close(turned[key], with_fields(turned.pos)[key])
    with pytest.raises(ValueError, match="to turn"):
        T.Rotate(30, fields="u")(turned)
    assert T.Rotate(90, 0)(Data(pos=torch.eye(3))).pos[1].tolist() == pytest.approx([0, 0, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.Scale(-1),
        lambda: T.Scale([1, 2, 3]),
        lambda: T.Rotate(10, axis=0),
        lambda: T.Rotate(10, axis=3),
        lambda: T.NormalizeCoordinates((1, 0)),
        lambda: T.Coarsen(0),
        lambda: T.Subsample(0.5),
        lambda: T.LatentGrid([2, 2, 2]),
    ],
)
def test_bad_arguments_are_named(make):
    with pytest.raises(ValueError, match=r"factor|axis|bounds|size|num_points|resolution"):
        make()(block("quad"))


def test_the_ends_of_a_line_are_not_lengths():
    ends = T.ExtractBoundary()(block("line"))
    assert T.Scale(2, dim=0)(ends).quad_weight.tolist() == [1, 1]
    with pytest.raises(ValueError, match="dim="):
        T.Scale(2)(ends)
    assert T.Scale(2)(cloud_of(block("line"))).quad_weight.sum() == pytest.approx(2)


def test_normals_turn_wherever_they_lie_and_only_if_they_are_vectors():
    mesh = block("quad", 1).update({"normal": torch.ones(4), "cell_normal": torch.eye(2)[:1]})
    turned = T.Rotate(90)(mesh)
    assert turned.cell_normal[0].tolist() == pytest.approx([0, 1])
    assert T.Coarsen(9)(T.Refine()(mesh)).normal.tolist() == [1]
