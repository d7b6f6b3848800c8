"""Models that are one encoder, one network and one decoder."""

from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.models.parts.call import input_of, sources_of
from pygno.models.parts.folding import folded
from pygno.nn import (
    EncoderDecoder,
)
from pygno.nn.geometry import query_points


class OneLayer(nn.Module):
    """An :class:`EncoderDecoder` with the call of a model."""

    def __init__(self, layer: EncoderDecoder, dim: int) -> None:
        super().__init__()
        self.layer, self.dim = layer, dim
        self.in_channels, self.out_channels = layer.in_channels, layer.out_channels

    def reset_parameters(self) -> None:
        """Draw all parameters again."""
        self.layer.reset_parameters()

    def forward(
        self, data: Data, query_pos: Tensor | None = None, query_batch: Tensor | None = None
    ) -> Tensor:
        """The output at ``data.pos``, or at ``query_pos``, as every model gives it."""
        points = sources_of(data, self.dim, query_pos, query_batch)
        x = input_of(data, self.in_channels, next(self.parameters()).dtype)
        if query_pos is None:
            x, points = folded(x, points)
        else:
            points = points.toward(query_points(query_pos, query_batch))
        return points.apply(self.layer, x).flatten(0, -2)
