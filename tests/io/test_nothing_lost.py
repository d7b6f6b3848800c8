"""Nothing is skipped, merged or reordered in silence, in reading or in writing."""

import csv
import resource
import stat

import numpy as np
import pytest
import pyvista
import torch
from numpy.testing import assert_allclose
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

import pygno
from pygno import MeshError, from_cells, read, write
from pygno.io.formats.xdmf import files as xdmf

# NumPy 1 leaves its archive open when the disk is full.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*(left out the cells|ZipFile.__del__)"
)

POS, TRIANGLE = np.array([[0.0, 0], [2, 0], [0, 3]]), {"triangle": [[0, 1, 2]]}
PART = (
    "*Part, name=Bar\n*Node\n1,0,0\n2,2,0\n3,4,0\n4,0,1\n5,2,1\n6,4,1\n"
    "*Element,\n type=CPS4,\n elset=All\n1,1,2,5,4\n2,2,3,6,5\n*Nset, nset=Load\n2\n*End Part\n"
    "*Assembly, name=A\n*Instance, name=Bar-1, part=Bar\n*End Instance\n{}*End Assembly\n"
)
VTU = """<VTKFile type="UnstructuredGrid" version="1.0"><UnstructuredGrid {}>
<Piece NumberOfPoints="3" NumberOfCells="1"><PointData>{}</PointData><Points>
<DataArray type="Float64" NumberOfComponents="3" format="ascii">0 0 0 2 0 0 0 3 0</DataArray>
</Points><Cells><DataArray type="Int32" Name="connectivity" format="ascii">0 1 2</DataArray>
<DataArray type="Int32" Name="offsets" format="ascii">3</DataArray>
<DataArray type="UInt8" Name="types" format="ascii">5</DataArray>
</Cells></Piece></UnstructuredGrid></VTKFile>"""
ARRAY = '<DataArray type="Float64" Name="u" {} format="ascii">{}</DataArray>'


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def test_abaqus_sets_of_one_name_stay_apart(saved):
    sets = "*Nset, nset=Load, instance=Bar-1\n3, 6\n*Nset, nset=Fixed, instance=Bar-1\n1, 4\n"
    mesh = read(saved("a.inp", PART.format(sets + "*Elset, elset=Fixed, instance=Bar-1\n1\n")))
    assert {name: mask.nonzero().flatten().tolist() for name, mask in mesh.groups().items()} == {
        "All": [0, 1, 2, 3, 4, 5],
        "Load": [2, 5],
        "Bar-1.Load": [1],
        "Fixed": [0, 3],
        "Fixed.elements": [0, 1, 3, 4],
    }


def test_an_abaqus_spring_may_join_the_nodes_of_instances(saved):
    mesh = read(saved("a.inp", PART.format("*Element, type=SpringA\n1, Bar-1.1, Bar-1.6\n")))
    assert (mesh.quad_weight.sum(), mesh.cells()["line"].tolist()) == (4, [[0, 5]])


def test_comsol_names_hold_units_and_times(saved):
    text = "% Dimension: 2\n% x    y    p (Pa) @ t=0    p (Pa) @ t=5\n0 0 1 4\n2 0 2 5\n0 3 3 6\n"
    with pytest.warns(UserWarning, match="convex hull"):
        fields = read(saved("a.txt", text)).point_fields()
    assert fields["p (Pa) @ t=5"].tolist() == [4, 5, 6]


def test_what_vtk_reads_is_read(saved):
    key = '4 5 6 <InformationKey name="UNIT" location="vtkElsewhere">1</InformationKey>'
    assert read(saved("a.vtu", VTU.format("", ARRAY.format("", key)))).u.tolist() == [4, 5, 6]
    wire = "# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 2 float\n0 0 0 0 5 0\n"
    assert read(saved("a.vtk", wire + "LINES 1 3 2\n0\n1\n")).quad_weight.sum() == 5


def test_times_inside_one_vtu(saved):
    arrays = "".join(ARRAY.format(f'TimeStep="{k}"', f"{k} {k} 9") for k in range(3))
    path = saved("a.vtu", VTU.format('TimeValues="0 0.5 1"', arrays))
    assert [read(path, step=k).u.tolist() for k in range(3)] == [[k, k, 9] for k in range(3)]


def test_a_time_that_a_restart_repeats_counts_once(saved):
    for k in (1, 2):
        saved(f"{k}.vtu", VTU.format("", ARRAY.format("", f"{k} {k} {k}")))
    entries = "".join(f'<DataSet timestep="7" file="{k}.vtu"/>' for k in (1, 2))
    mesh = read(saved("a.pvd", f"<VTKFile><Collection>{entries}</Collection></VTKFile>"))
    assert (mesh.u.tolist(), mesh.quad_weight.sum()) == ([2] * 3, 3)


def test_xdmf_times_as_a_hyperslab(saved):
    grid = (
        '<Grid><Topology TopologyType="Triangle"><DataItem Dimensions="1 3" NumberType="Int">0 1 2'
        '</DataItem></Topology><Geometry GeometryType="XY"><DataItem Dimensions="3 2">0 0 2 0 0 3'
        "</DataItem></Geometry></Grid>"
    )
    path = saved(
        "a.xdmf",
        '<Xdmf><Domain><Grid GridType="Collection" CollectionType="Temporal">'
        '<Time TimeType="HyperSlab"><DataItem Dimensions="3">2 0.25 3</DataItem></Time>'
        f"{grid * 3}</Grid></Domain></Xdmf>",
    )
    assert [step().time for step in xdmf.read(path)] == [2, 2.25, 2.5]


def test_no_nastran_element_is_skipped(saved):
    rods = "GRID,1,,0.\nGRID,2,,2.\nGRID,3,,5.\nCROD,1,1,1,2\nCONROD,2,2,3,1,0.1\n{}ENDDATA\n"
    assert read(saved("a.bdf", rods.format(""))).quad_weight.sum() == 5
    with pytest.warns(UserWarning, match="CELAS2"):
        read(saved("a.bdf", rods.format("CELAS2,3,1.,1,1,3,1\n")))
    with pytest.raises(MeshError, match="CIFQUAD"):
        read(saved("a.bdf", rods.format("CIFQUAD,3,1,1,2,3\n")))


def test_medit_pentahedra_are_wedges(saved):
    nodes = "".join(f"{x} {y} {z} 0\n" for z in (0, 2) for x, y in POS)
    text = (
        f"MeshVersionFormatted 2\nDimension 3\nVertices 6\n{nodes}Pentahedra 1\n1 2 3 4 5 6 0\nEnd"
    )
    assert read(saved("a.mesh", text)).quad_weight.sum() == pytest.approx(6)


def test_a_shell_that_outgrows_the_solids_is_not_dropped(tmp_path):
    def save(size):
        pos = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [-size, 0, 0], [0, -size, 0]]
        cells = {"tetra": [[0, 1, 2, 3]], "triangle": [[0, 4, 5]]}
        pygno.io.to_pyvista(from_cells(np.array(pos, float), cells)).save(tmp_path / "a.vtu")
        return tmp_path / "a.vtu"

    with pytest.raises(MeshError, match="shells bound none of its solids"):
        read(save(50))
    with pytest.warns(UserWarning, match="1 of its shells .* no weight"):
        read(save(0.5))


def test_a_scan_of_a_surface_weighs_its_area(tmp_path):
    u, v = 2 * np.pi * np.random.default_rng(0).random((2, 4000))
    ring = 2 + 0.5 * np.cos(v)
    np.savetxt(tmp_path / "a.xyz", np.c_[ring * np.cos(u), ring * np.sin(u), 0.5 * np.sin(v)])
    with pytest.warns(UserWarning, match="the surface that its points lie on"):
        assert read(tmp_path / "a.xyz").quad_weight.sum() == pytest.approx(4 * np.pi**2, rel=0.02)


def test_a_symmetric_tensor_means_the_same_in_vtu_and_xdmf(tmp_path):
    xx, yy, zz, xy, yz, xz = six = np.arange(1.0, 7)
    write(tmp_path / "a.xdmf", from_cells(POS, TRIANGLE, point_fields={"s": np.tile(six, (3, 1))}))
    reader = vtkXdmfReader()
    reader.SetFileName(str(tmp_path / "a.xdmf"))
    reader.Update()
    full = pyvista.wrap(reader.GetOutputDataObject(0))["s"][0]
    assert full.tolist() == [xx, xy, xz, xy, yy, yz, xz, yz, zz]
    assert read(tmp_path / "a.xdmf").s[0].tolist() == six.tolist()


def test_a_written_wedge_has_a_positive_volume_in_vtk(tmp_path):
    wedge = from_cells(np.array([[*p, z] for z in (0, 2) for p in POS]), {"wedge": [range(6)]})
    write(tmp_path / "a.vtu", wedge)
    assert pyvista.read(tmp_path / "a.vtu").volume == pytest.approx(6)
    assert read(tmp_path / "a.vtu").cell_index.tolist() == list(range(6))


def test_a_file_written_back_keeps_small_variations_and_its_mode(saved):
    path = saved("a.vtu", VTU.format("", ARRAY.format("", "101325 101325.001 101325.002")))
    path.chmod(0o600)
    with pytest.warns(UserWarning, match="stays torch.float64"):
        write(path, read(path))
    assert_allclose(pyvista.read(path)["u"] - 101325, [0, 0.001, 0.002], atol=1e-9)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "suffix", [".vtu", ".vtp", ".vtk", ".xdmf", ".msh", ".ply", ".npz", ".csv"]
)
def test_any_name_survives_writing(tmp_path, suffix):
    names = ["inlet&outlet", "a<b", '"q"', "=1+1", "&amp;", "50%20", "a,b"]
    fields = {name: np.arange(3.0) + k for k, name in enumerate(names)}
    write(tmp_path / f"a{suffix}", from_cells(POS, TRIANGLE, point_fields=fields))
    found = read(tmp_path / f"a{suffix}").point_fields()
    assert {name: values[0] for name, values in found.items()} == {
        n: k for k, n in enumerate(names)
    }
    if suffix == ".csv":
        header = next(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
        assert not any(cell.startswith("=") for cell in header)


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".msh", ".npz"])
def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, suffix):
    mesh = from_cells(POS, TRIANGLE, point_fields={"u": torch.rand(3, 9000)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        with pytest.raises(MeshError, match=rf"a\{suffix}: it cannot be written \(File too large"):
            write(tmp_path / f"a{suffix}", mesh)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
