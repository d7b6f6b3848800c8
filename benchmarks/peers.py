"""What a pygno layer computes, with its parameters, as other libraries do it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing, TransformerConv

from pygno.models import GINO
from pygno.nn import GNOConv, LocalAttention
from pygno.ops import to_csr


def kernel_network(layer: GNOConv) -> nn.Sequential:
    first, *rest = layer.kernel.layers
    return nn.Sequential(first, *(module for linear in rest for module in (nn.GELU(), linear)))


class GatherScatter(MessagePassing):
    def __init__(self, layer: GNOConv) -> None:
        super().__init__(aggr="sum")
        self.network, self.radius = kernel_network(layer), layer.radius
        self.full = layer.kernel.kind == "full"

    def forward(self, x: Tensor, pos: Tensor, edge_index: Tensor, coefficient: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x, pos=pos, coefficient=coefficient)

    def message(self, x_j: Tensor, pos_i: Tensor, pos_j: Tensor, coefficient: Tensor) -> Tensor:
        kernel = self.network((pos_j - pos_i) / self.radius)
        if self.full:
            kernel = kernel.unflatten(-1, (-1, x_j.shape[-1]))
            return coefficient[:, None] * (kernel * x_j.unsqueeze(-2)).sum(-1)
        return coefficient[:, None] * kernel * x_j


def neuraloperator(
    layer: GNOConv, pos: Tensor, edge_index: Tensor, coefficient: Tensor
) -> Callable[[Tensor], Tensor]:
    """Its integral transform on torch-scatter. It has diagonal kernels only."""
    from neuralop.layers.integral_transform import IntegralTransform

    class Kernel(nn.Sequential):
        def forward(self, ends: Tensor) -> Tensor:
            source, query = ends.chunk(2, dim=-1)
            return super().forward((source - query) / layer.radius)

    transform = IntegralTransform(channel_mlp=Kernel(*kernel_network(layer)))
    ptr, index = to_csr(edge_index, len(pos), len(pos))
    graph = {"neighbors_row_splits": ptr, "neighbors_index": index, "weights": coefficient}
    return lambda x: transform(pos, graph, f_y=x.view(-1, *x.shape[-2:])).view_as(x)


def transformer_conv(layer: LocalAttention) -> TransformerConv:
    """The layer's attention for equal weights, without its position term and its last map."""
    channels, heads = layer.in_channels, layer.heads
    conv = TransformerConv(channels, channels // heads, heads, root_weight=False)
    conv.lin_query, conv.lin_key, conv.lin_value = layer.query, layer.key, layer.value
    return conv


class MatchedGINO(nn.Module):
    """neuraloperator's on torch-scatter, with the grid, radius, modes, depth and widths of ours."""

    def __init__(self, ours: GINO, keep_graphs: bool) -> None:
        from neuralop import models

        super().__init__()
        *hidden, channels = (layer.out_features for layer in ours.encoder.kernel.layers)
        grid = torch.stack(torch.meshgrid(*ours._axes(torch.device("cpu")), indexing="ij"), -1)
        self.register_buffer("grid", grid.float().unsqueeze(0))
        self.lift = nn.Linear(ours.in_channels, channels)
        self.model = models.GINO(
            channels,
            ours.out_channels,
            gno_coord_dim=ours.dim,
            in_gno_radius=ours.radius,
            out_gno_radius=ours.radius,
            in_gno_pos_embed_type=None,
            out_gno_pos_embed_type=None,
            in_gno_channel_mlp_hidden_layers=hidden,
            out_gno_channel_mlp_hidden_layers=hidden,
            fno_in_channels=channels,
            fno_hidden_channels=channels,
            fno_n_modes=tuple(2 * modes - 1 for modes in ours.modes),
            fno_n_layers=len(ours.blocks),
            fno_channel_mlp_expansion=2,
            projection_channel_ratio=1,
            gno_use_open3d=False,
        )
        for block in (self.model.gno_in, self.model.gno_out) if keep_graphs else ():
            block.neighbor_search.forward = _first_result(block.neighbor_search.forward)

    def forward(self, data: Data) -> Tensor:
        return self.model(data.pos[None], self.grid, data.pos, self.lift(data.x)[None])[0]


def _first_result(function: Callable[..., object]) -> Callable[..., object]:
    kept: list[object] = []

    def call(*args: object, **options: object) -> object:
        kept[:] = kept or [function(*args, **options)]
        return kept[0]

    return call
