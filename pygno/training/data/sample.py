"""Cases as dense tensors, with the points of all their locations end to end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pygno.ops.constants import constant
from pygno.training.data.case import Case
from pygno.training.data.schema import CASE, Location, Schema, by_field

PADDING = -1


class Sample(NamedTuple):
    """``b`` cases, or draws from one, of ``n`` points each. Values are in the units of the data.

    Attributes:
        location: Each point's place in ``Schema.locations``, so 0 for a source, ``[b, n]``.
        pos: ``[b, n, dim]``.
        weight: The quadrature weight on the point's own location, ``[b, n]``.
        importance: What it counts for in training, ``[b, n]``.
        x, y: The inputs and the targets, ``[b, n, times, c]``. A target is zero off its location.
        offsets, spectrum: The features of the walls, if the model reads them: ``[b, n, c]`` and
            ``[b, c]``.
    """

    location: Tensor
    pos: Tensor
    weight: Tensor
    importance: Tensor
    x: Tensor
    y: Tensor
    offsets: Tensor
    spectrum: Tensor

    @property
    def source_weight(self) -> Tensor:
        return self.weight * (self.location == 0)

    def to(self, device: torch.device) -> "Sample":
        return Sample(*(part.to(device, non_blocking=device.type != "cpu") for part in self))

    def rows(self, index: slice) -> "Sample":
        return Sample(*(part[index] for part in self))

    def points(self, index: slice) -> "Sample":
        return Sample._make([*(part[:, index] for part in self[:-1]), self.spectrum])

    def take(self, index: Tensor, factor: Tensor) -> "Sample":
        """From one row, a row for each of ``index``. Weights grow by ``factor``."""
        at_points = [part[0][index] for part in self[:-1]]
        taken = Sample._make([*at_points, self.spectrum[0].expand(len(index), -1)])
        return taken._replace(weight=taken.weight * factor, importance=taken.importance * factor)


def at_points(number: int, pos: Tensor, weight: Tensor, x: Tensor) -> Sample:
    """One location of one case, without its targets."""
    location = torch.full_like(weight, number, dtype=torch.int16)
    parts = location, pos, weight, weight, x, x[..., :0], pos[:, :0], pos.new_empty(0)
    return Sample(*(part[None] for part in parts))


def solved(case: Case, schema: Schema, power: float = 1.0) -> Sample:
    """All points of a case with its targets. A point's importance is a power of its weight."""
    parts = [_solved_at(case, schema, location) for location in schema.locations]
    sample = joined(parts)
    return sample._replace(importance=sample.weight**power)


def regions_of(case: Case, schema: Schema) -> dict[str | None, Tensor]:
    """Weights for the points of :func:`solved`, by which its errors are measured.

    Under None each point counts alike. Under a patch's name, the nodes on it and the cells at it
    count by its length or area.
    """
    counts = [(case.points(location)[1] > 0).double() for location in schema.locations]
    regions: dict[str | None, Tensor] = {None: torch.cat(counts)}
    is_domain = [at.patch is None and at != CASE for at in schema.locations]
    if any(is_domain[schema.locations.index(field.location)] for field in schema.targets):
        for name, nodal in case.patch_weights().items():
            shares = [
                case.from_nodes(nodal[:, None, None], at).flatten() for at in schema.locations
            ]
            parts = zip(shares, counts, is_domain, strict=True)
            regions[name] = torch.cat([share * count * flag for share, count, flag in parts])
    return regions


def joined(parts: Sequence[Sample]) -> Sample:
    """The points of several locations, end to end."""
    if len(parts) == 1:
        return parts[0]
    *at_points, spectra = zip(*parts, strict=True)
    return Sample._make([*(torch.cat(column, 1) for column in at_points), spectra[0]])


def collated(samples: Sequence[Sample]) -> Sample:
    """One row of each sample. Short ones are padded with their first point, without weight."""
    if len({sample.pos.shape for sample in samples}) == 1:
        return Sample._make(map(torch.cat, zip(*samples, strict=True)))
    *at_points, spectra = ([part[0] for part in column] for column in zip(*samples, strict=True))
    location = pad_sequence(at_points[0], True, PADDING)
    padded = [pad_sequence(column, True) for column in at_points[1:]]
    batch = Sample._make([location, *padded, torch.stack(spectra)])
    return batch._replace(pos=batch.pos.where(location[..., None] != PADDING, batch.pos[:, :1]))


def on_targets(sample: Sample, schema: Schema) -> Tensor:
    """Whether each point lies on each target's location, ``[b, n, targets]``."""
    locations = schema.locations
    own = [locations.index(field.location) for field in schema.targets]
    return sample.location[..., None] == constant(own, sample.location)


def on_channels(sample: Sample, schema: Schema) -> Tensor:
    """:func:`on_targets`, for each of their channels."""
    owner = [k for k, field in enumerate(schema.targets) for _ in range(field.channels)]
    return on_targets(sample, schema)[..., owner]


def by_target(sample: Sample, schema: Schema, values: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """For each target of one case: the mask of its points, and its part of ``values`` there."""
    is_own = on_targets(sample, schema)[0].unbind(1)
    for own, part in zip(is_own, by_field(values[0], schema.targets), strict=True):
        yield own, part[own]


def _solved_at(case: Case, schema: Schema, location: Location) -> Sample:
    here = [field for field in schema.targets if field.location == location]
    values = case.columns(schema.inputs + here, location).detach()
    pos, weight = (part.detach() for part in case.points(location))
    is_here = [f.location == location for f in schema.targets for _ in range(f.channels)]
    x, known = values.tensor_split([values.shape[2] - sum(is_here)], -1)
    y = values.new_zeros(*values.shape[:2], len(is_here))
    y[..., is_here] = known
    return at_points(schema.locations.index(location), pos, weight, x)._replace(y=y[None])
