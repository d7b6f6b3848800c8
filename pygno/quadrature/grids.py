"""Grids that come with their own rules: tensor products on a box, and on the sphere."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.special import roots_sh_legendre

from pygno.data import MeshData
from pygno.quadrature.assembly import assemble
from pygno.quadrature.inputs import Array, as_cells, as_tensor
from pygno.quadrature.orders import converges

Axis = tuple[np.ndarray, np.ndarray]


def _trapezoid(n: int) -> Axis:
    if n < 2:
        raise ValueError("an axis that includes both its ends needs at least 2 points.")
    return np.linspace(0, 1, n), np.convolve(np.full(n - 1, 1 / (n - 1)), [0.5, 0.5])


# The points and weights of each rule on the unit interval.
_RULES: dict[str, Callable[[int], Axis]] = {
    "trapezoid": _trapezoid,
    "midpoint": lambda n: ((np.arange(n) + 0.5) / n, np.full(n, 1 / n)),
    "periodic": lambda n: (np.arange(n) / n, np.full(n, 1 / n)),
    "gauss": roots_sh_legendre,
}
# The angles of the rings from the north pole.
_RINGS: dict[str, Callable[[int], np.ndarray]] = {
    "gauss": lambda n: np.arccos(1 - 2 * roots_sh_legendre(n)[0]),
    "equiangular": lambda n: np.pi * _trapezoid(n)[0],
    "midpoint": lambda n: np.pi * _RULES["midpoint"](n)[0],
}


@converges(trapezoid=2, midpoint=2, periodic=math.inf, gauss=math.inf)
def tensor_grid(
    shape: Sequence[int],
    bounds: Array = (0.0, 1.0),
    rule: str | Sequence[str] = "trapezoid",
    *,
    dtype: torch.dtype | None = None,
) -> MeshData:
    """A grid on a box, whose weights are products of one rule along each axis.

    The last axis runs fastest, so ``values.view(*shape)`` is an array over the grid.

    Args:
        shape: The number of points along each axis.
        bounds: The lower and upper end, for all axes or for each, ``[2]`` or ``[d, 2]``.
        rule: For all axes or for each. ``"trapezoid"`` includes both ends and ``"midpoint"``
            neither; they are of second order. ``"periodic"`` leaves out the upper end and is
            spectral for periodic functions. ``"gauss"`` is exact below degree ``2 n``.
        dtype: Torch's default if left out.

    Example:
        >>> tensor_grid([3], (0, 4)).quad_weight
        tensor([1., 2., 1.])
    """
    _check_shape(shape)
    rules = [rule] * len(shape) if isinstance(rule, str) else list(rule)
    if len(rules) != len(shape) or not set(rules) <= set(_RULES):
        raise ValueError(f"rule must be one of {list(_RULES)}, or one for each axis, not {rule!r}.")
    ends = as_tensor(bounds, "bounds").detach().double().cpu().numpy()
    fits = ends.shape in ((2,), (len(shape), 2))
    if not (fits and np.isfinite(ends).all() and (np.diff(ends) > 0).all()):
        raise ValueError(
            f"bounds must be (lower, upper) or one such pair for each axis, not {ends.tolist()}."
        )
    low, high = np.broadcast_to(ends, (len(shape), 2)).T
    points, weight = _product([_RULES[name](n) for name, n in zip(rules, shape, strict=True)])
    return _as_data(low + (high - low) * points, weight * (high - low).prod(), dtype)


@converges(sphere=math.inf)
def sphere_grid(
    shape: Sequence[int],
    radius: float = 1.0,
    rule: str = "gauss",
    *,
    dtype: torch.dtype | None = None,
) -> MeshData:
    """Rings of points on a sphere, with weights that integrate spherical harmonics exactly.

    Rings run from north to south, and the points of each run east from the x axis, so
    ``values.view(*shape)`` is a map. The rule is exact for degrees below the number of
    longitudes and below that of latitudes, or twice that for ``"gauss"``.

    Args:
        shape: The numbers of latitudes and of longitudes.
        radius: The radius of the sphere.
        rule: ``"gauss"`` for Gauss-Legendre latitudes, ``"equiangular"`` for equally spaced ones
            from pole to pole (Clenshaw-Curtis), or ``"midpoint"`` for those between (Fejér).
        dtype: Torch's default if left out.
    """
    _check_shape(shape)
    if len(shape) != 2:
        raise ValueError(f"shape must be the numbers of latitudes and longitudes, not {shape}.")
    if rule not in _RINGS:
        raise ValueError(f"rule must be one of {list(_RINGS)}, not {rule!r}.")
    if not 0 < radius < math.inf:
        raise ValueError(f"radius must be positive and finite, not {radius}.")
    rings, degree = _RINGS[rule](shape[0]), np.arange(shape[0])
    # The weights under which each cos(kθ) has its true integral against sin θ.
    moments = np.divide(2, 1 - degree**2, out=np.zeros(len(degree)), where=degree % 2 == 0)
    ring_weight = np.linalg.solve(np.cos(np.outer(degree, rings)), moments)
    angles, weight = _product([(rings, ring_weight), _RULES["periodic"](shape[1])])
    polar, east = angles[:, 0], 2 * np.pi * angles[:, 1]
    across = np.where(polar < np.pi, np.sin(polar), 0)
    points = np.column_stack([across * np.cos(east), across * np.sin(east), np.cos(polar)])
    return _as_data(radius * points, 2 * np.pi * radius**2 * weight, dtype)


def _check_shape(shape: Sequence[int]) -> None:
    counts = np.asarray(shape)
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 1).any():
        raise ValueError(f"shape must list a positive number of points for each axis, not {shape}.")


def _product(axes: Sequence[Axis]) -> Axis:
    points, weights = (
        np.stack(np.meshgrid(*part, indexing="ij"), axis=-1).reshape(-1, len(axes))
        for part in zip(*axes, strict=True)
    )
    return points, weights.prod(1)


def _as_data(points: np.ndarray, weight: np.ndarray, dtype: torch.dtype | None) -> MeshData:
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating type, not {dtype}.")
    pos, quad_weight = torch.from_numpy(points), torch.from_numpy(weight)
    return assemble(pos, quad_weight, as_cells([]), {}, {}, {}, dtype)
