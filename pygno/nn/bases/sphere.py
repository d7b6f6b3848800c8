"""Real spherical harmonics."""

import math

import torch
from torch import Tensor

from pygno.checks import check_count, check_dim
from pygno.nn.bases.basis import Basis
from pygno.ops.backends.tracing import is_eager
from pygno.ops.dtypes import floating_dtype

_MOST_MODES = 1024  # Some hundred degrees on, the polynomials overflow at the poles.


class SphericalBasis(Basis):
    r"""The real spherical harmonics, orthonormal on the unit sphere around the origin.

    Column :math:`l^2 + l + m` holds degree :math:`l` and order :math:`m`, with the sines at
    negative :math:`m`. They are polynomials in the direction of ``pos``, and so smooth at the
    poles. Points more than a quarter off the sphere are refused.

    Args:
        modes: Degrees below this are kept, which makes ``modes ** 2`` functions. At most 1,024.
    """

    def __init__(self, modes: int) -> None:
        if check_count(modes, "modes") > _MOST_MODES:
            raise ValueError(f"modes must be at most {_MOST_MODES}, not {modes}.")
        super().__init__(3, modes**2)
        self.modes = int(modes)

    def forward(self, pos: Tensor) -> Tensor:
        """The values at ``[n, 3]``, as ``[n, size]``."""
        check_dim(pos, 3)
        x, y, z = _directions(pos.double()).T  # Points run fastest, so that the rows are long.
        cos, sin = [torch.ones_like(x)], [torch.zeros_like(x)]  # of (x + iy)^m
        for m in range(self.modes - 1):
            cos.append(x * cos[m] - y * sin[m])
            sin.append(x * sin[m] + y * cos[m])
        around = torch.stack([*sin[:0:-1], cos[0] / math.sqrt(2), *cos[1:]])
        middle, degrees = self.modes - 1, []
        for degree, q in enumerate(_legendre(z, self.modes)):
            harmonics = (
                torch.cat([q[1:].flip(0), q]) * around[middle - degree : middle + degree + 1]
            )
            degrees.append(harmonics.to(floating_dtype(pos)))
        return torch.cat(degrees).T


def _legendre(z: Tensor, modes: int) -> list[Tensor]:
    """For each degree the associated functions of the orders up to it, over the sine's power."""
    corner = (2 * math.pi) ** -0.5
    before, rows = z.new_zeros(0, len(z)), [z.new_full([1, len(z)], corner)]
    for n in range(1, modes):
        m = torch.arange(n, dtype=z.dtype, device=z.device).unsqueeze(1)
        up = ((4 * n * n - 1) / (n * n - m * m)).sqrt()
        back = (((n - 1) ** 2 - m * m) / abs(4 * (n - 1) ** 2 - 1)).sqrt()
        lower = up * (z * rows[-1] - back * torch.nn.functional.pad(before, (0, 0, 0, 1)))
        before, corner = rows[-1], corner * math.sqrt(1 + 0.5 / n)
        rows.append(torch.nn.functional.pad(lower, (0, 0, 0, 1), value=corner))
    return rows


def _directions(pos: Tensor) -> Tensor:
    """The origin passes, because padding and the sources of weight zero are put there."""
    square = pos.square().sum(1, keepdim=True)
    radius = square.masked_fill(square == 0, 1).sqrt()
    if is_eager(pos) and ((radius - 1).abs() > 0.25).any():
        raise ValueError(
            f"pos must lie on the unit sphere, but is from {radius.min():.3g} to "
            f"{radius.max():.3g} from the origin. Divide it by the sphere's radius, and "
            "quad_weight by the square of that."
        )
    return pos / radius
