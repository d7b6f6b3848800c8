"""One cloud as people, spreadsheets and solvers save it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pygno

pytestmark = pytest.mark.filterwarnings("ignore:.*convex hull", "error:.*left out")

CLEAN = "x,y,u\n0,0,1.5\n2.5,0,-2\n0,0.5,3e2\n"
POS, U = [[0, 0], [2.5, 0], [0, 0.5]], [1.5, -2, 300]


def read(folder, text, name="a.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return pygno.read(folder / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", "  ").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\r\n"),
        CLEAN.replace("\n", "\n,,\n\n# a remark, 1, 2\n"),
        CLEAN.replace("x,y,u", '"X","Y","u"'),
        CLEAN.replace("x,y", "X [m],Y (m)"),
        CLEAN.replace("x,y", "Points:0,Points:1"),
        CLEAN.replace("u\n", "u\nm,m,Pa\n").replace("e2", "D+02"),
        CLEAN.strip(),
        "\ufeff" + CLEAN,
        "Run 7, 2024, 3\n\n" + CLEAN,
        "Pressure in x and y\n" + CLEAN,
        "# made by hand\n# " + CLEAN.replace(",", " "),
        'u,y,x\n"1,5",0,0\n-2,0,"2,5"\n300,"0,5",0\n',
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.xyz"])
def test_spellings_give_the_clean_result(tmp_path, text, name):
    cloud = read(tmp_path, text, name)
    assert (cloud.pos.tolist(), cloud.u.tolist()) == (POS, U)
    assert_allclose(cloud.quad_weight, 0.625 / 3)


@pytest.mark.parametrize("above", ["", "3\n", "my scan\n", "# x and y in metres\n\n"])
@pytest.mark.parametrize("rows", ["0 0 0\n2.5 0 0\n0 .5 0", "0,0 0 0\n2,5 0 0\n0 0,5 0\n"])
def test_xyz_needs_no_header(tmp_path, above, rows):
    assert read(tmp_path, above + rows, "a.xyz").pos.tolist() == POS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y\n1.250;0\n0;2.500\n0;0\n", "'1.250' in line 2 may be a fraction or thousands"),
        ("x\ty\n1,250\t0\n0\t2,500\n0\t0\n", "'1,250' in line 2 may be"),
        ("x;y\n1.5;0\n0;2,5\n0;0\n", "both '1.5' in line 2 and '2,5' in line 3"),
        (CLEAN.replace("2.5", "2,5"), "line 3 has 4 values"),
        (CLEAN[:-5], "line 4 has 2 values"),
        (CLEAN.replace("-2", "high"), "line 3 has 'high'"),
        (CLEAN.replace("2.5", ""), "line 3 has ''"),
        (CLEAN.replace("0,0,1.5", "O,0,high"), "line 2 has 'O'"),
        (CLEAN.replace("x,y", "a,b"), "line 1, 'a,b,u', is not a header"),
        (CLEAN.replace("y", "z"), "'x', 'z' are not x, y and z"),
        (CLEAN.replace("u", "X"), "each once"),
        ("1,0,0,0\n2,1,0,0\n3,0,1,0\n", "no header"),
        ("x,y\n", "no columns"),
        ("4\n0 0\n1 0\n0 1\n", "declares 4 points"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.replace("2.5", "#DIV/0!"), "line 3 has '#DIV/0!'"),
        (CLEAN.replace("2.5", "#N/A"), "line 3 has '#N/A'"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(tmp_path, text, cause):
    with pytest.raises(pygno.MeshError, match=cause):
        read(tmp_path, text)


def test_columns_become_fields(tmp_path):
    text = "id,x,y,v:0,v:1,gap,label\n16777217,0,0,1,2,,a\n2,1,0,3,4,NA,b\n3,0,1,5,6,1,c\n"
    with pytest.warns(UserWarning, match="left out 'label'"):
        cloud = read(tmp_path, text)
    assert (cloud.id.tolist(), cloud.v.tolist()) == ([16777217, 2, 3], [[1, 2], [3, 4], [5, 6]])
    assert_allclose(cloud.gap, [np.nan, np.nan, 1])


@given(
    st.lists(st.tuples(st.integers(-(2**62), 2**62), st.floats(), st.integers(0, 9)), min_size=3),
    st.sampled_from([",", "\t", " ", "|"]),
)
def test_a_remark_among_the_rows_changes_no_value_or_type(tmp_path, rows, delimiter):
    """A table of plain numbers is parsed in bulk, and any other cell by cell."""
    lines = ["x y id u whole quad_weight"]
    lines += [f"{i} 0.5 {number} {u!r} {whole}.0 1" for i, (number, u, whole) in enumerate(rows)]
    for end in ("", "\n# a remark"):
        (tmp_path / "a.csv").write_text("\n".join(lines).replace(" ", delimiter) + end)
        cloud = pygno.read(tmp_path / "a.csv", dtype=torch.float64)
        assert (cloud.id.dtype, cloud.whole.dtype) == (torch.int64, torch.float64)
        for name, column in zip(["id", "u", "whole"], zip(*rows, strict=True), strict=True):
            np.testing.assert_array_equal(cloud[name], column)


def test_a_name_in_another_encoding_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="garbled.*UTF-8"):
        assert read(tmp_path, CLEAN.replace("u", "°C").encode("latin-1")).pos.tolist() == POS


def test_arrays_of_an_archive(tmp_path):
    np.savez(tmp_path / "a.npz", pos=POS, u=U, quad_weight=[1, 2, 3])
    cloud = pygno.read(tmp_path / "a.npz")
    assert (cloud.pos.tolist(), cloud.u.tolist(), cloud.quad_weight.tolist()) == (POS, U, [1, 2, 3])
    np.savez(tmp_path / "a.npz", x=[0, 2.5, 0], y=[0, 0, 0.5], triangles=[[0, 1, 2]], cell_k=[7])
    mesh = pygno.read(tmp_path / "a.npz")
    assert (mesh.pos.tolist(), mesh.cell_k.tolist()) == (POS, [7])


@pytest.mark.parametrize(
    ("header", "doubt"),
    [
        ("easting,northing,z", "'z' is taken as a field"),
        ("x,y,elevation", "'elevation' is taken as a field"),
        ("x [m],y [mm],u", "differ in their units"),
    ],
)
def test_doubtful_coordinates_are_reported(tmp_path, header, doubt):
    with pytest.warns(UserWarning, match=doubt):
        assert read(tmp_path, CLEAN.replace("x,y,u", header)).pos.tolist() == POS


def test_the_axes_of_a_square_grid_are_not_taken_for_points(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(4.0), y=np.arange(4.0), u=np.ones((4, 4)))
    with pytest.raises(pygno.MeshError, match="'u' has the shape of a grid"):
        pygno.read(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["=1+1", "-u", "@u", "'u'"])
@pytest.mark.parametrize("file", ["a.csv", "a.tsv", "a.xyz"])
def test_a_written_name_is_no_formula_and_reads_back(tmp_path, name, file):
    pygno.write(tmp_path / file, pygno.from_points(POS, point_fields={name: U}))
    assert f"'{name}" in (tmp_path / file).read_text()
    assert pygno.read(tmp_path / file).point_fields()[name].tolist() == U
