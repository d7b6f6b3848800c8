"""What all layers share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import reset

from pygno.ops.backend import accumulation_dtype
from pygno.ops.geometry import Balls, Points, split


class Layer(torch.nn.Module):
    """A layer called as ``layer(x, pos, quad_weight, batch=None, edge_index=None)``.

    It can be queried at other points: ``pos``, ``batch`` and ``x`` may each be a pair
    ``(source, query)``.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.in_channels = check_count(in_channels, "in_channels")
        self.out_channels = check_count(out_channels, "out_channels")

    def reset_parameters(self) -> None:
        """Draw all parameters again."""
        for module in self.children():
            reset(module)

    def _check_values(self, x: Any, pos: Tensor) -> None:
        """Check that ``x`` holds this layer's input at the points ``pos``."""
        if not isinstance(x, Tensor) or not x.is_floating_point():
            raise TypeError(f"x must be a floating-point tensor, not {getattr(x, 'dtype', x)}.")
        if x.shape[-2:] != (len(pos), self.in_channels) or x.device != pos.device:
            raise ValueError(
                f"x must be [..., {len(pos)}, {self.in_channels}] on {pos.device}: a row for each "
                f"point of pos and a column for each channel. It is {list(x.shape)} on {x.device}."
            )
        for parameter in self.parameters():
            is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
            if parameter.device != x.device or (parameter.dtype != x.dtype and not is_cast):
                raise TypeError(
                    f"x is {x.dtype} on {x.device}, but the layer is {parameter.dtype} on "
                    f"{parameter.device}. Convert one of them with .to()."
                )
            break

    def _source_values(self, x: Points, balls: Balls) -> Tensor:
        values = split(x, "x")[0]
        self._check_values(values, balls.source_pos)
        return values

    def _query_values(self, x: Points, balls: Balls) -> Tensor:
        source, values = split(x, "x")
        if values is None or (isinstance(x, Tensor) and balls.query_pos is not balls.source_pos):
            raise ValueError("this layer reads x at the queries too. Pass x=(source, query).")
        self._check_values(values, balls.query_pos)
        if values.shape[:-2] != source.shape[:-2]:
            raise ValueError(
                f"x holds {list(source.shape[:-2])} functions at the sources but "
                f"{list(values.shape[:-2])} at the queries. They must agree."
            )
        return values


def check_count(value: Any, name: str) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def check_choice(value: Any, choices: Sequence[Any], name: str) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_weights(quad_weight: Any, pos: Tensor) -> Tensor:
    """The weights in float64."""
    if not isinstance(quad_weight, Tensor):
        raise TypeError(
            f"quad_weight must be a tensor, not {type(quad_weight).__name__}. "
            "pygno.read, pygno.from_cells and pygno.from_points compute it."
        )
    if quad_weight.shape != (len(pos),) or quad_weight.device != pos.device:
        raise ValueError(
            f"quad_weight must be [{len(pos)}] on {pos.device}, one for each source, "
            f"not {list(quad_weight.shape)} on {quad_weight.device}."
        )
    return quad_weight.double().contiguous()


def without_voids(x: Tensor, quad_weight: Tensor) -> Tensor:
    """Solvers leave NaN at nodes that no cell uses, and zero times NaN is not zero."""
    is_finite = x.detach().sum(-1, dtype=accumulation_dtype(x)).isfinite()
    return x.masked_fill(((quad_weight == 0) & ~is_finite).unsqueeze(-1), 0)
