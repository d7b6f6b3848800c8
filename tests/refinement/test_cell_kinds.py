"""The study on cells that it must cut into linear ones first."""

import pytest
import torch
from refinement.meshes import box
from transforms.samples import unit_box, unusual

import pygno


def integral(data):
    return (data.quad_weight @ data.x).expand_as(data.x)


@pytest.mark.parametrize("kind", unusual())
def test_an_integral_converges_and_the_weights_of_the_cells_draw_no_remark(kind):
    report = pygno.refinement_study(integral, unit_box(kind))
    assert report.verdict == "converges"
    assert not any("quad_weight" in note or "Studied on" in note for note in report.notes)


def test_the_area_lost_to_straight_edges_is_reported():
    # A parabola of height h on a base of 1 holds 2h/3, and its two chords h/2: 0.65 for 0.7.
    pos = [[0, 0], [1, 0], [0, 1], [0.5, -0.3], [0.5, 0.5], [0, 0.5]]
    mesh = pygno.from_cells(pos, {"triangle6": [range(6)]})
    (note,) = pygno.refinement_study(integral, mesh, levels=2).notes
    assert "triangle6 cells, which changes the measure by -7.14%" in note
    mesh.quad_weight = torch.full([6], 0.7 / 6)
    assert "quad_weight is not" in pygno.refinement_study(integral, mesh, levels=2).notes[1]


def test_keeping_only_the_corners_is_reported():
    cube = box("wedge", 1)
    corners = cube.cells()["wedge"]
    edges = corners[:, [[0, 1], [1, 2], [2, 0], [3, 4], [4, 5], [5, 3], [0, 3], [1, 4], [2, 5]]]
    ends, middle = edges.flatten(0, 1).sort().values.unique(dim=0, return_inverse=True)
    pos = torch.cat([cube.pos, cube.pos[ends].mean(1)])
    mesh = pygno.from_cells(pos, {"wedge15": torch.cat([corners, 8 + middle.view(2, 9)], 1)})
    assert "only 8 of the 22 nodes" in pygno.refinement_study(integral, mesh, levels=2).notes[1]


def test_an_unused_node_does_not_make_the_mesh_a_part():
    square = box("quad", 2)
    mesh = pygno.from_cells(torch.cat([square.pos, 5 + square.pos[:1]]), square.cells())
    report = pygno.refinement_study(integral, mesh)
    assert (report.num_nodes, report.notes) == (9, ())
    assert "error on this mesh" in " ".join(str(report).split())
