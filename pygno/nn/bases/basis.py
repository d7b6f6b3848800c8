"""What every basis can do: take inner products with a function, and combine its own."""

from typing import Any

import torch
from torch import Tensor

from pygno.nn.latent import Sites
from pygno.nn.layer import WideBuffers, check_count, check_dim
from pygno.ops.backend import accumulation_dtype
from pygno.ops.point_blocks import Blocks, in_blocks, join, sum_over


class Basis(WideBuffers):
    r"""Real functions :math:`b_1, \dots, b_k` that can be evaluated anywhere.

    A subclass defines ``forward``, from ``pos``, ``[n, dim]``, to the values ``[n, size]``, or to
    ``[n, channels, size]`` if they are vectors. The layers call it with float64 coordinates.

    Args:
        dim: The number of coordinates.
        size: The number of functions.
        channels: Of each function, if it is a vector. The channels of a function then share
            ``size`` coefficients. Otherwise each has its own.
    """

    def __init__(self, dim: int, size: int, channels: int | None = None) -> None:
        super().__init__()
        self.dim, self.size = check_count(dim, "dim"), check_count(size, "size")
        self.channels = None if channels is None else check_count(channels, "channels")

    def _analyze(self, f: Tensor, sites: Sites) -> Tensor:
        """The inner products with ``f``, ``[..., samples, size, c]``, where vectors make c 1."""

        def sums(f: Tensor, pos: Tensor) -> Tensor:
            return self._matrix(pos, f.dtype).mT @ self._columns(f)

        def formula(f: Tensor, pos: Tensor, weight: Tensor) -> Tensor:
            return sum_over(sums, self._blocks(weight * f, pos))

        return sites.samples.reduce(formula, [f, sites.balls.source_pos, sites.weight(f)])

    def _project(self, f: Tensor, sites: Sites) -> Tensor:
        """The least coefficients of the combination that is nearest to ``f``."""

        def moments(f: Tensor, pos: Tensor, weight: Tensor) -> Tensor:
            matrix = self._matrix(pos, f.dtype).unflatten(-2, (pos.shape[-2], -1))
            weighted = (weight.unsqueeze(-1) * matrix).flatten(-3, -2).mT
            matrix, sums = matrix.flatten(-3, -2), weighted @ self._columns(f)
            return torch.cat([(weighted @ matrix).expand(*sums.shape[:-1], -1), sums], -1)

        def formula(f: Tensor, pos: Tensor, weight: Tensor) -> Tensor:
            both = sum_over(moments, self._blocks(f, pos, weight))
            gram = both[(0,) * (both.dim() - 3)][..., : self.size]
            return torch.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ both[..., self.size :]

        wide = f.double()  # The normal equations lose half the digits.
        out = sites.samples.reduce(formula, [wide, sites.balls.source_pos, sites.weight(wide)])
        return out.to(accumulation_dtype(f))

    def _synthesize(self, coefficients: Tensor, sites: Sites) -> Tensor:
        """The combinations at the queries, ``[..., m, channels]``."""

        def formula(coefficients: Tensor, pos: Tensor) -> Tensor:
            def combine(_: Tensor, pos: Tensor) -> Tensor:
                out = self._matrix(pos, coefficients.dtype) @ coefficients
                return out.unflatten(-2, (pos.shape[-2], -1)).flatten(-2)

            wide = pos.new_empty(()).expand(*pos.shape[:-1], coefficients.shape[-1])
            return join(combine, self._blocks(wide, pos))

        coefficients = coefficients.to(accumulation_dtype(coefficients))
        return sites.samples.expand(formula, coefficients, sites.balls.query_pos)

    def _matrix(self, pos: Tensor, dtype: torch.dtype) -> Tensor:
        """A row for each point of ``[samples, n, dim]``, or for each channel at each point."""
        points = pos.flatten(0, 1)
        check_dim(points, self.dim)
        values, shape = self(points), [len(points), *filter(None, [self.channels]), self.size]
        if list(values.shape) != shape or values.is_complex():
            raise ValueError(
                f"{type(self).__name__} must give real values {shape}, not {values.dtype} "
                f"{list(values.shape)}. Give a complex function as its two parts."
            )
        return values.to(dtype).reshape(len(pos), -1, self.size)

    def _columns(self, f: Tensor) -> Tensor:
        return f if self.channels is None else f.flatten(-2).unsqueeze(-1)

    def _blocks(self, *tensors: Tensor) -> Blocks:
        """Blocks are computed again in the backward pass, when parameters may have been swapped."""
        return in_blocks(*tensors) if next(self.parameters(), None) is None else [tensors]

    def extra_repr(self) -> str:
        channels = "" if self.channels is None else f", channels={self.channels}"
        return f"dim={self.dim}, size={self.size}{channels}"


def coefficient_shape(basis: Any, channels: int) -> tuple[int, int]:
    """That of one function with these channels. Also checks that the basis suits it."""
    if not isinstance(basis, Basis):
        raise TypeError(f"basis must be a pygno.nn.Basis, not {type(basis).__name__}.")
    if basis.channels not in (None, check_count(channels, "channels")):
        raise ValueError(f"basis has functions of {basis.channels} channels, not of {channels}.")
    return basis.size, 1 if basis.channels else channels
