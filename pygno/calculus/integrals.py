"""Integrals over each sample's domain. They are summed in float64."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from pygno.ops import ranks
from pygno.ops.backends.tracing import is_eager
from pygno.ops.dtypes import floating_dtype
from pygno.ops.graph.csr import is_index
from pygno.ops.samples import least_weight


class Measure:
    """Checked weights, and the sums over each sample that they define."""

    def __init__(
        self, quad_weight: Tensor, batch: Tensor | None, batch_size: int | None = None
    ) -> None:
        if not isinstance(quad_weight, Tensor) or quad_weight.dim() != 1:
            raise TypeError("quad_weight must be a tensor [n], such as data.quad_weight.")
        if batch is None:
            batch, batch_size = torch.zeros_like(quad_weight, dtype=torch.long), batch_size or 1
        if not is_index(batch) or batch.shape != quad_weight.shape:
            raise ValueError(f"batch must be integers [{len(quad_weight)}], one for each weight.")
        ranks.check_one_sample(batch)
        self.weight, self.batch = quad_weight.double().unsqueeze(1), batch.long()
        self.count = batch_size or (int(batch.max()) + 1 if len(batch) else 1)
        if is_eager(quad_weight):
            least_weight(quad_weight)
            if ((batch < 0) | (batch >= self.count)).any():
                raise ValueError(f"batch must number the samples from 0 to {self.count - 1}.")

    def values(self, x: Any, name: str = "x") -> Tensor:
        """``x`` in float64, without the NaN or huge numbers that solvers leave at zero weight."""
        if not isinstance(x, Tensor) or x.is_complex():
            raise TypeError(f"{name} must be a real tensor, not {getattr(x, 'dtype', type(x))}.")
        if x.dim() < 2 or x.shape[-2] != len(self.weight):
            raise ValueError(
                f"{name} must be [..., {len(self.weight)}, channels], a row for each weight, not "
                f"{list(x.shape)}. For one channel, add an axis with .unsqueeze(-1)."
            )
        return x.double().masked_fill((self.weight == 0) & ~(x.abs() < 1e15), 0)

    def integral(self, x: Tensor) -> Tensor:
        return ranks.total(self._zeros(x).index_add(-2, self.batch, self.weight * x))

    def mean(self, x: Tensor) -> Tensor:
        size = self.integral(torch.ones_like(self.weight))
        return self.integral(x) / size.masked_fill(size == 0, 1)

    def power(self, x: Tensor, p: float) -> Tensor:
        """The integral of ``|x|^p``; or for ``p = inf`` the largest ``|x|`` that has weight."""
        if p == math.inf:
            return self._largest(x)
        if p == 2:
            return self.integral(x.square())
        power = self.integral(x.abs() ** p)
        if is_eager(power) and (is_lost := (power == 0) | power.isinf()).any():
            largest = self._largest(x.detach())
            if (is_lost & (largest > 0) & largest.isfinite()).any():
                raise ValueError(
                    f"the values to the power p={p:g} leave the range of float64. "
                    "Scale them towards one, or use a smaller p or math.inf."
                )
        return power

    def _largest(self, x: Tensor) -> Tensor:
        index, size = self.batch.unsqueeze(1).expand_as(x), x.abs() * (self.weight > 0)
        return ranks.largest(self._zeros(x).scatter_reduce(-2, index, size, "amax"))

    def _zeros(self, x: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-2], self.count, x.shape[-1])


def integral(
    x: Tensor, quad_weight: Tensor, batch: Tensor | None = None, *, batch_size: int | None = None
) -> Tensor:
    r"""The integral of each channel over each sample's domain, :math:`\sum_i \Delta_i f(x_i)`.

    Args:
        x: Function values, ``[..., n, c]``.
        quad_weight: Quadrature weights, ``[n]``.
        batch: The sample that each point belongs to, ``[n]``.
        batch_size: The number of samples, if the last ones may be empty.

    Returns:
        One row per sample, ``[..., samples, c]``.
    """
    measure = Measure(quad_weight, batch, batch_size)
    return measure.integral(measure.values(x)).to(floating_dtype(x))


def mean(
    x: Tensor, quad_weight: Tensor, batch: Tensor | None = None, *, batch_size: int | None = None
) -> Tensor:
    r""":math:`\int f \,/ \int 1`, or zero for a sample without weight. See :func:`integral`."""
    measure = Measure(quad_weight, batch, batch_size)
    return measure.mean(measure.values(x)).to(floating_dtype(x))


def inner(
    x: Tensor,
    y: Tensor,
    quad_weight: Tensor,
    batch: Tensor | None = None,
    *,
    batch_size: int | None = None,
) -> Tensor:
    r""":math:`\int f g` for each channel; ``x`` and ``y`` broadcast. See :func:`integral`."""
    measure = Measure(quad_weight, batch, batch_size)
    product = measure.values(x) * measure.values(y, "y")
    return measure.integral(product).to(torch.promote_types(floating_dtype(x), y.dtype))


def norm(
    x: Tensor,
    quad_weight: Tensor,
    batch: Tensor | None = None,
    *,
    p: float = 2,
    batch_size: int | None = None,
) -> Tensor:
    r""":math:`(\int |f|^p)^{1/p}` for each channel, :math:`1 \le p \le \infty`.

    Where it is zero, so is its gradient. See :func:`integral`.
    """
    measure = Measure(quad_weight, batch, batch_size)
    return root(measure.power(measure.values(x), check_exponent(p)), p).to(floating_dtype(x))


def root(power: Tensor, p: float) -> Tensor:
    """The norm that :meth:`Measure.power` stands for."""
    is_zero = power == 0
    return power if p == math.inf else (power + is_zero) ** (1 / p) * ~is_zero


def check_exponent(p: Any) -> float:
    if not isinstance(p, Real) or not float(p) >= 1:
        raise ValueError(f"p must be a number from 1 to math.inf, not {p!r}.")
    return float(p)
