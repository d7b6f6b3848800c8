import json
import zipfile
from pathlib import Path

import meshio
import numpy as np
import pytest
import pyvista
import torch
import trimesh
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch_geometric.data import Batch

import pygno
from pygno import MeshError, from_cells, from_points, read, write
from pygno.io import to_meshio, to_pyvista, to_trimesh

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

POS = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1], [2, 0]])
CELLS = {"quad": [[0, 1, 2, 3]], "triangle": [[1, 4, 2]]}
NAMES = ["material_index", "size", "x", "Nodal Displacement", "größe", "cell_k", "field_a", "file"]


def assert_same(mesh, other):
    torch.testing.assert_close(mesh.to_dict(), other.to_dict(), check_dtype=False, rtol=0, atol=0)


@pytest.mark.parametrize("suffix", [".npz", ".vtu", ".vtk", ".vtp", ".xdmf", ".msh", ".ply"])
@settings(max_examples=10)
@example(names=set(NAMES), width=(), order=list(CELLS), seed=0)
@given(
    names=st.sets(st.sampled_from(NAMES), max_size=3),
    width=st.sampled_from([(), (2,), (3,), (5,)]),
    order=st.permutations(list(CELLS)),
    seed=st.integers(0, 99),
)
def test_round_trip(tmp_path, suffix, names, width, order, seed):
    torch.manual_seed(seed)
    names = {name.replace(" ", "_") for name in names} if suffix == ".ply" else names
    mesh = from_cells(
        POS + torch.rand(5, 2) / 10,
        {kind: CELLS[kind] for kind in order},
        point_fields={name: torch.randn(5, *width) for name in sorted(names)},
        cell_fields={name: torch.randint(-999, 999, (2, *width)) for name in sorted(names)},
        groups={"wall": torch.rand(5) < 0.5},
    )
    write(tmp_path / f"a{suffix}", Batch.from_data_list([mesh, mesh])[1])
    assert_same(mesh, read(tmp_path / f"a{suffix}"))


@pytest.mark.parametrize(
    "suffix", [".npz", ".vtu", ".vtp", ".xdmf", ".msh", ".ply", ".csv", ".xyz"]
)
def test_a_cloud_keeps_its_weights(tmp_path, suffix):
    fields = {"x": torch.randn(5), "v": torch.randn(5, 3)}
    cloud = from_points(POS, "monte_carlo", measure=7, point_fields=fields, groups={"0": [1]})
    write(tmp_path / f"a{suffix}", cloud)
    assert_same(cloud, read(tmp_path / f"a{suffix}"))


def test_a_table_keeps_the_weights_of_the_cells_that_it_loses(tmp_path):
    with pytest.warns(UserWarning, match="left out the cells"):
        write(tmp_path / "a.csv", from_cells(POS, CELLS))
    assert_allclose(read(tmp_path / "a.csv").quad_weight * 12, [3, 5, 5, 3, 2], rtol=1e-6)


@pytest.mark.parametrize("suffix", [".obj", ".off", ".su2", ".inp", ".bdf", ".mesh", ".meshb"])
def test_formats_without_fields_say_so(tmp_path, capfd, suffix):
    with pytest.warns(UserWarning, match="left out 'u'"):
        write(tmp_path / f"a{suffix}", from_cells(-POS / 3, CELLS, point_fields={"u": POS}))
    assert_allclose(read(tmp_path / f"a{suffix}").quad_weight * 108, [3, 5, 5, 3, 2], rtol=1e-6)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".npz"])
def test_cells_of_no_fixed_size(tmp_path, suffix):
    pos = torch.cat([torch.nn.functional.pad(POS, (0, 1)), torch.tensor([[0.0, 0, 1]])])
    tetra = [[0, 3, 1], [0, 1, 5], [1, 3, 5], [0, 5, 3]]
    solid = {"polyhedron": [tetra], "polyline": [[0, 1, 3]], "triangle_strip": [[0, 1, 3, 5]]}
    for cells in ({"polygon": [[0, 1, 4, 2, 3]]}, solid):
        mesh = from_cells(pos, cells, cell_fields={"k": range(len(cells))})
        write(tmp_path / f"a{suffix}", mesh)
        assert_same(mesh, read(tmp_path / f"a{suffix}"))


def test_predictions_land_on_the_original_mesh(tmp_path):
    far = POS.double() + 5e6
    write(tmp_path / "a.vtu", from_cells(far, CELLS, point_fields={"x": range(5)}))
    mesh = read(tmp_path / "a.vtu", center=True)
    mesh.x, mesh.y = torch.ones(5, 1), torch.ones(5, 2, dtype=torch.bfloat16)
    mesh.prediction = torch.full((5, 1), 3.0, requires_grad=True)
    mesh.wave, mesh.edge_index = torch.full((5,), 2j), torch.zeros(2, 5, dtype=torch.long)
    write(tmp_path / "b.vtu", mesh)
    grid = pyvista.read(tmp_path / "b.vtu")
    assert_allclose(grid.points[:, :2], far, rtol=0)
    assert {name: value.max() for name, value in grid.point_data.items()} == {
        "x": 4, "data_x": 1, "y": 1, "prediction": 3, "wave_real": 0, "wave_imag": 2,
    }  # fmt: skip


def test_msh_is_gmsh_with_fields_that_others_read(tmp_path):
    write(tmp_path / "a.msh", from_cells(POS, CELLS, point_fields={"u": range(5)}))
    assert meshio.gmsh.read(tmp_path / "a.msh").point_data["u"].tolist() == [0, 1, 2, 3, 4]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.stl").write_text("old")
    with pytest.raises(MeshError, match=r"a\.stl: .*quad cells"):
        write(tmp_path / "a.stl", from_cells(POS, CELLS))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(MeshError, match="No such file"):
        write(tmp_path / "missing/a.vtu", from_cells(POS, CELLS))
    with pytest.raises(TypeError, match="Batch"):
        write(tmp_path / "a.vtu", Batch.from_data_list([from_cells(POS, CELLS)]))


def test_npz_keeps_every_attribute(tmp_path):
    mesh = from_cells(POS, CELLS)
    mesh.origin += 1e9 + 0.1
    mesh.quad_weight *= 2
    mesh.edge_index, mesh.mach, mesh.label = torch.tensor([[0], [1]]), 0.8, "wing"
    write(tmp_path / "a.NPZ", mesh)
    other = read(tmp_path / "a.NPZ")
    assert other.pop("label") == mesh.pop("label")
    torch.testing.assert_close(other.to_dict(), mesh.to_dict(), rtol=0, atol=0)
    centred = read(tmp_path / "a.NPZ", center=True, dim=3)
    assert_allclose(centred.origin - 1e9, [[1.1, 0.6, -1e9]], atol=1e-6)


def test_npz_refuses_newer_versions_and_pickles(tmp_path):
    np.savez(tmp_path / "a.npz", pygno=json.dumps({"version": 2}))
    with pytest.raises(MeshError, match=r"version 2.*Upgrade"):
        read(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", pos=POS, extra=np.array([{}]))
    with pytest.raises(MeshError, match="pickle"):
        read(tmp_path / "a.npz")


def test_version_1_of_npz_stays_readable():
    """The file is what the first release wrote. Never write it again."""
    fields = {"point_fields": {"x": POS + 1}, "cell_fields": {"k": [7, 8]}}
    mesh = from_cells(POS, CELLS, groups={"wall": [0, 3]}, **fields)
    mesh.origin, mesh.mach = mesh.origin + 1e9 + 0.5, 0.8
    stored = read(Path(__file__).with_name("version_1.npz"))
    torch.testing.assert_close(stored.to_dict(), mesh.to_dict())


def test_npz_that_declares_more_than_it_holds_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("pos.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(MeshError, match="declares more"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("there", "back"),
    [
        (to_meshio, pygno.from_meshio),
        (to_pyvista, pygno.from_pyvista),
        (to_trimesh, pygno.from_trimesh),
    ],
)
def test_other_libraries_and_back(there, back):
    cells = {"triangle": [[0, 1, 2], [0, 2, 3], [1, 4, 2]]}
    fields = {"point_fields": {"size": POS}, "cell_fields": {"k": [4, 5, 6]}}
    mesh = from_cells(POS, cells, groups={"wall": [0, 3]}, **fields)
    assert_same(back(there(mesh)), mesh)
    with pytest.raises(TypeError, match="mesh must be a"):
        back(mesh)


def test_meshes_that_other_libraries_made():
    box = pygno.from_trimesh(trimesh.creation.box([1, 2, 3]))
    assert box.quad_weight.sum() == pytest.approx(22)
    with pytest.warns(UserWarning, match="only some of the pieces"):
        blocks = pygno.from_pyvista(pyvista.MultiBlock({"a": pyvista.Cube(), "b": pyvista.Plane()}))
    assert blocks.quad_weight[blocks.group_a].sum() == pytest.approx(6)
    sets = meshio.Mesh(POS.numpy(), CELLS, cell_sets={"tip": [[], [0]]})
    assert pygno.from_meshio(sets).group_tip.tolist() == [0, 1, 1, 0, 1]


def test_values_on_other_points_are_not_written_as_values_on_the_nodes(tmp_path):
    mesh = from_cells(POS, CELLS)
    mesh.y = torch.arange(5.0)
    mesh = pygno.transforms.AddQueries()(mesh)
    write(tmp_path / "a.vtu", mesh)
    assert set(read(tmp_path / "a.vtu").point_fields()) == {"y", "query_y"}

    mesh.query_pos = POS.flip(0)
    mesh = pygno.transforms.LatentGrid([5, 1])(mesh)  # All three sets have five points.
    with pytest.warns(UserWarning, match="query_y.*latent_pos.*other points"):
        write(tmp_path / "a.vtu", mesh)
    assert set(read(tmp_path / "a.vtu").point_fields()) == {"y"}


def test_queries_and_latent_grid_move_with_the_nodes_of_a_saved_mesh(tmp_path):
    mesh = pygno.transforms.LatentGrid(1)(pygno.transforms.AddQueries()(from_cells(POS, CELLS)))
    write(tmp_path / "a.npz", mesh)
    moved = read(tmp_path / "a.npz", center=True, dim=3)
    assert moved.query_pos.tolist() == moved.pos.tolist()
    assert (moved.latent_pos.tolist(), moved.origin.tolist()) == ([[0, 0, 0]], [[1, 0.5, 0]])


@pytest.mark.parametrize("name", ["a.vtu", "a.npz"])
@pytest.mark.parametrize("size", [1e50, 1e-50])
def test_a_field_beyond_the_range_of_float32_stays_float64(tmp_path, name, size):
    u = np.array([size, 0, 0, np.inf, np.nan])
    write(tmp_path / name, from_cells(POS.double(), CELLS, point_fields={"u": u}))
    with pytest.warns(UserWarning, match="'u' stays torch.float64"):
        assert_allclose(read(tmp_path / name).u, u)
    assert_allclose(read(tmp_path / name, dtype=torch.float64).u, u)
