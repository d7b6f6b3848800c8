"""The few numbers in which the shapes of a study differ."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.models.parts.gaussian_process import MOST_CASES, gaussian_kernel, leave_one_out_errors

_ROUNDING = 1e-4  # A component of the spectrum that varies by less has not varied at all.
_NEW = 0.0015  # of the first component's deviation: the least that a later one must add
_LENGTHS = (8.0, 3.0, 1.5)  # of a kernel, in deviations
_SATURATION = 4  # deviations of a component, beyond which the code does not follow it
_FAINT = 0.3  # Shapes whose spectra differ by less get a code that is smaller in proportion.
_SIZE = 0.3  # the deviation of the code's first component: a small one keeps the model smooth
_LINEAR_RANGE = 1.5  # of the hyperbolic tangent, beyond which it hides a change
_MISSED = 0.05  # the fraction of the variance of new shapes that calls for more components


class ShapeCode(NamedTuple):
    """The code of a spectrum is ``amplitude * tanh((spectrum - mean) @ basis)``."""

    mean: Tensor
    basis: Tensor
    amplitude: Tensor


def fit_shape_code(spectra: Tensor, most: int) -> ShapeCode:
    """From a row for each case, those of the first ``most`` principal components that matter."""
    mean = spectra.mean(0)
    scores, singular, axes = torch.linalg.svd(spectra - mean, full_matrices=False)
    std = singular[:most] / math.sqrt(len(spectra))
    varied = int((std > _ROUNDING).sum())
    kept = _independent((scores * singular)[:, :varied].double())
    # Nothing is learned of a change that training did not show, such as a finer polygon for
    # the only circle. So a component saturates, and one that never varied is not read.
    limit = _SATURATION * std[kept]
    half_whitened = limit / (_FAINT + (std[:1] * std[kept]).sqrt() / _SIZE)
    return ShapeCode(mean, axes[kept].T / limit, half_whitened)


def refit_shape_code(code: ShapeCode, spectra: Tensor) -> ShapeCode:
    """The same slots, for new shapes. Components that they do not saturate stay as they are.

    The other slots are given to what those miss, if that is much.
    """
    spectra, (mean, basis, amplitude) = spectra.double(), (part.double() for part in code)
    stays = (amplitude > 0) & (((spectra - mean) @ basis).abs().amax(0) < _LINEAR_RANGE)
    axes = torch.linalg.qr(basis[:, stays]).Q
    unseen = (spectra - mean) - (spectra - mean) @ axes @ axes.T
    if unseen.var(0, correction=0).sum() <= _MISSED * spectra.var(0, correction=0).sum():
        return code
    new, (free,) = fit_shape_code(unseen, int((~stays).sum())), (~stays).nonzero(as_tuple=True)
    basis, amplitude, filled = basis * stays, amplitude * stays, free[: len(new.amplitude)]
    basis[:, filled], amplitude[filled] = new.basis, new.amplitude
    # The mean moves only across the components that stay.
    return ShapeCode(mean + new.mean, basis, amplitude)


def _independent(scores: Tensor) -> list[int]:
    """The columns that do not follow from those before them.

    Three design parameters bend the spectra through dozens of components, and the meshes add
    noise. A model would take all these for the names of its training cases.
    """
    scores = scores[:: math.ceil(len(scores) / MOST_CASES)]
    sizes, kept = scores.square().mean(0).sqrt(), [0][: scores.shape[1]]
    unexplained = sizes
    for k in range(1, len(sizes)):
        if kept[-1] == k - 1:
            kernels = (gaussian_kernel(scores[:, kept], length) for length in _LENGTHS)
            errors = [e for kernel in kernels for e in leave_one_out_errors(kernel, scores)]
            unexplained = torch.stack(errors).square().mean(1).sqrt().amin(0).minimum(sizes)
        if unexplained[k] > _NEW * sizes[0]:
            kept.append(k)
    return kept
