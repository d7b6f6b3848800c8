"""From the named fields of a sample to checked columns of numbers, and back."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.data import point_field_key
from pygno.ops import ranks
from pygno.training.config import Field
from pygno.transforms import AddBoundaryDistance, AddBoundaryMask, AddNormals, CellsToPoints
from pygno.transforms.attributes import key_of, pos_of, weight_of

_COMPUTED = {
    "boundary_distance": AddBoundaryDistance(),
    "boundary_mask": AddBoundaryMask(),
    "normal": AddNormals(),
}


def describe(data: Data, name: str, is_input: bool, is_series: bool) -> Field:
    """The field as this sample has it. An input that it lacks may follow from its geometry."""
    computed = is_input and name in _COMPUTED and not has_field(data, name)
    return Field(name, list(_values(data, name, computed, is_series).shape[2:]), computed)


def has_field(data: Data, name: str) -> bool:
    try:
        key_of(data, name)
    except ValueError:
        return False
    return True


def columns(data: Data, fields: list[Field], is_series: bool = False) -> Tensor:
    """The fields side by side in float64, ``[n, times, channels]``, and 0 where no weight is."""
    has_weight = weight_of(data) > 0
    parts = [_checked(data, field, is_series, has_weight) for field in fields]
    times = {field.name: part.shape[1] for field, part in zip(fields, parts, strict=True)}
    if len({*times.values()} - {1}) > 1:
        raise ValueError(f"the fields differ in their number of time steps: {times}.")
    none = data.pos.new_empty(len(data.pos), max(times.values(), default=1), 0).double()
    return torch.cat([none, *(part.expand(-1, none.shape[1], -1) for part in parts)], -1)


def by_field(values: Tensor, fields: list[Field]) -> dict[str, Tensor]:
    """The columns of ``[..., channels]`` under the fields' names, and in their shapes."""
    parts = values.split([field.channels for field in fields], -1)
    return {
        field.name: part.reshape(*values.shape[:-1], *field.shape)
        for field, part in zip(fields, parts, strict=True)
    }


def true_pos(data: Data) -> Tensor:
    """The coordinates in float64, with whatever ``center=True`` took from them."""
    pos = pos_of(data).double()
    if "origin" not in data:
        return pos
    origin = data.origin[:, : pos.shape[1]]
    return pos + (origin if data.batch is None else origin[data.batch])


def _checked(data: Data, field: Field, is_series: bool, has_weight: Tensor) -> Tensor:
    value = _values(data, field.name, field.computed, is_series)
    value = value.reshape(*value.shape[:2], -1)
    if value.shape[2] != field.channels:
        raise ValueError(f"{field.name!r} has {value.shape[2]} component(s), not {field.channels}.")
    bad = (has_weight & ~value.isfinite().flatten(1).all(1)).nonzero()
    if len(bad):
        raise ValueError(
            f"{field.name!r} is NaN or infinite at {len(bad):,} of {len(value):,} nodes, first at "
            f"node {int(bad[0])}. Mend the sample or leave it out."
        )
    return value.double().masked_fill(~has_weight[:, None, None], 0)


def _values(data: Data, name: str, computed: bool, is_series: bool) -> Tensor:
    """At the nodes, ``[n, times, ...]``."""
    if computed:
        ranks.refuse(f"computing {name!r}", "Put all inputs in mesh.x before you partition it.")
        return _COMPUTED[name](data)[name].unsqueeze(1)
    key = key_of(data, name)
    if key.startswith("cell_"):
        own = key.removeprefix("cell_").removeprefix("field_")
        data, key = CellsToPoints(own)(data), point_field_key(own)
    value = data[key]
    if value.shape[:1] != data.pos.shape[:1] or value.is_complex() or not value.numel():
        raise ValueError(
            f"{name!r} must hold real values for each of {len(data.pos)} nodes, but it is "
            f"{value.dtype} of the shape {list(value.shape)}."
        )
    return value if is_series and value.dim() > 1 else value.unsqueeze(1)
