import json

import pytest
import torch
from distributed.launch import TESTS, torchrun
from hypothesis import given
from hypothesis import strategies as st
from layers import LAYERS, POINT_VALUES
from refinement.meshes import box
from torch_geometric.data import Batch, Data

import pygno
from pygno.distributed import backward, gather, partition, split_mesh
from pygno.models.parts.walls import walls_of

REFUSED = {*POINT_VALUES, "pool and back"}
MISUSE = {
    "no block": "parts of a mesh",
    "whole mesh": "the same points",
    "batch": "several samples",
    "other parameters": "parameters differ",
    "own loss": "loss differs",
}


@pytest.mark.torchrun
@pytest.mark.parametrize("processes", [2, 3])
def test_a_split_mesh_gives_the_outputs_and_gradients_of_one_process_or_an_error(processes):
    job = torchrun(processes, TESTS / "distributed/split_meshes.py")
    assert job.returncode == 0, job.stderr
    found = json.loads(job.stdout)
    assert {case.split(",")[0] for case in found} > {*LAYERS, *MISUSE}
    for case, result in found.items():
        if case in MISUSE:
            assert MISUSE[case] in result
        elif case.split(",")[0] in REFUSED:
            assert "split across ranks" in result
        else:
            assert result == pytest.approx(0, abs=1e-10), case


@given(st.integers(1, 60), st.integers(1, 3), st.integers(1, 9))
def test_the_parts_are_equal_boxes_that_hold_each_node_once(points, dim, parts):
    data = Data(pos=torch.rand(points, dim), quad_weight=torch.rand(points) + 0.1)
    data.u = torch.randn(points, 2)
    pieces = [partition(data, parts, rank) for rank in range(parts)]
    nodes = torch.cat([piece.n_id for piece in pieces])
    assert sorted(nodes.tolist()) == list(range(points))
    for key in ("pos", "quad_weight", "u"):
        assert torch.equal(torch.cat([piece[key] for piece in pieces]), data[key][nodes])
    for piece in pieces:
        assert abs(len(piece.pos) - points / parts) < 2
        if len(piece.pos):
            low, high = piece.pos.aminmax(dim=0)
            assert ((data.pos >= low) & (data.pos <= high)).all(1).sum() == len(piece.pos)


def test_a_part_can_be_stored(tmp_path):
    mesh = box("triangle", 4)
    part = partition(mesh, 3, 1)
    pygno.write(tmp_path / "part.npz", part)
    loaded = pygno.read(tmp_path / "part.npz")
    assert loaded.num_parts == 3
    assert all(torch.equal(loaded[key], part[key]) for key in ("pos", "quad_weight", "n_id"))
    torch.testing.assert_close(walls_of(loaded), walls_of(mesh))


def test_one_process_needs_no_group():
    mesh, model = box("triangle", 4), pygno.models.GNO(0, 1, 2, channels=4, depth=1)
    part = partition(mesh)
    with split_mesh():
        out = gather(model(part), part)
        backward(out.sum(), model.parameters())
    assert torch.equal(out, model(mesh))
    assert model.project[1].bias.grad.item() == len(mesh.pos)


def test_a_part_is_not_taken_for_the_whole():
    part = partition(box("triangle", 4), 2, 0)
    with pytest.raises(ValueError, match="one of 2 parts"):
        pygno.models.GNO(0, 1, 2)(part)
    with pytest.raises(ValueError, match="each part once"):
        gather(part.pos, part)
    with pytest.raises(ValueError, match="one of 2 parts"):
        pygno.models.GNO(0, 1, 2)(Batch.from_data_list([part]))
    with pytest.raises(ValueError, match="one of 2 parts"):
        pygno.training.evaluate(pygno.load_model(TESTS / "training/version_1/gno"), [part])
    with pytest.raises(ValueError, match="Apply it before"):
        pygno.transforms.ComputeWeights()(part)
    assert torch.equal(pygno.transforms.SelectFields(x="pos")(part).x, part.pos)


@pytest.mark.parametrize(("parts", "rank"), [(2, None), (2, 2), (0, 0), (2.0, 1), (2, -1)])
def test_bad_places_are_refused(parts, rank):
    with pytest.raises(ValueError, match=r"parts|rank"):
        partition(box("triangle", 2), parts, rank)
