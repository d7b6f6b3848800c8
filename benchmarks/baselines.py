"""Models without quadrature weights, as factories for ``pygno.training.train``."""

from unittest.mock import patch

import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from pygno.models import TransformerNO

_NEIGHBORS = 6


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


class NeighborGNN(nn.Module):
    """The blocks of MeshGraphNets (Pfaff et al., 2021), on as many neighbours as triangles give."""

    def __init__(
        self, inputs: int, outputs: int, dim: int, width: int = 32, depth: int = 8
    ) -> None:
        super().__init__()
        self.nodes, self.edges = mlp(inputs + dim, width, width), mlp(dim + 1, width, width)
        self.messages, self.updates = (
            nn.ModuleList(
                nn.Sequential(mlp(k * width, width, width), nn.LayerNorm(width))
                for _ in range(depth)
            )
            for k in (3, 2)
        )
        self.project = mlp(width, width, outputs)

    def forward(self, data: Data) -> Tensor:
        # The samples are moved apart, so that one tree serves them all.
        apart = (data.pos + 3 * data.batch[:, None]).numpy()
        source = torch.from_numpy(KDTree(apart).query(apart, 1 + _NEIGHBORS)[1][:, 1:]).flatten()
        target = torch.arange(len(apart)).repeat_interleave(_NEIGHBORS)
        offset = 30 * (data.pos[source] - data.pos[target])  # about one, on the training meshes
        edge = self.edges(torch.cat([offset, offset.norm(dim=1, keepdim=True)], 1))
        x = self.nodes(torch.cat([data.x, 2 * data.pos - 1], 1))
        for message, update in zip(self.messages, self.updates, strict=True):
            ends = x.index_select(0, source), x.index_select(0, target)
            edge = edge + message(torch.cat([edge, *ends], 1))
            x = x + update(torch.cat([x, scatter(edge, target, 0, len(x), "mean")], 1))
        return self.project(x)


class UnweightedAttention(nn.Module):
    """The model of ``--model transformer`` with every weight one, which is Transolver."""

    def __init__(
        self, inputs: int, outputs: int, dim: int, channels: int = 48, depth: int = 3
    ) -> None:
        super().__init__()
        self.model = TransformerNO(
            inputs, outputs, dim, channels=channels, heads=2, depth=depth, decoder=False
        )

    def forward(self, data: Data) -> Tensor:
        ones = torch.ones_like(data.pos[:, 0])
        return self.model(Data(data.x, pos=data.pos, quad_weight=ones, batch=data.batch))


class PeerGINO(nn.Module):
    """neuraloperator's, with the grid, radius and widths of ours. It takes one mesh at a time."""

    def __init__(self, inputs: int, outputs: int, dim: int) -> None:
        from neuralop.models import GINO

        super().__init__()
        side = 24 if dim == 2 else 12
        axis = (torch.arange(side) + 0.5) / side
        self.grid = torch.cartesian_prod(*[axis] * dim).view(1, *[side] * dim, dim)
        self.model = GINO(
            inputs + 1,  # a constant, which shows where the domain is
            outputs,
            gno_coord_dim=dim,
            in_gno_radius=1.7 / side,
            out_gno_radius=1.7 / side,
            fno_in_channels=inputs + 1,
            fno_n_modes=(side // 2,) * dim,
            fno_hidden_channels=32,
            gno_embed_channels=8,
            in_gno_channel_mlp_hidden_layers=[32, 32],
            out_gno_channel_mlp_hidden_layers=[32, 32],
            gno_use_open3d=False,
        )
        self.register_state_dict_post_hook(_keep_tensors)

    def forward(self, batch: Data) -> Tensor:
        from neuralop.layers import integral_transform

        sizes = batch.batch.bincount().tolist()
        values = nn.functional.pad(batch.x, (0, 1), value=1.0)
        samples = zip(batch.pos.split(sizes), values.split(sizes), strict=True)
        with patch.object(integral_transform, "segment_csr", _segment_reduce):
            return torch.cat(
                [self.model(pos[None], self.grid, pos, x[None])[0] for pos, x in samples]
            )


def _keep_tensors(_: nn.Module, state: dict[str, object], *__: object) -> None:
    """The peer adds its own arguments to its weights."""
    state.pop("_metadata", None)


def _segment_reduce(messages: Tensor, ptr: Tensor, reduction: str, **_: object) -> Tensor:
    """Without torch-scatter the peer would loop over the rows in Python."""
    sizes = ptr[0].diff()
    return scatter(messages, torch.repeat_interleave(sizes), 1, len(sizes), reduction)
