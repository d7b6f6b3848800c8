"""Puts coordinates, cells, weights and fields together as a ``MeshData``."""

import math
import warnings
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pygno.data import MeshData, cell_field_key, point_field_key
from pygno.quadrature.cells.linear import surface_triangles
from pygno.quadrature.inputs import Array, Cells, as_mask, as_tensor


def assemble(
    pos: Tensor,
    quad_weight: Tensor,
    cells: Cells,
    domain: Mapping[str, Tensor],
    point_fields: Mapping[str, Array],
    cell_fields: Mapping[str, Array],
    dtype: torch.dtype,
    groups: Mapping[str, Array] | None = None,
) -> MeshData:
    """Casts to ``dtype``, which is the last step: the geometry is done by now."""
    data = MeshData(
        pos=cast_pos(pos, dtype),
        quad_weight=cast_field(quad_weight, "the weights", dtype),
        cell_index=cells.nodes,
        cell_size=cells.size,
        cell_type=cells.kind,
        face=surface_triangles(domain, pos).T.contiguous(),
        origin=torch.zeros(1, pos.size(1), dtype=torch.float64),
    )
    for name, value in point_fields.items():
        data[point_field_key(name)] = _field(value, f"point field {name!r}", len(pos), dtype)
    for name, value in cell_fields.items():
        data[cell_field_key(name)] = _field(value, f"cell field {name!r}", len(cells.size), dtype)
    for name, value in (groups or {}).items():
        data[f"group_{name}"] = as_mask(value, len(pos), f"group {name!r}")
    return data.to(pos.device)


def _field(value: Array, label: str, rows: int, dtype: torch.dtype) -> Tensor:
    field = as_tensor(value, label)
    if field.shape[:1] != (rows,):
        raise ValueError(f"{label} must have {rows} rows, but its shape is {list(field.shape)}.")
    return cast_field(field, label, dtype)


def cast_field(field: Tensor, label: str, dtype: torch.dtype) -> Tensor:
    """Floats in ``dtype``, unless they overflow in it, vanish or stop varying."""
    if not field.is_floating_point():
        return field
    limits, own = torch.finfo(dtype), torch.finfo(field.dtype)
    if limits.max < own.max and len(values := _finite(field.detach())):
        low, high = map(float, values.aminmax())
        largest = max(-low, high)
        is_blurred = 1e4 * own.eps * largest < high - low < 25 * limits.eps * largest
        if largest > limits.max or 0 < largest < limits.tiny or is_blurred:
            warnings.warn(
                f"{label} stays {field.dtype}, as {dtype} cannot hold values from {low:.12g} to "
                f"{high:.12g}. Shift or scale it before you convert it.",
                stacklevel=4,
            )
            return field
    return field.to(dtype)


def _finite(values: Tensor) -> Tensor:
    return values.flatten() if values.sum().isfinite() else values[values.isfinite()]


def cast_pos(pos: Tensor, dtype: torch.dtype) -> Tensor:
    cast = pos.to(dtype)
    exact, rounded = pos.detach().double(), cast.detach().double()
    error = float((rounded - exact).abs().max())
    extent = float(max(axis.max() - axis.min() for axis in exact.T))
    if error > 0 and (error > 1e-4 * extent or _merges(exact, rounded, 1e-10 * extent)):
        warnings.warn(
            f"pos stays {pos.dtype}, as {dtype} would move nodes by up to {error:.2g} in a domain "
            f"{extent:.3g} across, and close ones would collapse. Centre them (center=True in "
            "pygno.read) or use torch.float64 throughout.",
            stacklevel=4,
        )
        return pos
    return cast


def _merges(exact: Tensor, rounded: Tensor, apart: float) -> bool:
    """Whether rounding puts two points that were ``apart`` at the same place."""
    # Equal rows are neighbours once sorted along a direction that no mesh is aligned with.
    key = sum(axis * math.exp(i) for i, axis in enumerate(rounded.cpu().numpy().T))
    if np.diff(np.sort(key)).all():  # Sorting only the values is many times faster.
        return False
    order = torch.from_numpy(np.argsort(key)).to(exact.device)
    same = (rounded[order].diff(dim=0) == 0).all(1)
    return bool(((exact[order[1:][same]] - exact[order[:-1][same]]).abs() > apart).any())
