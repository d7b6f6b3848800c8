"""The names that a surrogate reads and predicts, and where each one lives."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

Support = Literal["nodes", "cells", "case"]
Role = Literal["field", "parameter", "wall", "linear"]


class Location(NamedTuple):
    """The nodes or cells of the domain or of a patch, or the case as a whole."""

    support: Support
    patch: str | None = None


NODES, CELLS, CASE = Location("nodes"), Location("cells"), Location("case")


@dataclass(frozen=True)
class Field:
    """An input or target.

    Attributes:
        shape: The shape of the value at one point.
        computed: Whether it follows from the geometry.
        support, patch: Its location.
        labels: Those that it takes, if it is text. Its value is the label's place among them.
        role: Of an input: a ``"parameter"`` is constant in every case, and a ``"wall"`` input lies
            on the boundary. A ``"linear"`` one is a parameter that multiplies the model's output.
        is_logarithmic: Whether an input spans decades, and is read by its logarithm.
    """

    name: str
    shape: list[int]
    computed: bool
    support: Support
    patch: str | None = None
    labels: list[str] | None = None
    role: Role = "field"
    is_logarithmic: bool = False

    @property
    def channels(self) -> int:
        return math.prod(self.shape)

    @property
    def location(self) -> Location:
        return Location(self.support, self.patch)

    @property
    def in_domain(self) -> bool:
        """Whether it lies on the nodes or cells of the whole domain."""
        return self.support != "case" and self.patch is None

    @property
    def own_name(self) -> str:
        """The name on its mesh: ``p`` for ``wall/p``."""
        return self.name if self.patch is None else self.name.removeprefix(f"{self.patch}/")


@dataclass(frozen=True)
class Schema:
    """The fields and the number of coordinates that all cases of a study have."""

    inputs: list[Field]
    targets: list[Field]
    dim: int
    is_series: bool

    @property
    def reads(self) -> list[Field]:
        return self.inputs + self.targets if self.is_series else self.inputs

    @property
    def linear_columns(self) -> list[int]:
        """The columns of the inputs in which the targets are linear."""
        roles = [field.role for field in self.inputs for _ in range(field.channels)]
        return [k for k, role in enumerate(roles) if role == "linear"]

    @property
    def source(self) -> Location:
        """Where a model integrates over the domain: on the cells, if its targets there all are."""
        found = {field.location for field in self.targets}
        return CELLS if CELLS in found and NODES not in found else NODES

    @property
    def locations(self) -> list[Location]:
        """The source, followed by the other locations of the targets."""
        return list(dict.fromkeys([self.source, *(field.location for field in self.targets)]))


def channels(fields: list[Field]) -> int:
    return sum(field.channels for field in fields)


def by_field(values: Tensor, fields: list[Field]) -> list[Tensor]:
    """Each field's columns of ``[..., channels]``."""
    return list(values.split([field.channels for field in fields], -1)) if fields else []
