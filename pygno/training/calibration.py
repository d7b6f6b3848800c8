"""What a run keeps of its cases besides the weights, and how that is stored with them."""

import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.models.parts.walls import Walls
from pygno.training.data.reading import Reading
from pygno.training.data.store import Store
from pygno.training.data.surface import Surroundings, surroundings_of
from pygno.training.network import Network
from pygno.training.novelty import TrainingRanges, fit_ranges
from pygno.training.uncertainty import ErrorModel

_PREFIX = "pygno/"
_SAME = 0.05  # of the scatter of the whole shapes: surroundings that differ by less are one
_SAME_INPUT = 1e-3  # of its size on the surroundings


class Calibration(NamedTuple):
    """Each part is None if the run has none, as one of an earlier format does.

    Attributes:
        familiar: The limits of novelty.
        errors: Gives the deviations. It needs held-out cases.
        surroundings: Complete a body that is given alone.
    """

    familiar: TrainingRanges | None = None
    errors: ErrorModel | None = None
    surroundings: Surroundings | None = None

    def tensors(self) -> dict[str, Tensor]:
        return _flattened(self, _PREFIX)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Calibration":
        return _assembled(cls, tensors, _PREFIX) or cls()


def weights_in(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The model's own tensors."""
    return {key: tensor for key, tensor in tensors.items() if not key.startswith(_PREFIX)}


def calibration_of(
    network: Network, reading: Reading, store: Store, spectra: Tensor
) -> Calibration:
    """What is known before training, given the spectra of the training cases."""
    cases = [reading.cases[index].description for index in reading.training]
    if spectra.shape[1]:
        cases = [
            case._replace(shape=own.double()) for case, own in zip(cases, spectra, strict=True)
        ]
    around = None if network.reads_volume else _surroundings(network, reading, store, spectra)
    return Calibration(fit_ranges(network.config, cases), None, around)


def _surroundings(
    network: Network, reading: Reading, store: Store, spectra: Tensor
) -> Surroundings:
    """The surroundings of the case that is nearest to all others."""

    def read(index: int) -> Surroundings:
        *walls, inputs, is_body = store.read(reading.cases[index].walls)
        return surroundings_of(Walls(*walls), inputs, is_body)

    def spectrum(around: Surroundings) -> Tensor:
        if not len(around.corners):
            return spectra.new_zeros(spectra.shape[1]).double()
        return network.spectrum(Walls(torch.empty(0), *around[:2]), around.inputs)

    on_walls = [f.role == "wall" for f in network.schema.inputs for _ in range(f.channels)]
    spectra_around, ranges = [], []
    for around in map(read, reading.training):
        values = around.inputs.flatten(0, 1)[:, on_walls]
        spectra_around.append(spectrum(around))
        ranges += [torch.stack(values.aminmax(dim=0))] if len(values) else []
    others = torch.stack(spectra_around)
    distance = (others - others.mean(0)).norm(dim=1)
    scatter = (spectra - spectra.mean(0)).norm(dim=1).mean()
    are_common = (distance.mean() <= _SAME * scatter + 1e-4) & bool(spectra.shape[1])
    if ranges:  # An inlet's speed may decide the answer, and hardly show in a spectrum.
        low, high = torch.stack(ranges).aminmax(dim=0)
        are_common &= (high - low <= _SAME_INPUT * high.abs().amax(0)).all()
    return read(reading.training[int(distance.argmin())])._replace(are_common=are_common)


def _flattened(parts: Any, prefix: str) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, part in parts._asdict().items():
        if part is not None:
            key = prefix + name
            tensors |= {key: part} if isinstance(part, Tensor) else _flattened(part, f"{key}/")
    return tensors


def _assembled(kind: Any, tensors: Mapping[str, Tensor], prefix: str) -> Any:
    """A named tuple of tensors and of other such tuples, or None if none of it is there."""
    if not any(key.startswith(prefix) for key in tensors):
        return None
    parts = {}
    for name, hint in typing.get_type_hints(kind).items():
        inner, key = (typing.get_args(hint) or [hint])[0], prefix + name
        parts[name] = tensors[key] if inner is Tensor else _assembled(inner, tensors, f"{key}/")
    return kind(**parts)
