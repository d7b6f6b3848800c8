"""The result files of solvers: their zones, patches and times."""

import contextlib

import numpy as np
import pytest
import pyvista
import solver_files
import torch
from numpy.testing import assert_allclose
from vtkmodules.vtkIOHDF import vtkHDFWriter

import pygno
from pygno import MeshError, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*bound none")

ZONE = 'ZONE T="{}", N=3, E=1, DATAPACKING=POINT, ZONETYPE=FETRIANGLE{}\n{}\n1 2 3\n'
TECPLOT = 'TITLE="a square"\nVARIABLES="X", "Y", "p"\n'


def measures(mesh):
    patches = {name: pygno.mesh.patch(mesh, name) for name in pygno.mesh.patch_names(mesh)}
    parts = {"all": mesh} | patches
    return pytest.approx({name: float(m.quad_weight.sum()) for name, m in parts.items()}, rel=1e-5)


def test_ensight_has_its_parts_and_times(tmp_path):
    path = solver_files.ensight(tmp_path)
    for step, time in enumerate((0.5, 2)):
        mesh = read(path, step=step)
        assert_allclose(mesh.p, time + mesh.pos[:, 0])
        assert measures(mesh) == {"all": 2, "inlet": 1}
    (tmp_path / "a.p1").write_text((tmp_path / "a.p1").read_text()[:50])
    with pytest.raises(MeshError, match=r"a\.p1 lacks some"):
        read(path, step=1)
    (tmp_path / "a.p1").unlink()
    with pytest.raises(MeshError, match=r"a\.p1"):
        read(path, step=1)


@pytest.mark.parametrize("name", ["a.cas", "a.msh"])
def test_fluent_has_its_boundary_zones_and_no_interior_wall(tmp_path, name):
    mesh = read(solver_files.fluent(tmp_path / name))
    assert measures(mesh) == {"all": 2, "inlet": 1, "walls": 5}


def test_the_faces_of_a_fluent_solid_are_no_tetrahedra(tmp_path):
    mesh = read(solver_files.fluent_cube(tmp_path / "a.cas"))
    assert measures(mesh) == {"all": 1, "inlet": 1, "walls": 5}


@pytest.mark.parametrize("listing", ["PointRange", "ElementRange"])
def test_cgns_has_its_walls_and_all_its_solutions(tmp_path, listing):
    mesh = read(solver_files.unstructured_cgns(tmp_path / "a.cgns", listing))
    assert (mesh.cell_p[0], mesh.cell_k[0], mesh.case_fields()) == (3, 4, {})
    assert measures(mesh) == {"all": 1, "floor": 1}


def test_cgns_has_all_its_zones(tmp_path):
    mesh = read(solver_files.cgns(tmp_path / "a.cgns"))
    assert measures(mesh) == {"all": 2, "inlet": 1}
    assert mesh.quad_weight[mesh.group_back].sum() == pytest.approx(1)
    assert_allclose(mesh.point_fields()["T"], mesh.pos[:, 0])
    assert pygno.quadrature.boundary_weights(mesh).sum() == pytest.approx(10)


@pytest.mark.parametrize("kind", ["HEX8", "HEX20"])
def test_exodus_has_its_sets_and_times(tmp_path, kind):
    path = solver_files.exodus(tmp_path / "a.e", kind)
    with pytest.warns(UserWarning, match="last of 3 time steps"):
        mesh = read(path)
    assert (mesh.u == 2).all()
    assert (read(path, step=1).u == 1).all()
    assert measures(mesh) == {"all": 1, "surface_7": 1}
    assert torch.equal(mesh.group_surface_7, mesh.pos[:, 2] == 1)
    assert mesh.pos[mesh.group_nodelist_3].tolist() == [[0, 0, 0]]


def test_exodus_steps_at_one_time_are_not_merged(tmp_path):
    with pytest.raises(MeshError, match="one time"):
        read(solver_files.exodus(tmp_path / "a.e", times=(0.0, 1.0, 1.0)))


@pytest.mark.parametrize("names", ['"X [m]", "Y [m]", "K"', "x r K"])
def test_a_tecplot_variable_k_is_no_coordinate(tmp_path, names):
    zone = ZONE.format("z", "", "2*0 5\n2 0 6\n0 3 7")
    (tmp_path / "a.dat").write_text(f"FILETYPE=FULL\nVARIABLES = {names}\n{zone}")
    mesh = read(tmp_path / "a.dat")
    assert (mesh.K.tolist(), mesh.quad_weight.sum()) == ([5, 6, 7], 3)
    (tmp_path / "a.dat").write_text(f"VARIABLES = {names}\n{zone}{zone}")
    with pytest.raises(MeshError, match="SOLUTIONTIME"):
        read(tmp_path / "a.dat")


def test_calculix_steps_keep_their_order_and_make_up_no_value(tmp_path):
    path = solver_files.calculix(tmp_path, load=3)
    last = path.read_text().partition("    1PSTEP")[2]
    first = solver_files.calculix(tmp_path, load=1).read_text().removesuffix(" 9999\n")
    for value in ("1.000000000", "0.500000000"):
        path.write_text(f"{first}    1PSTEP{last.replace('1.000000000', value)}")
        assert [read(path, step=k).DISP.max() for k in (0, 1)] == [2, 6]
    rows = first.replace("000           8", "000           7").splitlines(keepends=True)
    path.write_text("".join([*rows[:-2], " -3\n 9999\n"]))
    with pytest.warns(UserWarning, match="left out 'DISP'"):
        assert "DISP" not in read(path)


def test_tecplot_has_all_its_zones(tmp_path):
    text = TECPLOT + ZONE.format("low", "", "0 0 1\n1 0 1\n1 1 1D1")
    text += ZONE.format("high", "", "0 0 2\n1 1 2\n0 1 2")
    (tmp_path / "a.dat").write_text(text)
    mesh = read(tmp_path / "a.dat")
    assert mesh.quad_weight.sum() == pytest.approx(1)
    assert (mesh.p.tolist(), mesh.group_high.tolist()) == ([1, 1, 10, 2, 2, 2], [0] * 3 + [1] * 3)
    for end in (text.index("1 1 2"), len(text) - 3):
        (tmp_path / "a.dat").write_text(text[:end])
        with pytest.raises(MeshError):
            read(tmp_path / "a.dat")


def test_tecplot_zones_of_other_times_are_steps(tmp_path):
    zones = (ZONE.format("z", f", SOLUTIONTIME={t}", f"0 0 {t}\n1 0 {t}\n1 1 {t}") for t in (3, 4))
    (tmp_path / "a.dat").write_text(TECPLOT + "".join(zones))
    assert [read(tmp_path / "a.dat", step=k).p.tolist() for k in (0, 1)] == [[3] * 3, [4] * 3]


def test_vtkhdf(tmp_path):
    grid, writer = (
        pyvista.ImageData(dimensions=(3, 2, 2)).cast_to_unstructured_grid(),
        vtkHDFWriter(),
    )
    grid["u"] = np.arange(12.0)
    writer.SetInputData(grid)
    writer.SetFileName(str(tmp_path / "a.vtkhdf"))
    writer.Write()
    mesh = read(tmp_path / "a.vtkhdf")
    assert (mesh.u.tolist(), mesh.quad_weight.sum()) == (list(range(12)), 2)


def test_calculix_results_get_the_sets_of_their_deck(tmp_path):
    path = solver_files.calculix(tmp_path, load=0.5)
    mesh = read(path)
    assert mesh.quad_weight.sum() == pytest.approx(2)
    assert_allclose(mesh.DISP, mesh.pos * torch.tensor([0.5, 0, 0]))
    assert torch.equal(mesh.group_FIXED, mesh.pos[:, 0] == 0)
    assert pygno.datasets.MeshFolder(tmp_path).paths == [path]
    path.write_text(path.read_text().removesuffix(" -3\n 9999\n"))
    with pytest.raises(MeshError, match="solver stopped"):
        read(path)


@pytest.mark.parametrize("suffix", [".e", ".cgns", ".cas"])
@pytest.mark.usefixtures("impatient")
def test_a_file_that_is_cut_short_is_refused_or_whole(tmp_path, capfd, suffix):
    make = {".e": solver_files.exodus, ".cgns": solver_files.cgns, ".cas": solver_files.fluent}
    path = make[suffix](tmp_path / f"a{suffix}")
    raw, whole = path.read_bytes(), read(path, step=-1)
    for fraction in (0.3, 0.6, 0.8, 0.97):
        path.write_bytes(raw[: int(fraction * len(raw))])
        with contextlib.suppress(MeshError):
            torch.testing.assert_close(read(path, step=-1).to_dict(), whole.to_dict())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "measure", "patches", "field"),
    [
        ("cylinder_Re35.case", 111.716, 5, "velocity"),
        ("room.cas.h5", 8.8, 5, "cell_SV_P"),
        ("sqnz_s.adf.cgns", 1.82423, 6, "cell_Density"),
        ("disk_out_ref.ex2", 1629.66, 7, "Temp"),
        ("mesh.frd", 6000, None, "STRESS"),
    ],
)
def test_files_that_solvers_wrote(shared, name, measure, patches, field):
    mesh = read(shared / "meshes/solvers" / name, step=-1)
    assert mesh.quad_weight.sum() == pytest.approx(measure, rel=1e-5)
    assert patches in (None, len(pygno.mesh.patch_names(mesh)))
    assert mesh[field].nan_to_num().std() > 0
