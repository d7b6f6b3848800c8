import os
import shutil

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import BaseTransform, Compose

import pygno
from pygno import transforms as T
from pygno.datasets import MeshFolder
from pygno.datasets.folder import mesh_files
from pygno.io.reading import read_series

SQUARE = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1]])


def square(value, side=1, cells=((0, 1, 2), (0, 2, 3))):
    return pygno.from_cells(
        side * SQUARE,
        {"triangle": cells},
        point_fields={"u": value + SQUARE[:, 0], "v": value * SQUARE},
        cell_fields={"k": torch.full([2], float(value))},
        groups={"wall": [0, 1]},
    )


def write_pvd(path, meshes):
    entries = ""
    for step, mesh in enumerate(meshes):
        pygno.write(path.with_name(f"{path.stem}_{step}.vtu"), mesh)
        entries += f'<DataSet timestep="{step}" file="{path.stem}_{step}.vtu"/>'
    path.write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")


def listed(folder, names, pattern="*", **options):
    """The files that are chosen among these, each a name or a name and its text."""
    for entry in names:
        name, text = (entry, "") if isinstance(entry, str) else entry
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return [file.relative_to(folder).as_posix() for file in mesh_files(folder, pattern, **options)]


class Shift(BaseTransform):
    calls = 0

    def __init__(self, by):
        self.by = by

    def forward(self, data):
        Shift.calls += 1
        return data.update({"u": data.u + self.by})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for value in (1, 2, 10):
        pygno.write(tmp_path / "data" / f"case{value}.vtu", square(value))
    return tmp_path / "data"


def test_samples_and_paths_follow_the_natural_order(folder, capfd):
    dataset = MeshFolder(folder, dtype=torch.float64, transform=T.SelectFields(y="u"))
    assert [sample.y[0].item() for sample in dataset] == [1, 2, 10]
    assert dataset[-1].pos.dtype == torch.float64
    assert dataset[1:].paths == [folder / "case2.vtu", folder / "case10.vtu"]
    mixed = dataset.shuffle()
    assert [path.stem for path in mixed.paths] == [f"case{sample.u[0]:.0f}" for sample in mixed]
    assert len(list(folder.iterdir())) == 3
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("chosen", "others", "pattern"),
    [
        (["a.VTU", "B.vtu"], ["._a.vtu", "README.txt", "run.log", "forces.csv", "x.dat"], "*"),
        (["a.VTU", "b.vtu"], ["a.msh"], "*.vtu"),
        (["2/r.vtu", "10/r.vtu"], [".old/r.vtu", f"cache/pygno-{'0' * 32}.npz"], "**/*"),
        (["1.csv", "history_2.csv"], ["about.txt", "cases.csv"], "*"),
        (["1.txt"], ["README", "notes.md"], "*"),
        (["1.xyz"], ["forces.csv"], "*"),
        (["a.ele"], ["a.node"], "*"),
        (["a.xdmf"], ["a.h5"], "*"),
        ([("job.inp", "*Include, input=nodes.inp\r\n")], ["nodes.inp"], "*"),
        ([("job.bdf", "INCLUDE 'grid.nas'\n")], ["grid.nas"], "*"),
        (
            [("a.pvd", "<DataSet file='0.pvtu'/>")],
            [("0.pvtu", '<Piece Source="p/0.vtu"/>'), "p/0.vtu"],
            "**/*",
        ),
        (["0.vtu"], [("a.pvd", '<DataSet file="0.vtu"/>')], "*.vtu"),
    ],
)
def test_each_simulation_counts_once(tmp_path, chosen, others, pattern):
    names = [entry if isinstance(entry, str) else entry[0] for entry in chosen]
    assert listed(tmp_path, others + chosen, pattern) == names


def test_a_link_is_not_a_second_sample(folder):
    (folder / "latest.vtu").symlink_to("case10.vtu")
    assert [file.stem for file in mesh_files(folder)] == ["case1", "case2", "case10"]


def test_unclear_folders_and_options_are_refused(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        MeshFolder(tmp_path / "missing")
    with pytest.raises(ValueError, match=r"no mesh files.*subfolders"):
        listed(tmp_path, ["README.md", "run/a.vtu"])
    with pytest.raises(ValueError, match=r'2 \.vtu, 1 \.msh.*pattern="\*\*/\*\.vtu"'):
        listed(tmp_path, ["mesh.msh", "b.vtu"], "**/*")
    with pytest.raises(ValueError, match="no time series"):
        MeshFolder(tmp_path, "*.vtu", series=True)
    with pytest.raises(TypeError, match="'step' is no option for reading a series"):
        MeshFolder(tmp_path, series=True, step=0)
    dataset = MeshFolder(tmp_path, "*.vtu")
    with pytest.raises(pygno.MeshError, match=r"b\.vtu: the file is empty"):
        dataset[0]


def test_a_cached_sample_is_the_fresh_one(folder, tmp_path):
    prepare = Compose([Shift(1), T.AddBoundaryMask(), T.RadiusGraph(1.2)])
    options = {"pre_transform": prepare, "dtype": torch.float64, "center": True}
    fresh, Shift.calls = MeshFolder(folder, **options)[0], 0
    for _ in range(2):
        kept = MeshFolder(folder, cache=tmp_path / "cache", **options)[0]
        torch.testing.assert_close(kept.to_dict(), fresh.to_dict(), rtol=0, atol=0)
        assert isinstance(kept.edge_index, EdgeIndex)
        assert kept.edge_index.sort_order == fresh.edge_index.sort_order
    assert Shift.calls == 1


def test_a_damaged_entry_is_made_again(folder, tmp_path):
    dataset = MeshFolder(folder, cache=tmp_path / "cache")
    fresh = dataset[0]
    (entry,) = (tmp_path / "cache").iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-50], whole.replace(fresh.u.numpy().tobytes(), bytes(16))):
        entry.write_bytes(damaged)
        assert torch.equal(dataset[0].u, fresh.u)
        assert entry.read_bytes() != damaged


def test_the_cache_sees_settings_that_a_repr_hides(folder, tmp_path):
    for by in (1, 2, torch.tensor(3.0), torch.tensor(3.00001)):
        dataset = MeshFolder(folder, cache=tmp_path / "cache", pre_transform=Compose([Shift(by)]))
        assert dataset[0].u[0] == 1 + by
    with pytest.raises(ValueError, match=r"lambda.*Give it as transform"):
        MeshFolder(folder, cache=tmp_path, pre_transform=Compose([lambda data: data]))


def test_the_cache_refuses_what_it_would_change(folder, tmp_path):
    class Label(BaseTransform):
        def forward(self, data):
            return data.update({"label": (1, 2)})

    with pytest.raises(TypeError, match="cannot hold 'label'"):
        MeshFolder(folder, cache=tmp_path, pre_transform=Label())[0]


@pytest.mark.parametrize("changed", ["a.vtu", "a_0.vtu", "a.xdmf.h5"])
def test_the_cache_sees_a_changed_file_or_companion(tmp_path, changed):
    for value in (1, 2):
        (run := tmp_path / str(value)).mkdir()
        if changed == "a_0.vtu":
            write_pvd(run / "a.pvd", [square(value)])
        else:
            pygno.write(run / changed.removesuffix(".h5"), square(value))
    dataset = MeshFolder(tmp_path / "1", cache=tmp_path / "cache")
    assert dataset[0].u[0] == 1
    os.utime(shutil.copy(tmp_path / "2" / changed, tmp_path / "1"), (1, 1))
    assert dataset[0].u[0] == 2


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_workers_share_a_cache(folder, tmp_path):
    dataset = MeshFolder(folder, cache=tmp_path / "cache")[[0, 0, 1, 1, 2, 2]]
    values = [batch.u[0].item() for batch in DataLoader(dataset, num_workers=2)]
    assert values == [1, 1, 2, 2, 10, 10]
    assert len(list((tmp_path / "cache").iterdir())) == 3


def test_time_is_the_second_axis_of_a_series(tmp_path):
    steps = [square(value) for value in range(3)]
    write_pvd(tmp_path / "run.pvd", steps)
    (series,) = MeshFolder(tmp_path, series=True)
    for name in ("u", "v", "cell_k"):
        assert torch.equal(series[name], torch.stack([step[name] for step in steps], dim=1))
    assert series.time.tolist() == [[0, 1, 2]]
    assert torch.equal(series.group_wall, steps[0].group_wall)
    assert series.quad_weight.sum().item() == pytest.approx(1)


def test_a_gmsh_series_leaves_out_a_field_with_gaps(tmp_path):
    text = "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n2\n1 0 0 0\n2 1 0 0\n$EndNodes\n"
    text += "$Elements\n1\n1 1 2 5 1 1 2\n$EndElements\n"
    for name, times in {"u": [0, 1, 2], "once": [0], "early": [0, 1]}.items():
        for t in times:
            text += f'$NodeData\n1\n"{name}"\n1\n{t}\n3\n{t}\n1\n2\n1 {t}\n2 7\n$EndNodeData\n'
    (tmp_path / "a.msh").write_text(text)
    with pytest.warns(UserWarning, match="left out 'early'"):
        series = read_series(tmp_path / "a.msh")
    assert series.time.tolist() == [[0, 1, 2]]
    assert [tag.tolist() for tag in series.cell_fields().values()] == [[[5, 5, 5]]]
    assert {name: field.tolist() for name, field in series.point_fields().items()} == {
        "u": [[0, 1, 2], [7, 7, 7]],
        "once": [[0, 0, 0], [7, 7, 7]],
    }


def test_an_xdmf_series(tmp_path):
    mesh = '<Topology TopologyType="Triangle"><DataItem Dimensions="1 3" NumberType="Int">0 1 2'
    mesh += '</DataItem></Topology><Geometry GeometryType="XY"><DataItem Dimensions="3 2">'
    mesh += "0 0 1 0 0 1</DataItem></Geometry>"
    field = '<Attribute Name="u"><DataItem Dimensions="3">{} 8 9</DataItem></Attribute>'
    grids = "".join(f'<Grid><Time Value="{t}"/>{mesh}{field.format(t)}</Grid>' for t in (2, 1))
    series = f'<Grid GridType="Collection" CollectionType="Temporal">{grids}</Grid>'
    (tmp_path / "a.xdmf").write_text(f"<Xdmf><Domain>{series}</Domain></Xdmf>")
    series = read_series(tmp_path / "a.xdmf")
    assert (series.time.tolist(), series.u.tolist()) == ([[1, 2]], [[1, 2], [8, 8], [9, 9]])


@pytest.mark.parametrize(
    ("part", "change"), [("nodes", {"side": 2}), ("cells", {"cells": [[0, 1, 3], [1, 2, 3]]})]
)
def test_a_series_on_a_changing_mesh_is_refused(tmp_path, part, change):
    write_pvd(tmp_path / "run.pvd", [square(0), square(1), square(2, **change)])
    with pytest.raises(pygno.MeshError, match=rf"run\.pvd: its {part} change at step 2"):
        read_series(tmp_path / "run.pvd")
    with pytest.raises(pygno.MeshError, match="no time series"):
        read_series(tmp_path / "run_0.vtu")
