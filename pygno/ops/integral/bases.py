"""Bases of kernels, as functions of the offset t = (x − y) / r in the unit ball."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pygno.ops.graph.geometry import squared_norm


@dataclass(frozen=True)
class KernelBasis:
    """Functions that come in ``pieces`` equal groups, each group with a support of its own.

    Bases compare by value, which decides whether two layers may share their matrices.
    """

    @property
    def size(self) -> int:
        """The number of functions."""
        raise NotImplementedError

    @property
    def pieces(self) -> int:
        return 1

    def support(self, offset: Tensor) -> tuple[Tensor, Tensor] | None:
        """The pairs of an offset and a piece that holds it. None if one piece holds them all."""
        return None

    def values(self, offset: Tensor, piece: Tensor | None) -> Iterator[Tensor]:
        """Each function of ``piece[e]`` at ``offset[e]``."""
        raise NotImplementedError


@dataclass(frozen=True)
class Isotropic(KernelBasis):
    """The Legendre polynomials in 2|t|² − 1, which unlike |t| is smooth at the centre."""

    dim: int
    degree: int

    @property
    def size(self) -> int:
        return self.degree + 1

    def values(self, offset: Tensor, piece: Tensor | None) -> Iterator[Tensor]:
        return iter(_legendre(2 * squared_norm(offset) - 1, self.degree))


@dataclass(frozen=True)
class Anisotropic(KernelBasis):
    """Products of one Legendre polynomial for each axis, up to a total degree."""

    dim: int
    degree: int

    @property
    def size(self) -> int:
        return math.comb(self.degree + self.dim, self.dim)

    def values(self, offset: Tensor, piece: Tensor | None) -> Iterator[Tensor]:
        axes = [_legendre(t, self.degree) for t in offset.unbind(1)]
        for degrees in itertools.product(range(self.degree + 1), repeat=self.dim):
            if sum(degrees) <= self.degree:
                value = axes[0][degrees[0]]
                for axis in range(1, self.dim):
                    value = value * axes[axis][degrees[axis]]
                yield value


@dataclass(frozen=True)
class Hats(KernelBasis):
    """A multilinear hat of unit integral at each tap of a discrete kernel, one grid step wide.

    Attributes:
        taps: For each axis, the offsets of the taps in grid steps.
        spacing: For each axis, the grid step.
    """

    taps: tuple[tuple[int, ...], ...]
    spacing: tuple[float, ...]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.taps))

    @property
    def pieces(self) -> int:
        return self.size

    @property
    def radius(self) -> float:
        """The radius of the smallest ball around the query that holds all the hats."""
        steps = zip(self.taps, self.spacing, strict=True)
        return math.hypot(*((max(map(abs, taps)) + 1) * step for taps, step in steps))

    def support(self, offset: Tensor) -> tuple[Tensor, Tensor]:
        edge = torch.arange(len(offset), device=offset.device)
        piece = torch.zeros_like(edge)
        for steps, taps in self._axes(offset.detach()):
            entry, tap = ((steps[edge, None] - taps).abs() <= 1).nonzero().unbind(1)
            edge, piece = edge[entry], piece[entry] * len(taps) + tap
        return edge, piece

    def values(self, offset: Tensor, piece: Tensor | None) -> Iterator[Tensor]:
        assert piece is not None
        value, stride = offset.new_full((), 1 / math.prod(self.spacing)), self.size
        for steps, taps in self._axes(offset):
            stride //= len(taps)
            hat = 1 - (steps - taps[piece // stride % len(taps)]).abs()
            # At a kink, abs and maximum give the mean of the two slopes. A clamp would not.
            value = value * torch.maximum(hat, hat.new_zeros(()))
        yield value

    def _axes(self, offset: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each axis, the offsets and the taps in grid steps."""
        for t, taps, step in zip(offset.unbind(1), self.taps, self.spacing, strict=True):
            yield t * (self.radius / step), t.new_tensor(taps)


BASES = {"anisotropic": Anisotropic, "isotropic": Isotropic}


def _legendre(t: Tensor, degree: int) -> list[Tensor]:
    p = [1 + 0 * t, t]  # Even the constant follows t, so that autograd finds its derivative: zero.
    for k in range(1, degree):
        p.append(((2 * k + 1) * t * p[k] - k * p[k - 1]) / (k + 1))
    return p[: degree + 1]
