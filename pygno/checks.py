"""The checks on arguments that layers, models and transforms share."""

import math
import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from pygno.ops.backends.tracing import is_eager

Bounds = tuple[float | Sequence[float], float | Sequence[float]]
"""The corners ``(low, high)`` of a box, each one number or one for each axis."""


def check_count(value: Any, name: str, least: int = 1) -> int:
    try:
        if not isinstance(value, bool) and (count := operator.index(value)) >= least:
            return count
    except TypeError:
        pass
    wanted = "a positive integer" if least == 1 else f"an integer of at least {least}"
    raise ValueError(f"{name} must be {wanted}, not {value!r}.")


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
    if not is_eager(pos):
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


def check_box(box: Any, dim: int, name: str) -> tuple[Tensor, Tensor]:
    """The two corners, ``[d]`` each, in float64."""
    try:
        low, high = (torch.tensor(corner, dtype=torch.float64).expand(dim) for corner in plain(box))
        if (low <= high).all():
            return low, high
    except (TypeError, ValueError, RuntimeError):
        pass
    raise ValueError(
        f"{name} must be two corners (low, high) with low <= high, each one number or {dim}, "
        f"not {box!r}."
    )


def plain(value: Any) -> Any:
    """Tensors, arrays and other sequences as nested lists of Python's own numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
