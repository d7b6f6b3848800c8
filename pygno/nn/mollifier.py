"""The profile by which a ball's weights fall to zero at its edge."""

import math
from collections.abc import Callable
from numbers import Real

import torch
from torch import Tensor

from pygno.checks import check_choice
from pygno.ops.dtypes import floating_dtype
from pygno.ops.integral.mollifiers import DEGREE, MOLLIFIERS, PIECES, key_of, mollify

Profile = Callable[[Tensor], Tensor]
_TOLERANCE = 1e-6  # of the table, relative to the largest value
_MEASURED = 2  # the most derivatives that the table can vouch for


class Mollifier:
    r"""A function :math:`\varphi(t)` of :math:`t` = distance / radius that is zero from 1 on.

    A function of your own is tabulated once, as 64 polynomials that match it to 1e-6 of its largest
    value or better, so that it runs inside the fused kernels. It cannot be learned.

    Args:
        profile: ``"bump"``, ``"octic"``, ``"quartic"`` or ``"cosine"``. Or a function from a
            float64 tensor of :math:`t` in (0, 1) to values that are not negative.
        smoothness: How many continuous derivatives your function has as a function of position.
            Up to two are checked, or measured if this is None.

    Attributes:
        smoothness: That number: ``math.inf`` for the bump, and -1 if the function jumps.
    """

    def __init__(self, profile: str | Profile, smoothness: float | None = None) -> None:
        if callable(profile):
            table, measured = _tabulate(profile)
            self._key, self._name = key_of(table), getattr(profile, "__name__", "function")
            limit = math.inf if measured == _MEASURED else measured
        else:
            self._key = check_choice(profile, tuple(MOLLIFIERS), "mollifier, unless a function,")
            self._name = repr(profile)
            measured = limit = MOLLIFIERS[profile].smoothness
        if smoothness is not None and not isinstance(smoothness, Real):
            raise TypeError(f"smoothness must be a number of derivatives, not {smoothness!r}.")
        if smoothness is not None and not smoothness <= limit:
            raise ValueError(
                f"smoothness is {smoothness}, but the mollifier has only {measured}. Its value and "
                "that many derivatives must be zero at t = 1, and its slope at t = 0."
            )
        self.smoothness = measured if smoothness is None else smoothness

    def __call__(self, t: Tensor) -> Tensor:
        """The values that the layers use."""
        return mollify(self._key, t.double().square()).to(floating_dtype(t))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mollifier) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Mollifier({self._name}, smoothness={self.smoothness})"


MollifierLike = str | Mollifier | Profile | None


def as_mollifier(given: MollifierLike) -> Mollifier | None:
    return given if given is None or isinstance(given, Mollifier) else Mollifier(given)


def _tabulate(profile: Profile) -> tuple[Tensor, float]:
    """Each piece's interpolant at Chebyshev's nodes, and the smoothness that they show."""
    powers = torch.arange(DEGREE + 1, dtype=torch.float64, device="cpu")
    nodes = (1 - torch.cos(math.pi * (powers + 0.5) / len(powers))) / 2
    between = torch.cat([(nodes[1:] + nodes[:-1]) / 2, nodes.new_tensor([1e-3, 1 - 1e-3])])
    values, expected = (_sample(profile, u) for u in (nodes, between))
    table = torch.linalg.solve(nodes[:, None] ** powers, values.T).T.contiguous()
    error = (table @ (between[:, None] ** powers).T - expected).abs().amax(1) / values.max()
    if error.max() > _TOLERANCE:
        raise ValueError(
            f"mollifier is too rough near t = {(error.argmax() + 0.5) / PIECES:.2f} to be "
            f"tabulated. Smooth it, or move its kinks to multiples of 1/{PIECES}."
        )

    def is_zero(jump: Tensor, order: int) -> bool:
        return bool(jump.abs().max() * PIECES**order <= _TOLERANCE * 30**order * values.max())

    has_cusp = not is_zero(table[0, 1], 1)
    table[0, 1] *= has_cusp  # Rounding would leave a cusp, and its curvature has no bound.
    derivative = table
    for order in range(_MEASURED + 1):
        jumps = derivative.sum(1) - torch.nn.functional.pad(derivative[1:, 0], (0, 1))
        if not is_zero(jumps, order) or (order == 1 and has_cusp):
            return table, order - 1
        derivative = (derivative * powers[: derivative.shape[1]])[:, 1:]
    return table, _MEASURED


def _sample(profile: Profile, u: Tensor) -> Tensor:
    """The profile at the same fractions ``u`` of each piece, ``[PIECES, len(u)]``."""
    t = (torch.arange(PIECES, device="cpu").unsqueeze(1) + u).flatten() / PIECES
    with torch.enable_grad():
        values = profile(t)
    if not isinstance(values, Tensor) or values.shape != t.shape or values.dtype != t.dtype:
        raise TypeError("mollifier must map a float64 tensor to another of the same shape.")
    if values.requires_grad:
        raise TypeError("mollifier cannot be learned. Put its parameters into the kernel.")
    if not (values.isfinite().all() and values.min() >= -1e-12 * values.max() and values.max() > 0):
        raise ValueError("mollifier must be finite, not negative and not all zero for 0 < t < 1.")
    return values.view(PIECES, -1)
