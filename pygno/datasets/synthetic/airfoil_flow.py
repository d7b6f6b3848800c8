"""The exact potential flow past a Kármán–Trefftz airfoil, the conformal image of a circle."""

import cmath
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# The map's power n: 2 less the angle of the trailing edge over π. That edge lies at z = n.
POWER = 1.93


class Section(NamedTuple):
    """An airfoil's measures, where the chord is its extent along x.

    Attributes:
        chord: Its length in the plane of z.
        thickness: The greatest height between the two sides, in chords.
        camber: The greatest height of the line midway between them, in chords.
    """

    chord: float
    thickness: float
    camber: float


class AirfoilFlow(NamedTuple):
    """A stream of unit speed past an airfoil, which it leaves at the trailing edge.

    Attributes:
        center: The centre of the circle through ζ = 1. Further left is thicker, and higher more
            cambered.
        aoa: The angle of attack, from the x axis, in degrees.
    """

    center: complex
    aoa: float

    def circle(self, radius: Tensor | float, angle: Tensor) -> Tensor:
        """ζ at a multiple of the circle's radius, and an angle from the trailing edge."""
        return self.center + (1 - self.center) * radius * (1j * angle).exp()

    def velocity(self, zeta: Tensor) -> Tensor:
        """u + iv at the image of ζ."""
        stream, offset = cmath.exp(1j * math.radians(self.aoa)), zeta - self.center
        doublet = stream * abs(1 - self.center) ** 2
        vortex = 1j * self.circulation() / (2 * math.pi)
        around_circle = 1 / stream - doublet / offset**2 + vortex / offset
        stretch = (conformal_map(zeta) ** 2 - POWER**2) / (zeta**2 - 1)
        return (around_circle / stretch).conj().resolve_conj()

    def circulation(self) -> float:
        """Clockwise, by the Kutta condition: the flow past the circle stagnates at ζ = 1."""
        radius, edge_angle = cmath.polar(1 - self.center)
        return 4 * math.pi * radius * math.sin(math.radians(self.aoa) - edge_angle)

    def section(self) -> Section:
        """Measured on so many points that the chord is right to single precision."""
        angle = torch.linspace(0, 2 * math.pi, 8192, dtype=torch.float64, device="cpu")[1:-1]
        wall = conformal_map(self.circle(1, angle)).numpy()
        nose = wall.real.argmin()
        upper, lower = wall[nose::-1], wall[nose:]
        below = np.interp(upper.real, lower.real, lower.imag)
        chord = float(POWER - wall[nose].real)
        thickness, camber = (upper.imag - below).max(), (upper.imag + below).max() / 2
        return Section(chord, float(thickness) / chord, float(camber) / chord)


def conformal_map(zeta: Tensor) -> Tensor:
    """z with (z − n) / (z + n) = ((ζ − 1) / (ζ + 1))ⁿ."""
    ratio = ((zeta - 1) / (zeta + 1)) ** POWER
    return POWER * (1 + ratio) / (1 - ratio)
