"""Checks of what a transform is given: a sample's weights, and the names of its fields."""

from collections.abc import Sequence

from torch import Tensor
from torch_geometric.data import Data

from pygno.data import NO_WEIGHTS
from pygno.mesh.attributes import pos_of


def weight_of(data: Data) -> Tensor:
    if "quad_weight" not in data:
        raise ValueError(NO_WEIGHTS)
    weight, n = data.quad_weight, len(pos_of(data))
    if weight.shape != (n,):
        raise ValueError(
            f"quad_weight has the shape {list(weight.shape)} for {n} points. If another "
            "transform changed the points, apply pygno.transforms.ComputeWeights after it."
        )
    if not (weight.isfinite().all() and weight.min() >= 0 and weight.max() > 0):
        raise ValueError("quad_weight must be finite, not negative, and not all zero.")
    return weight


def bounding_box(data: Data) -> tuple[Tensor, Tensor]:
    """The corners of the box around the domain, in float64. Points without weight are not in it."""
    pos = pos_of(data).double()
    low, high = (pos[weight_of(data) > 0] if "quad_weight" in data else pos).aminmax(dim=0)
    return low, high


def names_of(names: str | Sequence[str], argument: str) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a field's name or a list of names, not {names!r}.")
    return list(listed)
