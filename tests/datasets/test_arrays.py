import math

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.datasets import FakeDataset
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

from pygno import transforms as T
from pygno.datasets import MeshArrays

SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
CELLS = {"triangle": [[0, 1, 2], [0, 2, 3]]}


def areas(dataset):
    return [sample.quad_weight.sum().item() for sample in dataset]


@pytest.mark.parametrize("cells", [None, CELLS, [CELLS] * 3])
@pytest.mark.parametrize("pack", [np.array, torch.from_numpy, list])
def test_shared_and_own_meshes(cells, pack):
    u = np.arange(24.0).reshape(3, 4, 2)
    shared = MeshArrays(pack(SQUARE), cells, fields={"u": pack(u)})
    own = MeshArrays(pack(np.array([SQUARE, 2 * SQUARE, 3 * SQUARE])), cells, fields={"x": pack(u)})
    assert areas(shared) == pytest.approx([1, 1, 1])
    assert areas(own[1:]) == pytest.approx([4, 9])
    assert shared[-1].u.tolist() == own[2].point_fields()["x"].tolist() == u[2].tolist()
    assert shared[0].u.dtype == shared[0].quad_weight.dtype == torch.float32


def test_meshes_of_different_sizes_share_a_batch():
    cells = [{"quad": [[0, 1, 2, 3]]}, {"triangle": [[0, 1, 2]]}]
    dataset = MeshArrays([SQUARE, SQUARE[:3]], cells, fields={"u": [np.ones(4), np.ones(3)]})
    (batch,) = DataLoader(dataset, batch_size=2)
    assert (batch.quad_weight @ batch.u).item() == pytest.approx(1.5)


def test_a_cloud_takes_any_rule():
    dataset = MeshArrays([SQUARE], fields={}, quadrature="monte_carlo", measure=8)
    assert dataset[0].quad_weight.tolist() == [2, 2, 2, 2]
    with pytest.raises(TypeError, match="leave out quadrature"):
        MeshArrays([SQUARE], CELLS, fields={}, quadrature="voronoi")


def test_changing_a_sample_leaves_the_data_set_alone():
    dataset = MeshArrays(SQUARE, CELLS, fields={"u": torch.ones(2, 4)})
    sample = dataset[0]
    sample.u.zero_()
    sample.quad_weight.zero_()
    assert (dataset[0].quad_weight @ dataset[0].u).item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("pos", "u", "message"),
    [
        ((4, 2), (4, 5), "samples first"),
        ((4, 2), (5, 1, 4), "components last"),
        ((4, 2), (4,), "samples first"),
        ((2, 4), (5, 4), "coordinates last"),
        ((5, 2, 4), (5, 4), "coordinates last"),
        ((5, 4, 2), (6, 4), "pos has 5, field 'u' has 6"),
        ((4, 3, 2), (4, 3), "refers to node 3"),
        ((4, 9, 2), (4, 9), "Swap these axes"),
        ((5, 2, 2, 2), (5, 2, 2), "from_grid"),
    ],
)
def test_a_wrong_axis_order_is_refused(pos, u, message):
    with pytest.raises(ValueError, match=message):
        MeshArrays(torch.rand(pos), CELLS, fields={"u": torch.rand(u)})


@pytest.mark.parametrize(("dim", "kind"), [(1, "line"), (2, "quad"), (3, "hexahedron")])
def test_a_rectilinear_grid_integrates_a_product_of_coordinates(dim, kind):
    axes = [np.linspace(0, 1, 4) ** 2, np.linspace(2, 0, 5), np.arange(4)][:dim]
    u = np.prod(np.meshgrid(*axes, indexing="ij"), axis=0)
    sample = MeshArrays.from_grid(axes, fields={"u": [u, 2 * u]})[1]
    assert list(sample.cells()) == [kind]
    torch.testing.assert_close(sample.u, 2 * sample.pos.prod(1))
    expected = 2 * math.prod(axis.max() ** 2 / 2 for axis in axes)
    assert (sample.quad_weight @ sample.u).item() == pytest.approx(expected)


def test_curvilinear_grids_have_the_area_of_their_polygons():
    ring = torch.linspace(1, 2, 3)[:, None] * (1j * torch.linspace(0, 2 * math.pi, 13)).exp()
    pos = torch.view_as_real(torch.stack([ring, 2 * ring]))
    dataset = MeshArrays.from_grid(pos, fields={"v": pos})
    assert areas(dataset) == pytest.approx([9, 36])  # a dodecagon has the area 3 r²
    assert torch.equal(dataset[1].v.view(3, 13, 2), pos[1])
    with pytest.raises(ValueError, match=r"\[samples, 3, 13, \.\.\.\]"):
        MeshArrays.from_grid(pos, fields={"v": pos.movedim(-1, 1)})
    with pytest.raises(ValueError, match=r"\[nx, ny, 2\]"):
        MeshArrays.from_grid(pos.movedim(-1, 1), fields={})
    with pytest.raises(ValueError, match="rise or fall"):
        MeshArrays.from_grid(([0, 2, 1], [0, 1]), fields={})


def test_a_public_data_set(shared):
    raw = torch.load(shared / "data" / "holed_poisson.pt")
    pos, cells = torch.stack([raw["x"].T, raw["y"].T], -1), {"triangle": raw["triang"]}
    dataset = MeshArrays(pos, cells, fields={"u": raw["u"].T})
    assert len(dataset) == 121
    assert areas(dataset[::30]) == pytest.approx([1 - 0.3**2] * 5, rel=1e-4)


@pytest.mark.parametrize("when", ["pre_transform", "transform"])
@pytest.mark.parametrize(("has_face", "measure"), [(True, (3 + 3**0.5) / 2), (False, 1 / 6)])
def test_pygs_own_data_sets_take_the_same_transforms(tmp_path, when, has_face, measure):
    class Tetrahedra(InMemoryDataset):
        processed_file_names = "data.pt"

        def process(self):
            data = Data(pos=torch.eye(4)[:, 1:], y=torch.tensor([0]))
            if has_face:
                data.face = torch.tensor([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]).T
            data = self.pre_transform(data) if self.pre_transform else data
            self.save([data, data], self.processed_paths[0])

    prepare = Compose([T.ComputeWeights(), T.SelectFields(x="pos")])
    dataset = Tetrahedra(str(tmp_path), **{when: prepare})
    dataset.load(dataset.processed_paths[0])
    (batch,) = DataLoader(dataset, batch_size=2)
    assert batch.quad_weight.sum().item() == pytest.approx(2 * measure)
    assert torch.equal(batch.x, batch.pos)


def test_pygs_random_clouds_take_the_same_transforms():
    def place(data):
        return data.update({"pos": torch.rand(data.num_nodes, 2)})

    weigh = T.ComputeWeights("monte_carlo", measure=2)
    prepare = Compose([place, weigh, T.SelectFields(["x", "pos"])])
    dataset = FakeDataset(2, avg_num_nodes=30, num_channels=1, transform=prepare)
    assert areas(dataset) == pytest.approx([2, 2])
    assert dataset.num_node_features == 3
