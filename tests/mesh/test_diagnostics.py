"""Faults are planted in sound meshes, and must be found there and nowhere else."""

import json
import warnings

import pytest
import torch
from refinement.meshes import DIMS, box, saddle
from transforms.samples import KINDS, unit_box

import pygno
from pygno.cli.info import describe, show_description
from pygno.mesh.diagnostics import diagnose

MIRRORS = {
    "triangle": "021",
    "quad": "0321",
    "tetra": "0213",
    "pyramid": "03214",
    "wedge": "021354",
    "hexahedron": "03214765",
}


def trouble(pos, cells, **fields):
    with warnings.catch_warnings(action="ignore"):
        mesh = pygno.from_cells(torch.as_tensor(pos, dtype=torch.float64), cells, **fields)
        return {found.kind: found.first for found in diagnose(mesh)}


def lattice(kind, cells=3):
    mesh = box(kind, cells, dtype=torch.float64)
    return mesh.pos, mesh.cells()[kind].clone()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_cell_is_described(kind, capsys):
    about = describe(unit_box(kind), None)
    show_description({"file": kind} | about)
    assert "left (" in capsys.readouterr().out
    assert about["measure"] == pytest.approx(1)
    assert {found["kind"] for found in about["trouble"]} <= {"inverted_cells"}


@pytest.mark.parametrize("kind", MIRRORS)
def test_a_cell_listed_backwards_is_inverted_but_not_folded(kind):
    pos, index = lattice(kind)
    assert trouble(pos, {kind: index}) == {}
    index[4] = index[4, list(map(int, MIRRORS[kind]))]
    assert trouble(pos, {kind: index}) == {"inverted_cells": [4]}


@pytest.mark.parametrize("kind", ["triangle", "tetra"])
def test_a_node_pushed_through_its_neighbours_folds_cells_in_any_listing(kind):
    pos, index = lattice(kind)
    pos[(pos - 1 / 3).norm(dim=1).argmin(), :2] += torch.tensor([0.5, 0.07])
    negative = (torch.linalg.det(pos[index].diff(dim=1)) < 0).nonzero().flatten().tolist()[:5]
    assert trouble(pos, {kind: index}) == {"inverted_cells": negative, "folded_cells": negative}
    assert trouble(pos, {kind: index.sort().values})["folded_cells"] == negative


def test_a_clockwise_plane_is_sound_and_a_mirrored_solid_is_not():
    pos, index = lattice("quad")
    assert trouble(pos, {"polygon": index.flip(1)[1:], "quad": index.flip(1)[:1]}) == {}
    assert trouble(pos, {"polygon": index[1:], "quad": index.flip(1)[:1]}) == {
        "inverted_cells": [8]
    }
    pos, index = lattice("hexahedron", 1)
    assert trouble(-pos, {"hexahedron": index}) == {"inverted_cells": [0]}


def test_a_face_turned_over_on_a_surface():
    mesh = saddle(3)
    index = mesh.face.T.clone()
    index[7] = index[7].flip(0)
    assert trouble(mesh.pos, {"triangle": index}) == {"inverted_cells": [7]}


def test_cells_that_cross_themselves_are_named():
    with pytest.raises(ValueError, match=r"cross themselves, the first at \(1.25, 0.5\)"):
        trouble([[0, 0], [3, 0], [0, 1], [2, 1]], {"quad": [range(4)]})
    curved = [[0, 0], [1, 0], [0, 1], [0.5, 0.6], [0.5, 0.5], [0, 0.5]]
    with pytest.raises(ValueError, match="each triangle6"):
        trouble(curved, {"triangle6": [range(6)]})


@pytest.mark.parametrize("kind", DIMS)
def test_cells_are_numbered_as_in_the_file(kind):
    pos, index = lattice(kind)
    n, m = len(pos), len(index)
    cells = {"vertex": [[n]], kind: torch.cat([index, index[2:3], 0 * index[:1]])}
    assert trouble(torch.cat([pos, pos[:1] - 1]), cells) == {
        "unused_nodes": [n],
        "repeated_cells": [m + 1],
        "degenerate_cells": [m + 2],
    }


def test_a_thin_cell_is_not_degenerate_but_one_flat_to_rounding_is():
    pos = [[0, 0], [0.3, 0.1], [0.9, 0.3], [1, 0], [0.5, -1e-9]]
    assert trouble(pos, {"triangle": [[0, 1, 2], [0, 4, 3]]}) == {"degenerate_cells": [0]}


def test_each_field_with_nan_is_named():
    pos, index = lattice("quad")
    u, k = torch.zeros(16, 3), torch.zeros(9)
    u[5, 1:], k[2:] = torch.nan, torch.inf
    mesh = pygno.from_cells(pos, {"quad": index}, point_fields={"u": u}, cell_fields={"k": k})
    assert [found.message for found in diagnose(mesh)] == [
        "1 node (5): NaN or infinity in 'u'.",
        "7 cells (2, 3, 4, 5, 6, ...): NaN or infinity in 'k'.",
    ]


def test_centring_is_suggested_only_where_it_helps():
    def messages(*x):
        return [t.message for t in diagnose(pygno.from_points(torch.tensor(x, dtype=float)))]

    assert messages(0.1, 0.1, 0.7, 1.3) == messages(1e6, 1e6 + 1) == []
    assert "center=True" in messages(5e6 + 0.1, 5e6 + 0.7)[0]
    assert "with dtype=torch.float64" in messages(0, 1 - 3e-8, 1 - 1e-8, 1)[0]


def test_a_mesh_that_cannot_be_refined_is_still_described():
    outline = [[0, 0], [3, 0], [3, 2], [2, 2], [2, 1], [1, 1], [1, 2], [0, 2]]
    walls = [[i, (i + 1) % 8, (i + 1) % 8 + 8, i + 8] for i in range(8)]
    pos = [[*xy, z] for z in (0.0, 1.0) for xy in outline]
    mesh = pygno.from_cells(pos, {"polyhedron": [[range(8), range(8, 16), *walls]]})
    about = describe(mesh, None)
    assert (about["cells"], about["measure"]) == ({"polyhedron": 1}, pytest.approx(5))
    assert [entry["radius"] for entry in about["neighbors"]] == [1, 2, 4, 8]
    with pytest.raises(ValueError, match="polyhedron is not convex"):
        pygno.refinement_study(lambda data: data.x, mesh)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_shared_file_is_described(shared, capsys):
    found = {}
    for path in (shared / "meshes").iterdir():
        if path.is_file() and path.suffix not in (".h5", ".json"):
            about = describe(pygno.read(path, dtype=torch.float64), None)
            show_description({"file": path.name} | json.loads(json.dumps(about, allow_nan=False)))
            found[path.name] = {entry["kind"]: entry["count"] for entry in about["trouble"]}
    assert len(found) == 38
    assert found["gen_disk_unused_bin22.msh"] == {"unused_nodes": 1}
    assert found["gen_lshape_overlap22.msh"] == {"repeated_cells": 466 - 348}
    assert found["points_agisoft.xyz"] == {"float32": 100}
    assert not any("folded_cells" in kinds for kinds in found.values())
