import base64
import itertools
import zlib

import h5py
import numpy as np
import pytest
import pyvista
import torch
from numpy.testing import assert_allclose
from vtkmodules.vtkIOXML import vtkXMLImageDataWriter, vtkXMLUnstructuredGridWriter

from pygno import MeshError, read

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("impatient"),
]

PIECE = """<Piece NumberOfPoints="3" NumberOfCells="1">
<PointData><DataArray type="Float32" Name="u" format="ascii">{0} {0} {0}</DataArray></PointData>
<CellData><DataArray type="UInt8" Name="vtkGhostType" format="ascii">{1}</DataArray></CellData>
<Points><DataArray type="Float32" NumberOfComponents="3" format="ascii">0 0 0 {0} 0 0 0 6 0
</DataArray></Points><Cells>
<DataArray type="Int32" Name="connectivity" format="ascii">0 1 2</DataArray>
<DataArray type="Int32" Name="offsets" format="ascii">3</DataArray>
<DataArray type="UInt8" Name="types" format="ascii">5</DataArray></Cells></Piece>"""


def vtk_file(path, kind, body, options=""):
    content = f"<{kind} {options}>{body}</{kind}>"
    path.write_text(f'<VTKFile type="{kind}" version="0.1">{content}</VTKFile>')
    return path


@pytest.fixture
def grid():
    grid = pyvista.ImageData(dimensions=(3, 2, 2), origin=(0, 0, 0.25)).cast_to_unstructured_grid()
    for i in range(4):
        grid.point_data[f"f{i}"] = np.arange(12.0) + 100 * i
    return grid


@pytest.mark.parametrize(
    ("mode", "compressor", "encoded"),
    [
        *itertools.product(["Binary", "Appended"], ["None", "ZLib", "LZ4", "LZMA"], [0]),
        ("Appended", "ZLib", 1),
        ("Ascii", "None", 0),
    ],
)
def test_every_encoding_of_vtu(tmp_path, grid, mode, compressor, encoded):
    writer = vtkXMLUnstructuredGridWriter()
    getattr(writer, f"SetDataModeTo{mode}")()
    getattr(writer, f"SetCompressorTypeTo{compressor}")()
    writer.SetEncodeAppendedData(encoded)
    writer.SetByteOrderToBigEndian()
    writer.SetInputData(grid)
    writer.SetFileName(str(tmp_path / "a.vtu"))
    writer.Write()
    mesh = read(tmp_path / "a.vtu")
    assert_allclose(mesh.quad_weight, [1 / 8, 1 / 4, 1 / 8] * 4)
    assert [mesh[f"f{i}"][1] for i in range(4)] == [1, 101, 201, 301]
    raw = (tmp_path / "a.vtu").read_bytes()
    (tmp_path / "a.vtu").write_bytes(raw.replace(b'Points="12"', b'Points="120000"'))
    with pytest.raises(MeshError, match=r"damaged.*too short"):
        read(tmp_path / "a.vtu")


@pytest.mark.parametrize("header", ["UInt32", "UInt64"])
@pytest.mark.parametrize(("mode", "encoded"), [("Binary", 0), ("Appended", 0), ("Appended", 1)])
def test_a_file_may_hold_more_values_than_it_has_bytes(tmp_path, header, mode, encoded):
    image, writer = pyvista.ImageData(dimensions=(100, 100, 1)), vtkXMLImageDataWriter()
    image["u"] = np.full(10_000, 7, np.uint8)
    getattr(writer, f"SetDataModeTo{mode}")()
    getattr(writer, f"SetHeaderTypeTo{header}")()
    writer.SetEncodeAppendedData(encoded)
    writer.SetInputData(image)
    writer.SetFileName(str(tmp_path / "a.vti"))
    writer.Write()
    assert (tmp_path / "a.vti").stat().st_size < 1000
    assert read(tmp_path / "a.vti").u.tolist() == [7] * 10_000


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        (".vti", 'WholeExtent="0 2', 'WholeExtent="0 3'),
        (".vti", 'Extent="0 2', 'Extent="0 9000000000'),
        (".vtu", 'NumberOfComponents="3"', 'NumberOfComponents="90000000"'),
        (".vtu", "8 16", "8 9000000000"),
        (".vtk", "DIMENSIONS 3", "DIMENSIONS 90000000"),
    ],
)
def test_counts_that_would_stop_vtk_are_refused(tmp_path, suffix, old, new):
    image, path = pyvista.ImageData(dimensions=(3, 2, 2)), tmp_path / f"a{suffix}"
    image["u"] = np.arange(12.0)
    (image.cast_to_unstructured_grid() if suffix == ".vtu" else image).save(path, binary=False)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(MeshError, match=r"declares|damaged"):
        read(path)


def encoded_array(name, values, encoding):
    data = np.array(values, "<i8").tobytes()
    head = np.array([len(data)], "<u4").tobytes()
    if encoding == "ascii":
        text = " ".join(map(str, values))
    elif encoding == "joint":
        text = base64.b64encode(head + data).decode()
    else:
        if encoding == "zlib":
            size, data = len(data), zlib.compress(data)
            head = np.array([1, size, size, len(data)], "<u4").tobytes()
        text = (base64.b64encode(head) + base64.b64encode(data)).decode()
    form = "ascii" if encoding == "ascii" else "binary"
    return f'<DataArray type="Int64" Name="{name}" format="{form}">\n {text}\n</DataArray>'


FACES = [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]
STREAM = [4, *(entry for face in FACES for entry in [3, *face])]


@pytest.mark.parametrize("encoding", ["ascii", "joint", "apart", "zlib"])
@pytest.mark.parametrize(
    "faces",
    [
        {"faces": STREAM, "faceoffsets": [17]},
        {
            "face_connectivity": np.ravel(FACES),
            "face_offsets": [3, 6, 9, 12],
            "polyhedron_to_faces": [0, 1, 2, 3],
            "polyhedron_offsets": [4],
        },
    ],
)
def test_offsets_that_would_stop_vtk_are_refused(tmp_path, capfd, faces, encoding):
    def saved(arrays):
        points = encoded_array("p", np.eye(4, 3, -1, int).ravel(), "ascii")
        points = points.replace('"Int64"', '"Float64" NumberOfComponents="3"')
        cells = "".join(encoded_array(*item, encoding) for item in arrays.items())
        options = 'compressor="vtkZLibDataCompressor"' * (encoding == "zlib")
        (tmp_path / "a.vtu").write_text(
            f'<VTKFile type="UnstructuredGrid" version="{0.1 if "faces" in arrays else 2.3}" '
            f'byte_order="LittleEndian" {options}><UnstructuredGrid>'
            f'<Piece NumberOfPoints="4" NumberOfCells="1"><Points>{points}</Points>'
            f"<Cells>{cells}</Cells></Piece></UnstructuredGrid></VTKFile>"
        )
        return tmp_path / "a.vtu"

    whole = {"connectivity": [0, 1, 2, 3], "offsets": [4], "types": [42]} | faces
    assert_allclose(read(saved(whole)).quad_weight, 1 / 24)
    for name, wrong in itertools.product(["offsets", *faces], [2**40, -5]):
        with pytest.raises(MeshError):
            read(saved(whole | {name: [*whole[name][:-1], wrong]}))
    with pytest.raises(MeshError, match="without faces"):
        read(saved({name: whole[name] for name in whole if name not in faces}))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "cells", ["1 18\n17 ", "2 17\nOFFSETS vtktypeint64\n0 17\nCONNECTIVITY vtktypeint64\n"]
)
def test_face_counts_that_would_stop_legacy_vtk_are_refused(tmp_path, cells):
    text = f"# vtk DataFile Version {5.1 if 'OFFSETS' in cells else 4.2}\na\nASCII\n"
    text += "DATASET UNSTRUCTURED_GRID\nPOINTS 4 float\n0 0 0 1 0 0 0 1 0 0 0 1\n"
    text += f"CELLS {cells}{' '.join(map(str, STREAM))}\nCELL_TYPES 1\n42\n"
    (tmp_path / "a.vtk").write_text(text)
    assert_allclose(read(tmp_path / "a.vtk").quad_weight, 1 / 24)
    for wrong in ("2000000000 3 0", "4 2000000000 0"):
        (tmp_path / "a.vtk").write_text(text.replace("4 3 0", wrong))
        with pytest.raises(MeshError, match="damaged"):
            read(tmp_path / "a.vtk")


def test_a_count_of_packed_blocks_that_would_hang_vtk_is_refused(tmp_path, grid):
    writer = vtkXMLUnstructuredGridWriter()
    writer.SetEncodeAppendedData(0)
    writer.SetInputData(grid)
    writer.SetFileName(str(tmp_path / "a.vtu"))
    writer.Write()
    raw = (tmp_path / "a.vtu").read_bytes()
    (tmp_path / "a.vtu").write_bytes(raw.replace(b"_\1\0\0\0", b"_\1\0\0\x7f"))
    with pytest.raises(MeshError, match="damaged"):
        read(tmp_path / "a.vtu")


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "u8"])
def test_integers_of_every_width_become_int64(tmp_path, grid, dtype):
    grid.point_data["id"] = np.arange(12, dtype=dtype)
    grid.save(tmp_path / "a.vtu")
    torch.testing.assert_close(read(tmp_path / "a.vtu").id, torch.arange(12))


def test_parts_of_an_image_may_name_the_whole_extent(tmp_path):
    whole = 'WholeExtent="0 2 0 1 0 0" Origin="0 0 0" Spacing="1 1 1"'
    array = 'DataArray type="Int32" Name="k"'
    index = f"<PCellData><P{array}/></PCellData>"
    for i in range(2):
        piece = f'Piece Extent="{i} {i + 1} 0 1 0 0"'
        values = f'<CellData><{array} format="ascii">{i + 5}</DataArray></CellData>'
        vtk_file(tmp_path / f"{i}.vti", "ImageData", f"<{piece}>{values}</Piece>", whole)
        index += f'<{piece} Source="{i}.vti"/>'
    mesh = read(vtk_file(tmp_path / "a.pvti", "PImageData", index, whole))
    assert (mesh.cell_k.tolist(), mesh.quad_weight.tolist()) == ([5, 6], [0.25, 0.5, 0.25] * 2)


def test_binary_legacy_gives_the_tensors_of_text(tmp_path, grid):
    grid.save(tmp_path / "a.vtk", binary=True)
    grid.save(tmp_path / "b.vtk", binary=False)
    torch.testing.assert_close(*(read(tmp_path / f"{stem}.vtk").to_dict() for stem in "ab"))


def test_an_image_cut_in_its_geometry_is_refused(tmp_path):
    text = "# vtk DataFile Version 3.0\na\nBINARY\nDATASET STRUCTURED_POINTS\nDIMENSIONS 2 2 1\n"
    text += "SPACING 1 1 1\nORIGIN 10 20 30\n"
    for end in range(text.index("DIMENSIONS"), len(text)):
        (tmp_path / "a.vtk").write_text(text[:end])
        with pytest.raises(MeshError):
            read(tmp_path / "a.vtk")
    (tmp_path / "a.vtk").write_text(text)
    assert read(tmp_path / "a.vtk").pos[0].tolist() == [10, 20, 30]


def test_pieces_are_joined_and_ghost_cells_dropped(tmp_path):
    pieces = [PIECE.format(1, 0), PIECE.format(2, 0), PIECE.format(3, 1)]
    for i, piece in enumerate(pieces):
        vtk_file(tmp_path / f"{i}.vtu", "UnstructuredGrid", piece)
    index = '<PPointData><PDataArray type="Float32" Name="u"/></PPointData>'
    index += '<PCellData><PDataArray type="UInt8" Name="vtkGhostType"/></PCellData>'
    index += '<PPoints><PDataArray type="Float32" NumberOfComponents="3"/></PPoints>'
    index += "".join(f'<Piece Source="{i}.vtu"/>' for i in range(3))
    for path in (
        vtk_file(tmp_path / "a.vtu", "UnstructuredGrid", "".join(pieces)),
        vtk_file(tmp_path / "a.pvtu", "PUnstructuredGrid", index),
    ):
        mesh = read(path)
        assert mesh.quad_weight.tolist() == [1, 1, 1, 2, 2, 2, 0, 0, 0]
        assert mesh.u.tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    series = '<DataSet timestep="10" file="1.vtu"/><DataSet timestep="9" file="0.vtu"/>'
    assert read(vtk_file(tmp_path / "a.pvd", "Collection", series), step=1).u.tolist() == [2] * 3
    (tmp_path / "1.vtu").unlink()
    with pytest.raises(MeshError, match=r"1\.vtu is missing"):
        read(tmp_path / "a.pvtu")


def test_xdmf_series_with_shared_mesh_and_tags(tmp_path):
    """The layout of DOLFINx: the mesh, tagged facets, and a collection for each function."""
    with h5py.File(tmp_path / "a.h5", "w") as store:
        store["x"], store["cells"] = [[0.0, 0], [3, 0], [0, 2]], [[0, 1, 2]]
        store["facets"], store["tags"] = [[0, 1], [0, 2]], [[4], [5]]
        for name, time in itertools.product("uv", range(3)):
            store[f"{name}{time}"] = np.full((3, 1), time + (name == "v") / 2)

    def item(key, shape):
        return f'<DataItem Dimensions="{shape}" Format="HDF">a.h5:/{key}</DataItem>'

    def include(path):
        return f'<xi:include xpointer="xpointer(/Xdmf/Domain/{path})"/>'

    mesh = include("Grid[@GridType='Uniform'][1]/*[self::Topology or self::Geometry]")
    text = '<Xdmf xmlns:xi="http://www.w3.org/2001/XInclude"><Domain><Grid GridType="Uniform">'
    text += f'<Topology TopologyType="Triangle">{item("cells", "1 3")}</Topology>'
    text += f'<Geometry GeometryType="XY">{item("x", "3 2")}</Geometry></Grid>'
    text += f'<Grid>{include("Grid/Geometry")}<Topology TopologyType="PolyLine">'
    text += f'{item("facets", "2 2")}</Topology><Attribute Name="wall" Center="Cell">'
    text += f"{item('tags', '2 1')}</Attribute></Grid>"
    for name in "uv":
        text += '<Grid GridType="Collection" CollectionType="Temporal">'
        for time in range(3):
            text += f'<Grid>{mesh}<Time Value="{time / 10}"/><Attribute Name="{name}">'
            text += f"{item(f'{name}{time}', '3 1')}</Attribute></Grid>"
        text += "</Grid>"
    (tmp_path / "a.xdmf").write_text(text + "</Domain></Xdmf>")

    data = read(tmp_path / "a.xdmf", step=1)
    assert (data.u.tolist(), data.v.tolist()) == ([1] * 3, [1.5] * 3)
    assert (data.quad_weight.tolist(), data.group_wall_5.tolist()) == ([1] * 3, [1, 0, 1])
    with h5py.File(tmp_path / "a.h5", "a") as store:
        del store["u1"]
        store.create_dataset("u1", (3, 1), float)
    with pytest.raises(MeshError, match="u1 declares more than it holds"):
        read(tmp_path / "a.xdmf", step=1)
    (tmp_path / "a.h5").unlink()
    with pytest.raises(MeshError, match=r"a\.h5, which is missing"):
        read(tmp_path / "a.xdmf")
