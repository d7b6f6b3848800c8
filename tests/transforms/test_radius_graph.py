import torch
from torch_geometric.data import Batch, Data

import pygno
from pygno.transforms import RadiusGraph


def test_batching_and_the_transform_commute():
    samples = [Data(pos=torch.rand(n, 2)) for n in (30, 1, 50)]
    transform = RadiusGraph(0.2, period=[1, None])
    before = Batch.from_data_list([transform(sample) for sample in samples])
    after = transform(Batch.from_data_list(samples))
    expected = pygno.radius_graph(after.pos, 0.2, after.batch, period=[1, None])
    assert before.edge_index.tolist() == after.edge_index.tolist() == expected.tolist()


def test_old_edges_go_but_the_input_keeps_them():
    data = Data(pos=torch.eye(2), edge_index=torch.tensor([[0], [1]]), edge_attr=torch.ones(1, 3))
    result = RadiusGraph(1)(data)
    assert result.edge_index.tolist() == [[0, 1], [0, 1]]
    assert result.edge_attr is None
    assert data.edge_index.tolist() == [[0], [1]]


def test_repr_tells_apart_what_changes_the_edges():
    transforms = RadiusGraph(0.1), RadiusGraph(0.1 + 1e-12), RadiusGraph(0.1, period=1)
    assert len(set(map(repr, transforms))) == 3
