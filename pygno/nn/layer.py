"""What all layers share."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backend import accumulation_dtype
from pygno.ops.geometry import Balls, Points, make_balls, split
from pygno.ops.samples import Samples, can_read

Bounds = tuple[float | Sequence[float], float | Sequence[float]]
"""The corners ``(low, high)`` of a box, each one number or one for each axis."""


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
        reset_children(self)

    def _check_values(self, x: Any, pos: Tensor, channels: int | None = None) -> None:
        """Check that ``x`` holds this layer's input at the points ``pos``."""
        channels = channels or self.in_channels
        if not isinstance(x, Tensor) or not x.is_floating_point():
            raise TypeError(f"x must be a floating-point tensor, not {getattr(x, 'dtype', x)}.")
        if x.shape[-2:] != (len(pos), channels) or x.device != pos.device:
            raise ValueError(
                f"x must be [..., {len(pos)}, {channels}] on {pos.device}: a row for each "
                f"point of pos and a column for each channel. It is {list(x.shape)} on {x.device}."
            )
        for parameter in self.parameters():
            is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
            dtype = parameter.real.dtype if parameter.is_complex() else parameter.dtype
            if parameter.device != x.device or (dtype != x.dtype and not is_cast):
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

    def _values(self, x: Points, balls: Balls, quad_weight: Tensor) -> tuple[Tensor, Tensor]:
        """The values at the sources and at the queries: one tensor if these are the same."""
        source = without_voids(self._source_values(x, balls), quad_weight)
        if isinstance(x, Tensor) and balls.query_pos is balls.source_pos:
            return source, source
        return source, self._query_values(x, balls)


class GlobalLayer(Layer):
    """A layer that integrates over whole samples, and so needs no graph."""

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
    ) -> Tensor:
        """Answer at each query from all the sources of its sample.

        Args:
            x: The function's values ``[..., n, c]``, or a pair ``(source, query)``.
            pos: The coordinates ``[n, d]``, or ``(source, query)`` to answer at other points.
            quad_weight: The sources' quadrature weights, ``[n]``.
            batch: The sample of each point, sorted; a pair if ``pos`` is one.
            edge_index: Ignored.

        Returns:
            The output at the ``m`` queries, ``[..., m, c]``.
        """
        balls = make_balls(pos, None, None)
        quad_weight = check_weights(quad_weight, balls.source_pos)
        return self._answer(x, balls, Samples(balls, quad_weight, batch))

    def _answer(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        raise NotImplementedError


class WideBuffers(torch.nn.Module):
    """A module whose buffers stay in float32 when it is cast to half precision."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = self.get_buffer(name)
            if new.is_floating_point() and new.dtype != accumulation_dtype(new):
                setattr(self, name, old.to(new.device, accumulation_dtype(new)))
        return self


def reset_children(module: torch.nn.Module) -> None:
    """A child that can reset itself does, and the others are searched."""
    for child in module.children():
        getattr(child, "reset_parameters", lambda child=child: reset_children(child))()


def check_count(value: Any, name: str) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def check_divisor(value: Any, channels: int, name: str) -> int:
    if channels % check_count(value, name):
        raise ValueError(
            f"channels must be a multiple of {name}, but they are {channels} and {value}."
        )
    return int(value)


def check_choice(value: Any, choices: Sequence[Any], name: str) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_positive(value: Any, name: str) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def check_dim(pos: Any, dim: int) -> None:
    if not isinstance(pos, Tensor):
        raise TypeError(f"pos must be a tensor, not {type(pos).__name__}.")
    if pos.shape[-1:] != (dim,):
        raise ValueError(f"pos must be [n, {dim}], because {dim=}, but it is {list(pos.shape)}.")


def per_axis(value: Any, dim: int, name: str) -> list[Any]:
    """A setting that is given once for all axes, or for each."""
    value = value.tolist() if hasattr(value, "tolist") else value
    values = list(value) if isinstance(value, tuple | list) else [value] * dim
    if len(values) != dim:
        raise ValueError(f"{name} must be one number, or one for each of {dim} axes, not {value}.")
    return values


def check_bounds(
    bounds: Bounds, periods: Sequence[float]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The two corners. Along a periodic axis the box is one period long."""
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair of corners (low, high), not {bounds!r}.")
    low, high = (per_axis(corner, len(periods), "each corner of bounds") for corner in bounds)
    if all(isinstance(end, Real) for end in low + high):
        high = [
            a + length if length else b for a, b, length in zip(low, high, periods, strict=True)
        ]
        if all(-math.inf < a < b < math.inf for a, b in zip(low, high, strict=True)):
            return tuple(map(float, low)), tuple(map(float, high))
    raise ValueError(f"bounds must be finite corners (low, high) with low < high, not {bounds!r}.")


def check_inside(
    pos: Tensor,
    quad_weight: Tensor | None,
    bounds: Sequence[Sequence[float]],
    margins: Sequence[float],
    periods: Sequence[float],
    name: str,
) -> None:
    """Of points that have weight, and lie more than the margin off a box along an open axis."""
    if not can_read(pos):
        return
    low, high, margin, period = pos.new_tensor([*bounds, margins, periods], dtype=torch.float64)
    is_outside = (((pos < low - margin) | (pos > high + margin)) & (period == 0)).any(1)
    if (is_outside if quad_weight is None else is_outside & (quad_weight > 0)).any():
        raise ValueError(
            f"{name} reaches outside the bounds={bounds}, beyond which nothing is rightly read or "
            "answered. Give wider bounds, or apply NormalizeCoordinates."
        )


def check_widths(hidden: Any) -> tuple[int, ...]:
    if not isinstance(hidden, tuple | list):
        raise TypeError(f"hidden must list the layers' widths, as in (64, 64), not {hidden!r}.")
    return tuple(check_count(width, "each width in hidden") for width in hidden)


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
    """Solvers leave NaN, or a huge number, where no cell is. Zero times that is not zero."""
    if x.is_cpu and can_read(x) and quad_weight.all():
        return x  # Only there is it free to ask.
    is_value = torch.linalg.vector_norm(x.detach(), dim=-1, dtype=accumulation_dtype(x)) < 1e15
    return x.masked_fill(((quad_weight == 0) & ~is_value).unsqueeze(-1), 0)
