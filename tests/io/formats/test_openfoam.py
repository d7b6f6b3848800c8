import shutil

import foam
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pygno
from pygno import MeshError, read
from pygno import transforms as T
from pygno.datasets import MeshFolder
from pygno.io.case_directory import has_run, is_case
from pygno.io.reading import read_series
from pygno.mesh import force, patch, patch_names, surface
from pygno.quadrature import boundary_weights, cell_centers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SOLUTION = {"p": lambda x, y: x + 2 * y, "U": lambda x, y: (y, -x, 0)}
TIMES = {0: {"p": lambda x, y: 7, "U": lambda x, y: (0, 0, 0)}, 50: SOLUTION}
# The unit square as a pentagon, a quad and two triangles.
MIXED = (
    [(0, 0), (0.5, 0), (1, 0), (0, 1), (0.5, 1), (1, 1), (0.5, 0.5), (1, 0.5)],
    [[0, 1, 6, 4, 3], [1, 2, 7, 6], [6, 7, 5], [6, 5, 4]],
)


def lengths(mesh):
    return {name: patch(mesh, name).quad_weight.sum().item() for name in patch_names(mesh)}


@pytest.mark.parametrize("mesh", [foam.rectangle(), foam.rectangle(1, 1), MIXED])
@pytest.mark.parametrize("options", [{}, {"compressed": True}, {"processors": 3}])
def test_one_case_however_it_was_stored(tmp_path, capfd, mesh, options):
    if options.get("processors", 1) > len(mesh[1]):
        options = {}
    case = foam.write_case(tmp_path / "a.1", TIMES, mesh=mesh, **options)
    before = sorted(case.rglob("*"))
    data = read(case)
    assert sorted(case.rglob("*")) == before
    assert capfd.readouterr() == ("", "")
    assert (data.pos.size(1), data.point_fields(), data.case_fields()) == (2, {}, {})
    assert sorted(data.cell_fields()) == ["U", "p"]
    assert data.quad_weight.sum() == pytest.approx(1)
    assert (cell_centers(data)[1] > 0).sum() == len(mesh[1])
    assert boundary_weights(data).sum() == pytest.approx(4)
    assert lengths(data) == pytest.approx({"inlet": 1, "wall": 1, "far": 2})
    wall = patch(data, "wall")
    assert_close(wall.cell_p, cell_centers(wall)[0][:, 0])
    assert_close(force(data, "p"), torch.tensor([1.0, 2]))  # the integral of its gradient

    for suffix in (".vtu", ".vtk", ".npz"):
        pygno.write(tmp_path / f"flat{suffix}", data)
        assert_close(read(tmp_path / f"flat{suffix}").to_dict(), data.to_dict())
    pygno.write(tmp_path / "wall.vtp", wall)
    assert_close(read(tmp_path / "wall.vtp").cell_p, wall.cell_p)


@pytest.mark.parametrize("processors", [1, 2])
@pytest.mark.parametrize("mesh", [foam.rectangle(), MIXED])
def test_a_case_without_empty_patches_is_solid(tmp_path, mesh, processors):
    options = {"mesh": mesh, "processors": processors}
    case = foam.write_case(tmp_path / "a", TIMES, planes="wall", **options)
    planar = foam.write_case(tmp_path / "b", TIMES, **options)
    for data in (read(case), read(planar, dim=3)):
        assert data.quad_weight.sum() == pytest.approx(0.1)
        assert lengths(data) == pytest.approx({"inlet": 0.1, "wall": 0.1, "far": 0.2, "planes": 2})
        assert boundary_weights(data).sum() == pytest.approx(2.4)
    assert_close(read(case, dim=2).to_dict(), read(planar).to_dict())


@pytest.mark.parametrize("axes", [(1, 2, 0), (2, 0, 1)])
def test_the_empty_patches_tell_the_plane(tmp_path, axes):
    data = read(foam.write_case(tmp_path, mesh=foam.rectangle(1, 1, 3, 2), axes=axes))
    assert lengths(data) == pytest.approx({"inlet": 2, "wall": 3, "far": 5})


def test_a_patch_without_values_has_those_of_its_cells(tmp_path):
    wall = patch(read(foam.write_case(tmp_path, TIMES, zero_gradient=["wall"])), "wall")
    assert_close(wall.cell_p, cell_centers(wall)[0][:, 0] + 2 / 6)


@pytest.mark.parametrize("processors", [1, 2])
def test_a_baffle_is_a_wall_with_two_sides(tmp_path, processors):
    times = {1: {"p": lambda x, y: float(y < 0.5)}}
    options = {"mesh": foam.rectangle(4, 2), "zero_gradient": ["master", "slave"]}
    options["baffle"] = lambda x, y: y == 0.5 and 0.25 < x < 0.75
    data = read(foam.write_case(tmp_path, times, processors=processors, **options))
    assert len(surface(data).simplices) == 12 + 4
    middle = (data.pos == 0.5).all(1)
    assert not T.AddBoundaryDistance()(data).boundary_distance[middle].any()
    assert force(data, "p", patch="master").tolist() == [0, 0.5]
    assert force(data, "p", patch="slave").tolist() == [0, 0]


def test_steps_and_series(tmp_path):
    times = {time: {"p": lambda x, y, time=time: time} for time in (0, 0.5, 2, 10)}
    case = foam.write_case(tmp_path, times)
    with pytest.warns(UserWarning, match="last of 4"):
        assert (read(case).cell_p == 10).all()
    assert [read(case, step=step).cell_p[0] for step in range(4)] == list(times)
    series = read_series(case)
    assert series.time.tolist() == [list(times)]
    assert (patch(series, "wall").cell_p == series.time).all()
    (case / "open.foam").touch()
    assert (read(case / "open.foam", step=1).cell_p == 0.5).all()


@pytest.mark.parametrize("processors", [1, 2])
def test_the_last_time_is_read_whatever_the_first_holds(tmp_path, processors):
    case = foam.write_case(tmp_path, {0: {"T": lambda x, y: 1}, 9: SOLUTION}, processors=processors)
    for file in case.rglob("T"):
        file.write_text(file.read_text().replace("internalField", '#include "gone"\ninternalField'))
    assert sorted(read(case).cell_fields()) == ["U", "p"]


def test_several_regions_are_refused(tmp_path):
    case = foam.write_case(tmp_path, TIMES)
    shutil.copytree(case / "constant/polyMesh", case / "constant/solid/polyMesh")
    with pytest.raises(MeshError, match="several regions"):
        read(case)


def test_the_later_of_the_whole_and_the_decomposed_case_is_read(tmp_path):
    foam.write_case(tmp_path, {0: TIMES[0]})
    assert not has_run(tmp_path)
    foam.write_case(tmp_path, TIMES, processors=2)
    assert has_run(tmp_path)
    assert (len(read(tmp_path).pos), read(tmp_path).cell_p.max() < 3) == (26, True)
    foam.write_case(tmp_path, TIMES)
    assert len(read(tmp_path).pos) == 20
    shutil.copytree(tmp_path / "processor0", tmp_path / "processors2")
    (tmp_path / "processors2/50").rename(tmp_path / "processors2/60")
    with pytest.raises(MeshError, match="reconstructPar"):
        read(tmp_path)


def test_a_case_that_never_ran_is_a_mesh(tmp_path):
    data = read(foam.write_case(tmp_path))
    assert (is_case(tmp_path), has_run(tmp_path), data.cell_fields()) == (True, False, {})
    assert sorted(patch_names(data)) == ["far", "inlet", "wall"]
    assert not is_case(tmp_path / "system")


@pytest.mark.parametrize("processors", [1, 2])
@pytest.mark.parametrize(
    "name", ["50/p", *(f"constant/polyMesh/{n}" for n in ("points", "faces", "owner", "boundary"))]
)
@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_file_that_is_cut_short_is_refused(tmp_path, capfd, name, processors, kept):
    case = foam.write_case(tmp_path / "cut", TIMES, processors=processors)
    file = (case / "processor1" if processors > 1 else case) / name
    file.write_text(file.read_text()[: int(kept * file.stat().st_size)])
    with pytest.raises(MeshError, match="cut: "):
        read(case)
    assert capfd.readouterr() == ("", "")


def test_what_is_missing_is_named(tmp_path):
    case = foam.write_case(tmp_path / "a", TIMES)
    (case / "constant/polyMesh/owner").unlink()
    with pytest.raises(MeshError, match="lacks owner"):
        read(case)
    with pytest.raises(MeshError, match="nor an OpenFOAM case"):
        read(tmp_path)
    case = foam.write_case(tmp_path / "b", TIMES, processors=3)
    shutil.rmtree(case / "processor1/50")
    with pytest.raises(MeshError, match="processor1 lacks"):
        read(case)
    for gone in ("processor1", "processor2"):
        case = foam.write_case(tmp_path / gone, TIMES, processors=3)
        shutil.rmtree(case / gone)
        with pytest.raises(MeshError, match=f"{gone} is missing"):
            read(case)


def test_a_folder_lists_its_cases(tmp_path):
    root = tmp_path / "study"
    for name in ("aoa_2.10", "aoa_2.5", "deep/aoa_3"):
        foam.write_case(root / name, TIMES, processors=2)
    for name in ("cases.csv", "predictions.csv", "aoa_2.5/a.foam", "aoa_2.5/VTK/a.vtu"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("x,y\n0,0\n")
    (root / "broken/system").mkdir(parents=True)
    names = ["aoa_2.5", "aoa_2.10", "broken"]
    assert [path.name for path in MeshFolder(root).paths] == names
    assert [path.name for path in MeshFolder(root, "**/*").paths] == [*names, "aoa_3"]
    assert MeshFolder(root, series=True)[0].cell_p.size(1) == 2
    with pytest.raises(MeshError, match="broken: it has no mesh"):
        MeshFolder(root)[2]
    with pytest.raises(ValueError, match="is one OpenFOAM case"):
        MeshFolder(root / "aoa_2.5")

    cached = MeshFolder(root, cache=tmp_path / "cache", step=-1)
    assert_close(cached[0].to_dict(), cached[0].to_dict())
    foam.write_case(root / "aoa_2.5", {60: {"p": lambda x, y: -1}}, processors=2)
    assert (cached[0].cell_p == -1).all()
    (root / "a.vtu").touch()
    with pytest.raises(ValueError, match=r'pattern="\*/"'):
        MeshFolder(root)
    assert len(MeshFolder(root, "*/")) == 3


def test_the_lid_driven_cavity(shared):
    data = read(shared / "meshes/solvers/cavity", step=-1)
    area = cell_centers(data)[1]
    assert ((area > 0).sum(), area.sum()) == (400, pytest.approx(0.01))
    assert data.cell_p.max() == pytest.approx(4.84853)
    assert lengths(data) == pytest.approx({"movingWall": 0.1, "fixedWalls": 0.3})
    np.testing.assert_array_equal(patch(data, "movingWall").cell_U, [[1, 0, 0]] * 20)
