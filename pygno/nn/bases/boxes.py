"""Bases on a box, whose functions are products of one function along each axis."""

import functools
import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from pygno.checks import Bounds, check_bounds, check_count, check_dim, check_inside, per_axis
from pygno.nn.bases.basis import Basis
from pygno.nn.spectral.latent import Sites
from pygno.ops.dtypes import accumulation_dtype, floating_dtype
from pygno.ops.grids import Axis

# On a CPU, a product with the matrix of fewer waves than this is quicker than the whole FFT.
_FFT_MODES = 64


class BoxBasis(Basis):
    """Orthonormal on its box, last axis fastest. On a grid it works along one axis at a time."""

    def __init__(self, counts: Sequence[int], bounds: Bounds) -> None:
        super().__init__(len(counts), math.prod(counts))
        self.counts, self.bounds = tuple(counts), check_bounds(bounds, [0.0] * self.dim)
        self._lengths = [high - low for low, high in zip(*self.bounds, strict=True)]

    def forward(self, pos: Tensor) -> Tensor:
        """The values at ``[n, dim]``, as ``[n, size]``."""
        check_dim(pos, self.dim)
        return self._values(pos.double(), floating_dtype(pos))

    def _on_unit_interval(self, t: Tensor, count: int) -> Tensor:
        """Functions that are orthonormal on [0, 1], as ``[..., count]``."""
        raise NotImplementedError

    def _values(self, pos: Tensor, dtype: torch.dtype) -> Tensor:
        factors = (self._factor(x, axis).to(dtype) for axis, x in enumerate(pos.unbind(-1)))
        return functools.reduce(lambda a, b: (a[..., None] * b[..., None, :]).flatten(-2), factors)

    def _matrix(self, pos: Tensor, dtype: torch.dtype) -> Tensor:
        return self._values(pos, dtype)

    def _unit(self, x: Tensor, axis: int) -> Tensor:
        return (x - self.bounds[0][axis]) / self._lengths[axis]

    def _factor(self, x: Tensor, axis: int) -> Tensor:
        values = self._on_unit_interval(self._unit(x, axis), self.counts[axis])
        return values / math.sqrt(self._lengths[axis])

    def _analyze(self, f: Tensor, sites: Sites) -> Tensor:
        if sites.grid is None:
            return super()._analyze(f, sites)
        self._sources(sites)  # for its checks
        self._warn_if_aliased(sites.grid)
        f = sites.samples.present(f) * sites.weight(f)
        sums = f.unflatten(-2, (sites.samples.count, -1)).flatten(-2).unsqueeze(-2)
        with torch.autocast(f.device.type, enabled=False):
            for axis, line in enumerate(sites.grid):
                sums = sums.unflatten(-1, (line.coordinates.shape[1], -1))
                sums = self._sum_along(sums, line, axis).flatten(-3, -2)
        return sums

    def _synthesize(self, coefficients: Tensor, sites: Sites) -> Tensor:
        if sites.grid is None:
            return super()._synthesize(coefficients, sites)
        self._queries(sites)  # for its checks
        out = coefficients.to(accumulation_dtype(coefficients))
        with torch.autocast(out.device.type, enabled=False):
            for axis, line in reversed([*enumerate(sites.grid)]):
                out = out.unflatten(-2, (-1, self.counts[axis]))
                out = self._combine_along(out, line, axis).flatten(-2)
        return out.flatten(-3).unflatten(-1, (-1, coefficients.shape[-1]))

    def _warn_if_aliased(self, grid: list[Axis]) -> None:
        for axis, line in enumerate(grid):
            steps = self._lengths[axis] / abs(line.step or math.inf)
            if 0 < steps < self.counts[axis] - 0.5:
                warnings.warn(
                    f"the grid is too coarse along axis {axis} for the {self.counts[axis]} "
                    f"functions of a {type(self).__name__}, so they alias. Use fewer modes. (A "
                    "Fourier layer has 2 * modes - 1, which is neuraloperator's n_modes.)",
                    stacklevel=1,
                )

    def _sum_along(self, f: Tensor, line: Axis, axis: int) -> Tensor:
        """From ``[..., samples, before, points, after]`` to functions in place of the points."""
        return self._factor(line.coordinates, axis).to(f.dtype).mT.unsqueeze(1) @ f

    def _combine_along(self, coefficients: Tensor, line: Axis, axis: int) -> Tensor:
        """The transpose of :meth:`_sum_along`."""
        factor = self._factor(line.coordinates, axis).to(coefficients.dtype)
        return factor.unsqueeze(1) @ coefficients

    def extra_repr(self) -> str:
        return f"counts={self.counts}, bounds={self.bounds}"


class FourierBasis(BoxBasis):
    """Along each axis the constant, the cosines and then the sines that repeat with the box.

    On a grid the sums are found by FFT, along each axis on which the box is a whole number of
    steps and at least ``2 * modes - 1`` of them. On a CPU, an axis with fewer than 64 modes takes
    a matrix product instead, which gives the same sooner.

    Args:
        dim: The number of coordinates.
        modes: Wavenumbers below this are kept, for all axes or for each.
        bounds: The corners ``(low, high)`` of the box, each a number or one for each axis.
    """

    def __init__(self, dim: int, modes: int | Sequence[int], *, bounds: Bounds = (0, 1)) -> None:
        self.modes = counts_per_axis(modes, dim, "modes")
        super().__init__([2 * count - 1 for count in self.modes], bounds)

    def _on_unit_interval(self, t: Tensor, count: int) -> Tensor:
        angle = 2 * math.pi * t.unsqueeze(-1) * torch.arange(1, count // 2 + 1, device=t.device)
        waves = math.sqrt(2) * angle.cos(), math.sqrt(2) * angle.sin()
        return torch.cat([torch.ones_like(t).unsqueeze(-1), *waves], -1)

    def _sum_along(self, f: Tensor, line: Axis, axis: int) -> Tensor:
        if (cells := self._cells(line, axis)) is None:
            return super()._sum_along(f, line, axis)
        sums = torch.fft.rfft(f, cells, -2)[..., : self.modes[axis], :]
        sums = sums * self._first_point(line, axis, math.sqrt(2)).conj().to(sums.dtype)
        return torch.cat([sums.real, -sums.imag[..., 1:, :]], -2)

    def _combine_along(self, coefficients: Tensor, line: Axis, axis: int) -> Tensor:
        if (cells := self._cells(line, axis)) is None:
            return super()._combine_along(coefficients, line, axis)
        cos, sin = coefficients.tensor_split([self.modes[axis]], -2)
        waves = torch.complex(cos, torch.nn.functional.pad(-sin, (0, 0, 1, 0)))
        waves = waves * self._first_point(line, axis, math.sqrt(0.5)).to(waves.dtype)
        out = torch.fft.irfft(waves, cells, -2, norm="forward")
        return out[..., : line.coordinates.shape[1], :]

    def _cells(self, line: Axis, axis: int) -> int | None:
        """The steps in the box, if an FFT of that length gives the sums, and is worth it."""
        if line.coordinates.is_cpu and self.modes[axis] < _FFT_MODES:
            return None
        cells = self._lengths[axis] / (line.step or math.inf)
        is_whole = abs(cells - round(cells)) < 1e-6 * cells
        fits = is_whole and round(cells) >= max(line.coordinates.shape[1], self.counts[axis])
        return round(cells) if fits else None

    def _first_point(self, line: Axis, axis: int, height: float) -> Tensor:
        """Complex waves where the FFT begins. All but the constant have this relative height."""
        k = torch.arange(self.modes[axis], device=line.coordinates.device).unsqueeze(1).double()
        angle = 2 * math.pi * k * self._unit(line.coordinates[:, 0], axis).view(-1, 1, 1, 1)
        return (1j * angle).exp() * height ** k.sign() / math.sqrt(self._lengths[axis])


class PolynomialBasis(BoxBasis):
    """Products of Legendre polynomials. They grow quickly outside the box, and refuse points there.

    Args:
        dim: The number of coordinates.
        modes: Degrees below this are kept, for all axes or for each.
        bounds: The corners ``(low, high)`` of the box, each a number or one for each axis.
    """

    def __init__(self, dim: int, modes: int | Sequence[int], *, bounds: Bounds = (0, 1)) -> None:
        super().__init__(counts_per_axis(modes, dim, "modes"), bounds)
        self._box = self.bounds, [0.05 * length for length in self._lengths], [0.0] * self.dim

    def _sources(self, sites: Sites) -> Tensor:
        pos = super()._sources(sites)
        check_inside(pos, sites.samples.quad_weight, *self._box, "pos")
        return pos

    def _queries(self, sites: Sites) -> Tensor:
        pos = super()._queries(sites)
        if pos is not sites.balls.source_pos:
            check_inside(pos, None, *self._box, "a query")
        return pos

    def _on_unit_interval(self, t: Tensor, count: int) -> Tensor:
        x = 2 * t - 1
        p = [torch.ones_like(x), x]
        for n in range(2, count):
            p.append(((2 * n - 1) * x * p[-1] - (n - 1) * p[-2]) / n)
        return torch.stack([math.sqrt(2 * n + 1) * p[n] for n in range(count)], -1)


def counts_per_axis(value: int | Sequence[int], dim: int, name: str) -> tuple[int, ...]:
    return tuple(check_count(n, name) for n in per_axis(value, check_count(dim, "dim"), name))
