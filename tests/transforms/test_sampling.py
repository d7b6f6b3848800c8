import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from transforms.samples import block

from pygno.quadrature.coarsening import coarsen
from pygno.transforms import Coarsen, Subsample


def cloud(n, dim, shift=0.0):
    pos = torch.rand(n, dim, dtype=torch.float64) * 2 - 1 + shift
    weight = torch.rand(n, dtype=torch.float64) ** 4 * (torch.arange(n) % 5 < 4)
    return Data(pos=pos, quad_weight=weight, x=torch.randn(n, 2, dtype=torch.float64))


@pytest.mark.parametrize("by", ["weight", "count"])
def test_each_weight_is_right_on_average(by):
    weight = torch.tensor([8, 0, 1, 2, 0.5, 1.5, 1])
    data, total = Data(pos=torch.arange(7.0)[:, None], quad_weight=weight), torch.zeros(7)
    for _ in range(1000):
        drawn = Subsample(3, by=by)(data)
        assert len(drawn.pos.unique()) == 3
        total[drawn.pos[:, 0].long()] += drawn.quad_weight
    assert total / 1000 == pytest.approx(weight, rel=0.2)  # four standard errors of the rarest


@given(st.integers(1, 60), st.integers(1, 60))
def test_subsampling_keeps_the_measure_and_no_idle_point(n, count):
    data = cloud(n, 2)
    drawn = Subsample(count)(data)
    assert len(drawn.pos.unique(dim=0)) == min(count, int((data.quad_weight > 0).sum()))
    assert drawn.quad_weight.min() > 0
    assert drawn.quad_weight.sum() == pytest.approx(data.quad_weight.sum().item(), rel=1e-9)


@given(st.integers(1, 200), st.integers(1, 4), st.floats(0.05, 3), st.sampled_from([0, 1e7]))
def test_coarsening_is_a_weighted_mean_over_each_cell(n, dim, size, shift):
    data = cloud(n, dim, shift)
    data.x[data.quad_weight == 0] = torch.nan
    coarse, cell = Coarsen(size)(data), (data.pos / size).floor()
    cells = cell[data.quad_weight > 0].unique(dim=0)
    share = (cells[:, None] == cell).all(2) * data.quad_weight
    torch.testing.assert_close(coarse.quad_weight, share.sum(1))
    share = share / share.sum(1, keepdim=True)
    torch.testing.assert_close(coarse.pos, share @ data.pos, rtol=1e-14, atol=1e-14)
    torch.testing.assert_close(coarse.x, share @ data.x.nan_to_num())


def test_labels_masks_and_normals_are_not_averaged():
    data = Data(pos=torch.tensor([[0.1, 0], [0.2, 0], [0.3, 0]]), label=torch.tensor([7, 1, 1]))
    data.quad_weight, data.mask = torch.tensor([3.0, 2, 2]), data.label == 7
    data.normal = torch.tensor([[1.0, 0], [0, 1], [0, 1]])
    coarse = Coarsen(1)(data)
    assert (coarse.label.tolist(), coarse.mask.tolist()) == ([1], [True])
    assert coarse.normal[0].tolist() == pytest.approx([0.6, 0.8])


def test_a_coarse_mesh_shares_a_batch_with_meshes():
    mesh = block("quad")
    del mesh.cell_number
    assert Batch.from_data_list([Coarsen(0.5)(mesh), mesh]).num_nodes == 9 + 16


def test_samples_and_distant_cells_stay_apart():
    pos = torch.tensor([[0.0] * 3, [1e12] * 3, [0.0] * 3])
    coarse = coarsen(pos, torch.tensor([1.0, 0, 2]), 1, torch.tensor([0, 0, 1]))
    assert torch.equal(coarse.pos, pos)
    assert (coarse.batch.tolist(), coarse.quad_weight.tolist()) == ([0, 0, 1], [1, 0, 2])
    by_hand = Data(pos=pos, quad_weight=torch.ones(3), batch=torch.tensor([0, 0, 1]))
    assert Coarsen(1)(by_hand).batch.tolist() == [0, 0, 1]


def test_coarsening_is_differentiable():
    def coarse(x, pos, weight):
        result = coarsen(pos, weight, 0.5)
        return result.mean(x), result.pos, result.quad_weight

    inputs = (torch.rand(shape, dtype=torch.float64) + 0.1 for shape in ((2, 9, 1), (9, 2), (9,)))
    assert torch.autograd.gradcheck(coarse, [value.requires_grad_() for value in inputs])


@pytest.mark.parametrize("transform", [Coarsen(1), Subsample(2)])
def test_missing_or_stale_weights_are_refused(transform):
    for weight in (None, torch.ones(5)):
        with pytest.raises(ValueError, match="ComputeWeights"):
            transform(Data(pos=torch.rand(3, 2), quad_weight=weight))
