"""What every basis can do: take inner products with a function, and combine its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pygno.checks import check_count, check_dim
from pygno.nn.base import WideBuffers
from pygno.nn.spectral.latent import Sites
from pygno.ops.chunking import Blocks, in_blocks, join
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.samples import sum_over


class Basis(WideBuffers):
    r"""Real functions :math:`b_1, \dots, b_k` that can be evaluated anywhere.

    A subclass defines ``forward``, from ``pos``, ``[n, dim]``, to the values ``[n, size]``, or to
    ``[n, channels, size]`` if they are vectors. The layers call it with float64 coordinates.

    Args:
        dim: The number of coordinates.
        size: The number of functions.
        channels: The channels of each function, if it is a vector. The channels of a function then
            share ``size`` coefficients. Otherwise each has its own.
    """

    def __init__(self, dim: int, size: int, channels: int | None = None) -> None:
        super().__init__()
        self.dim, self.size = check_count(dim, "dim"), check_count(size, "size")
        self.channels = None if channels is None else check_count(channels, "channels")

    def _analyze(self, f: Tensor, sites: Sites) -> Tensor:
        """The inner products with ``f``, ``[..., samples, size, c]``, where vectors make c 1."""

        def sums(f: Tensor, places: Tensor) -> Tensor:
            columns = f if self.channels is None else f.flatten(-2).unsqueeze(-1)
            return self._matrix(places, f.dtype).mT @ columns

        def formula(f: Tensor, places: Tensor, weight: Tensor) -> Tensor:
            return sum_over(sums, self._blocks(weight * f, places))

        return sites.samples.reduce(formula, [f, self._sources(sites), sites.weight(f)])

    def _gram(self, sites: Sites) -> Tensor:
        """The functions' inner products with each other, ``[samples, size, size]``, in float64."""

        def sums(places: Tensor, weight: Tensor) -> Tensor:
            matrix = self._matrix(places, torch.float64)
            return matrix.mT @ (weight.repeat_interleave(self.channels or 1, 1) * matrix)

        return sites.samples.reduce(
            lambda *sources: sum_over(sums, self._blocks(*sources)),
            [self._sources(sites), sites.samples.quad_weight.unsqueeze(1)],
        )

    def _convolve(self, f: Tensor, sites: Sites, mix: Callable[[Tensor], Tensor]) -> Tensor:
        """Analyse, mix the coefficients in the precision of sums, and synthesise."""
        coefficients = self._analyze(f, sites)
        with torch.autocast(f.device.type, enabled=False):
            mixed = mix(coefficients)
        return self._synthesize(mixed, sites)

    def _synthesize(self, coefficients: Tensor, sites: Sites) -> Tensor:
        """The combinations at the queries, ``[..., m, channels]``."""

        def formula(coefficients: Tensor, pos: Tensor) -> Tensor:
            def combine(_: Tensor, pos: Tensor) -> Tensor:
                out = self._matrix(pos, coefficients.dtype) @ coefficients
                return out.unflatten(-2, (pos.shape[-2], -1)).flatten(-2)

            wide = pos.new_empty(()).expand(*pos.shape[:-1], coefficients.shape[-1])
            return join(combine, self._blocks(wide, pos))

        coefficients = coefficients.to(accumulation_dtype(coefficients))
        return sites.samples.expand(formula, coefficients, self._queries(sites))

    def _sources(self, sites: Sites) -> Tensor:
        """Where each source is, in the form that :meth:`_matrix` takes. Zeros stand for padding."""
        check_dim(sites.balls.source_pos, self.dim)
        return sites.balls.source_pos

    def _queries(self, sites: Sites) -> Tensor:
        check_dim(sites.balls.query_pos, self.dim)
        return sites.balls.query_pos

    def _matrix(self, pos: Tensor, dtype: torch.dtype) -> Tensor:
        """A row for each point of ``[samples, n, dim]``, or for each channel at each point."""
        points = pos.flatten(0, 1)
        values, shape = self(points), [len(points), *filter(None, [self.channels]), self.size]
        if list(values.shape) != shape or values.is_complex():
            raise ValueError(
                f"{type(self).__name__} must give real values {shape}, not {values.dtype} "
                f"{list(values.shape)}. Give a complex function as its two parts."
            )
        return values.to(dtype).reshape(len(pos), -1, self.size)

    def _blocks(self, *tensors: Tensor) -> Blocks:
        """Blocks are computed again in the backward pass, when parameters may have been swapped."""
        return in_blocks(*tensors) if next(self.parameters(), None) is None else [tensors]

    def extra_repr(self) -> str:
        channels = "" if self.channels is None else f", channels={self.channels}"
        return f"dim={self.dim}, size={self.size}{channels}"


def coefficient_shape(basis: Any, channels: int) -> tuple[int, int]:
    """The shape of one function's coefficients. Also checks that the basis suits it."""
    if not isinstance(basis, Basis):
        raise TypeError(f"basis must be a pygno.nn.Basis, not {type(basis).__name__}.")
    if basis.channels not in (None, check_count(channels, "channels")):
        raise ValueError(f"basis has functions of {basis.channels} channels, not of {channels}.")
    return basis.size, 1 if basis.channels else channels
