import torch

from pygno.ops.geometry import make_balls
from pygno.ops.search import MAX_EDGES, find_graph
from pygno.ops.z_order import z_order


def test_rows_follow_the_curve_through_one_sample_after_another():
    grid = torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0))
    pos, batch = torch.cat([grid[torch.randperm(16)], grid]), torch.arange(32) // 16
    balls = make_balls(pos, 1.0, None)
    order = z_order(find_graph(balls, batch, MAX_EDGES), balls)
    z = torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    assert torch.equal(pos[order], (2 * z[:, None] + z).flatten(0, 1).repeat(2, 1))
    assert torch.equal(batch[order], batch)
