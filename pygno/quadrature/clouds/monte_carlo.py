"""Weights for random points (equation 31 of Berner et al.)."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pygno.quadrature.clouds.points import as_cloud, cloud_weights
from pygno.quadrature.orders import converges

# More neighbours give smoother weights, but more of their balls reach out of the domain.
_NEIGHBOURS = 8


# In the plane, where the spacing is n^(-1/2).
@converges(monte_carlo=1)
def monte_carlo_weights(pos: Tensor, density: Tensor | None, measure: float | None) -> Tensor:
    r""":math:`\Delta_i = 1 / (n\,p(x_i))`, scaled to sum to ``measure`` if given, in float64."""
    if density is None and measure is None:
        raise ValueError(
            'quadrature="monte_carlo" needs measure=, the length, area or volume of the domain, '
            'or density=, the probability density at each point or "estimate".'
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


@converges(estimated_density=1)
def estimated_density(pos: Tensor) -> Tensor:
    r""":math:`p(x_i) = k / (n\,|B_i|)`, for the smallest ball that holds :math:`k` other points."""
    points, rows, scale = as_cloud(pos)
    n, dim = points.shape
    k = min(_NEIGHBOURS, n - 1)
    # In units of the cloud's own spread, a long thin domain is not all edge.
    whitened, spread, _ = np.linalg.svd(points, full_matrices=False)
    distance = KDTree(whitened).query(whitened, k + 1)[0][:, 1:]
    # The number of neighbours within a distance grows as its power, the local dimension.
    growth = np.log(distance[:, -1:] / distance[:, :-1])
    if dim <= 3 and n >= 200 and 1 / growth.mean() < dim - 0.7:
        raise ValueError(
            f"these points do not fill {dim} dimensions, so they have no density there. "
            'For a curved surface, use quadrature="surface".'
        )
    ball = math.pi ** (dim / 2) / math.gamma(dim / 2 + 1) * distance[:, -1] ** dim
    return 1 / (len(pos) * cloud_weights(pos, rows, ball * np.prod(spread * scale) / k))
