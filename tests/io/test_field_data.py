import numpy as np
import pytest
import pyvista
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch
from transforms.samples import block

import pygno
from pygno import transforms as T
from pygno.data import case_field_key
from pygno.io.reading import read_series

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def square(**values):
    grid = pyvista.ImageData(dimensions=(2, 2, 1)).cast_to_unstructured_grid()
    for name, value in values.items():
        grid.field_data[name] = value
    return grid


def listed(mesh):
    return {k: v if isinstance(v, str) else v.tolist() for k, v in mesh.case_fields().items()}


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".vtp", ".npz"])
def test_field_data_is_read_and_written_back(tmp_path, suffix):
    grid = square(Re=[6e5], load=[1.0, 2, 3, 4], index=[7], fields=[[1, 2]], model=["k omega"])
    grid.point_data["case_Re"] = np.arange(4.0)
    grid.save(tmp_path / "a.vtu")
    mesh = pygno.read(tmp_path / "a.vtu")
    mesh.case_alloy = "Stahl ü <1>"
    pygno.write(tmp_path / f"b{suffix}", mesh)
    expected = {"Re": [6e5], "load": [[1, 2, 3, 4]], "index": [7], "fields": [[1, 2]]}
    for data in (mesh, pygno.read(tmp_path / f"b{suffix}")):
        assert listed(data) == expected | {"model": "k omega", "alloy": "Stahl ü <1>"}
        assert (data.case_Re.dtype, data[case_field_key("fields")].shape) == (torch.float32, (1, 2))
        assert_close(data.point_fields(), {"case_Re": torch.arange(4.0)})


def test_a_tensor_with_a_row_for_each_node_is_a_point_field_whatever_its_name(tmp_path):
    mesh = block("quad")
    mesh.case_x = mesh.u
    for suffix in (".npz", ".vtu"):
        pygno.write(tmp_path / f"a{suffix}", mesh)
        data = pygno.read(tmp_path / f"a{suffix}")
        assert (data.case_fields(), sorted(data.point_fields())) == ({}, ["case_x", "u"])


def test_case_fields_pass_through_batches_and_transforms():
    mesh = pygno.from_pyvista(square(index=[7], load=[1.0, 2], model=["laminar"]))
    batch = T.Refine()(Batch.from_data_list([mesh, mesh]))
    assert (batch.case_index.tolist(), batch.case_load.shape) == ([7, 7], (2, 2))
    for data in (batch[1], T.Subsample(2)(mesh), mesh.subgraph(torch.arange(4).flip(0))):
        assert listed(data) == listed(mesh)


def test_what_is_lost_is_named(tmp_path):
    with pytest.warns(UserWarning, match="left out 'log': field data must"):
        mesh = pygno.from_pyvista(square(Re=[1.0], log=["a", "b"]))
    with pytest.warns(UserWarning, match="left out 'Re'"):
        pygno.write(tmp_path / "a.msh", mesh)
    tree = pyvista.MultiBlock([square(Re=[1.0], rank=[0]), square(Re=[1.0], rank=[1])])
    tree.field_data["aoa"] = [4.0]
    with pytest.warns(UserWarning, match="left out 'rank'"):
        assert listed(pygno.from_pyvista(tree)) == {"Re": [1], "aoa": [4]}


def test_a_series_keeps_a_parameter_once_and_a_history_by_step(tmp_path):
    for step in range(3):
        square(Re=[40.0], lift=[step / 2]).save(tmp_path / f"{step}.vtu")
    entries = "".join(f'<DataSet timestep="{i}" file="{i}.vtu"/>' for i in range(3))
    (tmp_path / "a.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    assert listed(read_series(tmp_path / "a.pvd")) == {"Re": [40], "lift": [[0, 0.5, 1]]}
