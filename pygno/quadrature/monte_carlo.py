"""Weights for random points (equation 31 of Berner et al.)."""

import math

import torch
from torch import Tensor


def monte_carlo_weights(pos: Tensor, density: Tensor | None, measure: float | None) -> Tensor:
    r""":math:`\Delta_i = 1 / (n\,p(x_i))`, scaled to sum to ``measure`` if given, in float64."""
    if density is None and measure is None:
        raise ValueError(
            'quadrature="monte_carlo" needs measure=, the length, area or volume of the domain, '
            "or density=, the probability density at each point."
        )
    if measure is not None and not 0 < measure < math.inf:
        raise ValueError(f"measure must be positive and finite, not {measure}.")
    n = len(pos)
    density = torch.ones(n) if density is None else density
    if density.shape not in ((n,), (n, 1)):
        raise ValueError(f"density must have shape [{n}], not {list(density.shape)}.")
    if not (density.isfinite() & (density > 0)).all():
        raise ValueError("density must be positive and finite at every point.")
    weight = 1 / (n * density.to(pos.device, torch.float64).reshape(n))
    return weight if measure is None else weight * (measure / weight.sum())
