"""Models without quadrature weights, and a plain loop that trains them as pygno trains its own."""

import itertools
import time
from collections.abc import Callable, Sequence
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import FaceToEdge
from torch_geometric.utils import scatter

from pygno.losses import LpLoss, Standardizer
from pygno.models import TransformerNO
from pygno.training.fit.soap import Soap


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


class MeshGNN(nn.Module):
    """Messages along the edges of the mesh, as in MeshGraphNets (Pfaff et al., 2021)."""

    def __init__(self, inputs: int, outputs: int, width: int = 32, depth: int = 8) -> None:
        super().__init__()
        self.nodes, self.edges = mlp(inputs + 2, width, width), mlp(3, width, width)
        self.messages, self.updates = (
            nn.ModuleList(
                nn.Sequential(mlp(k * width, width, width), nn.LayerNorm(width))
                for _ in range(depth)
            )
            for k in (3, 2)
        )
        self.project = mlp(width, width, outputs)

    def forward(self, data: Data) -> Tensor:
        source, target = data.edge_index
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
        self, inputs: int, outputs: int, dim: int = 2, channels: int = 48, depth: int = 3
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

    def __init__(self, inputs: int, outputs: int, dim: int = 2) -> None:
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

    def forward(self, batch: Batch) -> Tensor:
        from neuralop.layers import integral_transform

        sizes = batch.ptr.diff().tolist()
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


def fit(
    kind: Callable[[int, int], nn.Module], samples: Sequence[Data], seconds: float, rate: float
) -> Callable[[Data], Tensor]:
    """With the loss, the optimiser, the batch size and the schedule of ``pygno train``."""
    scale_x, scale_y = (Standardizer(samples[0][k].shape[1]).fit(samples, k) for k in "xy")
    model, add_edges = kind(scale_x.channels, scale_y.channels), FaceToEdge()

    def answer(batch: Batch) -> Tensor:
        return scale_y.inverse(model(batch.update({"x": scale_x(batch.x)})))

    optimizer = Soap(model.parameters(), rate, (0.9, 0.95))
    loader = DataLoader([add_edges(data) for data in samples], 6, shuffle=True)
    start = time.monotonic()
    for step, batch in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
        if (share := (time.monotonic() - start) / seconds) >= 1:
            break
        model.zero_grad()
        LpLoss(relative=True)(answer(batch), batch.y, batch.quad_weight, batch.batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = rate * min(1, (step + 1) / 30) * min(1, (1 - share) / 0.8)
        optimizer.step()
    model.eval()
    return lambda data: answer(Batch.from_data_list([add_edges(data)]))
