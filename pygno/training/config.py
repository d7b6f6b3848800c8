"""All that a surrogate is, other than its weights. Lengths are in the units of the data."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal, Self

from pygno.training.data.schema import Field, Schema, channels


@dataclass(frozen=True)
class Statistics:
    """Of each channel, over the training data by importance. The ``std`` of a constant one is 0."""

    mean: list[float]
    std: list[float]
    least: list[float]
    most: list[float]


@dataclass(frozen=True)
class Link:
    """How a target follows from the model's channels: as ``shift + scale * value``.

    Attributes:
        kind: The value is the channels themselves (``"affine"``); the length of a short vector of
            them (``"magnitude"``); or that times the exponential of one more (``"logarithm"``).
        is_positive: For each channel of the target, whether it is never negative.
        least_size: In the loss, no case's error is relative to a smaller root mean square.
        floor: The least value that is told from zero, if the target spans decades.
    """

    kind: Literal["affine", "magnitude", "logarithm"]
    shift: list[float]
    scale: list[float]
    is_positive: list[bool]
    least_size: float
    floor: float = 0.0


@dataclass(frozen=True)
class Domain:
    """What the training meshes have in common.

    Attributes:
        low, high: The corners of the box around them all.
        measure: The least and the greatest length, area or volume of one.
        spacing: That of the nodes, in the coarsest.
        fill: About the share that one takes up of the cube on the box's longest side.
        time_step: That of the series, if they give their times.
        cell_dim: The dimension of the cells, if it is known.
    """

    low: list[float]
    high: list[float]
    measure: list[float]
    spacing: float
    fill: float
    time_step: float | None
    cell_dim: int | None

    @property
    def size(self) -> list[float]:
        return [high - low for low, high in zip(self.low, self.high, strict=True)]


@dataclass(frozen=True)
class Settings:
    """What decides a run besides its data and its limits. :func:`train` describes each.

    Attributes:
        validation: None if the held-out cases were given apart.
        given: Which of ``loss``, ``optimizer`` and ``init`` were passed. They are not stored.
    """

    options: dict[str, Any]
    validation: float | None
    batch_size: int
    learning_rate: float
    max_points: int
    curriculum: bool
    rollout: int | None
    noise: float
    seed: int
    linear_in: list[str]
    weight_decay: float
    group_by: str | None
    given: list[str]


@dataclass(frozen=True)
class Config:
    """A model, and how values enter and leave it.

    Attributes:
        model, options: A name from ``presets.MODELS``, and all the arguments to build it with.
            For a user's model the name is ``presets.CUSTOM``.
        x: The statistics of what it reads: the inputs, followed in a time series by the targets.
        y: The statistics of what it gives: the targets, or in a time series their change in one
            step.
        links: One for each target.
        peaks: Each target's greatest magnitude in a training case, on average, if it is known.
        fingerprint: Some numbers by which a resumed run knows its data.
    """

    model: str
    options: dict[str, Any]
    inputs: list[Field]
    targets: list[Field]
    x: Statistics
    y: Statistics
    links: list[Link]
    domain: Domain
    settings: Settings
    peaks: list[float | None]
    fingerprint: list[float]

    def __post_init__(self) -> None:
        for statistics, fields in ((self.x, self.schema.reads), (self.y, self.targets)):
            for row in dataclasses.astuple(statistics):
                if len(row) != channels(fields) or not all(map(math.isfinite, row)):
                    raise ValueError("the statistics do not fit the fields")
        for link, field in zip(self.links, self.targets, strict=True):
            if {len(link.shift), len(link.scale), len(link.is_positive)} != {field.channels}:
                raise ValueError("the links do not fit the targets")
        if len(self.peaks) != len(self.targets):
            raise ValueError("the peaks do not fit the targets")

    @property
    def schema(self) -> Schema:
        is_series = self.settings.rollout is not None
        return Schema(self.inputs, self.targets, len(self.domain.low), is_series)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(
            stored["model"],
            stored["options"],
            [Field(**field) for field in stored["inputs"]],
            [Field(**field) for field in stored["targets"]],
            Statistics(**stored["x"]),
            Statistics(**stored["y"]),
            [Link(**link) for link in stored["links"]],
            Domain(**stored["domain"]),
            Settings(**stored["settings"]),
            stored["peaks"],
            stored["fingerprint"],
        )
