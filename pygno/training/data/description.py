"""One case in the few numbers by which it is compared with the training cases."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.models.parts.walls import cosines

_CHUNK = 2**16


class Description(NamedTuple):
    """All are extremes or integrals, so they hardly depend on the mesh.

    Attributes:
        inputs: The least, the greatest, the mean and the deviation of each channel, ``[4, c]``.
        box: Its corners, ``[2, d]``.
        log_measure: The logarithm of its length, area or volume.
        shape: The spectrum of its walls, or else that of the domain within its own box.
    """

    inputs: Tensor
    box: Tensor
    log_measure: Tensor
    shape: Tensor


def describe(pos: Tensor, weight: Tensor, x: Tensor, spectrum: Tensor | None = None) -> Description:
    """From the nodes and what the model reads there, ``[n, times, c]``."""
    pos, weight, x = (part.detach().cpu() for part in (pos, weight, x))
    if not weight.all():
        pos, weight, x = (part[weight > 0] for part in (pos, weight, x))
    measure, box = weight.sum(), torch.stack(pos.aminmax(dim=0))
    mean = weight @ x.mean(1) / measure
    deviation = (weight @ (x - mean).square().mean(1) / measure).sqrt()
    inputs = torch.stack([x.amin((0, 1)), x.amax((0, 1)), mean, deviation])
    if spectrum is None or not len(spectrum):
        spectrum = _domain_spectrum(pos, weight / measure, box)
    return Description(inputs, box, measure.log(), spectrum.detach().cpu().double())


def _domain_spectrum(pos: Tensor, weight: Tensor, box: Tensor) -> Tensor:
    """The means of products of long cosines. A coarse mesh can integrate these."""
    size = (box[1] - box[0]).clamp(min=1e-3 * float((box[1] - box[0]).max()) + 1e-300)
    runs = zip(pos.split(_CHUNK), weight.split(_CHUNK), strict=True)
    angles = ((((part - box[0]) / size)[:, :3] * (math.pi / 3), own) for part, own in runs)
    return torch.stack([own @ cosines(angle) for angle, own in angles]).sum(0)
