"""The unit square with random elliptic holes, and random smooth functions on it.

Points are complex numbers here, so that a turn is a product and a length is ``abs``.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_GAP = 0.08  # the least distance between two holes, or a hole and the outline


@dataclass(frozen=True)
class Ellipse:
    """Semi-axes ``a`` and ``b``, the first along the unit number ``direction``."""

    center: complex
    a: float
    b: float
    direction: complex

    def at(self, angle: np.ndarray) -> np.ndarray:
        return self.center + self.direction * (self.a * np.cos(angle) + 1j * self.b * np.sin(angle))

    def angle_of(self, z: np.ndarray) -> np.ndarray:
        """The inverse of ``at``, constant along rays from the centre."""
        local = (z - self.center) / self.direction
        return np.arctan2(local.imag / self.b, local.real / self.a)

    def distance(self, z: np.ndarray) -> np.ndarray:
        """To the nearest point of the curve, and zero inside it."""
        local = (z - self.center) / self.direction
        p, axes = np.abs([local.real, local.imag]), np.array([[self.a], [self.b]])
        # The nearest point is axes² p / (t + axes²), for the t that puts it on the curve. That
        # condition is convex in t, so Newton's method rises to it from any lower bound.
        t = (axes * (p - axes)).max(0).clip(min=0)
        for _ in range(8):
            terms = (axes * p / (t + axes**2)) ** 2
            slope = 2 * (terms / (t + axes**2)).sum(0)
            t += (terms.sum(0) - 1).clip(min=0) / slope.clip(min=1e-300)
        return t * np.hypot(*(p / (t + axes**2)))


@dataclass(frozen=True)
class HoledSquare:
    """The unit square without its ``holes``. A graded mesh of it is finest at ``focus``."""

    holes: tuple[Ellipse, ...]
    focus: complex

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        count = int(rng.integers(1, 4))
        while True:
            a = rng.uniform(0.09, 0.16, count)
            b = rng.uniform(np.maximum(0.07, 0.6 * a), a)
            center = rng.uniform(a + _GAP, 1 - a - _GAP, (2, count)).T @ [1, 1j]
            focus = complex(*rng.uniform(0.1, 0.9, 2))
            gaps = abs(center[:, None] - center) - a[:, None] - a
            if (gaps[np.triu_indices(count, 1)] > _GAP).all() and (abs(focus - center) > a).all():
                direction = np.exp(1j * rng.uniform(0, np.pi, count))
                return cls(tuple(map(Ellipse, center, a, b, direction)), focus)

    def distance(self, z: np.ndarray) -> np.ndarray:
        """To the boundary, and zero outside the domain."""
        sides = [z.real, 1 - z.real, z.imag, 1 - z.imag]
        return np.min(sides + [hole.distance(z) for hole in self.holes], axis=0).clip(min=0)


@dataclass(frozen=True)
class LogNormal:
    """The exponential of a sum of plane waves."""

    amplitude: np.ndarray
    wave_vector: np.ndarray
    phase: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        """Six waves of length 2/3 to 2, which vary by a factor of 3 to 10 over the unit square."""
        wave_vector = 2 * np.pi * rng.uniform(0.5, 1.5, 6) * np.exp(2j * np.pi * rng.random(6))
        amplitude, phase = rng.normal(size=6), 2 * np.pi * rng.random(6)
        axis = np.linspace(0, 1, 24)
        spread = np.ptp(np.log(cls(amplitude, wave_vector, phase)(axis + 1j * axis[:, None])))
        return cls(amplitude * rng.uniform(np.log(3), np.log(10)) / spread, wave_vector, phase)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        waves = zip(self.amplitude, self.wave_vector, self.phase, strict=True)
        return np.exp(sum(a * np.cos(k.real * z.real + k.imag * z.imag + p) for a, k, p in waves))
