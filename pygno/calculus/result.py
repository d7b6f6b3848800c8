"""The derivatives of a function at some points, however they were found."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property

import torch
from torch import Tensor


@contextmanager
def recording(enabled: bool = True) -> Iterator[None]:
    """Turn autograd on or off whatever the caller's mode, and make tensors that it can save."""
    with torch.inference_mode(False), torch.set_grad_enabled(enabled):
        yield


class Derivatives:
    """A function with ``c`` channels and its derivatives, at ``m`` points in ``d`` dimensions.

    :func:`differentiate` makes it. Each derivative is computed when it is first read.

    Attributes:
        value: The function itself, ``[..., m, c]``.
        order: The highest derivative that can be read.
    """

    def __init__(self, value: Tensor, dim: int, order: int, partial: Callable[..., Tensor]) -> None:
        self.value, self.order = value, order
        self._axes, self._partial = range(dim), cache(partial)
        # A first look under no_grad, as for a log, must not cache an untrainable tensor.
        self._is_tracked = torch.is_grad_enabled()

    @cached_property
    def gradient(self) -> Tensor:
        """``[..., m, c, d]``, with the derivative of channel ``i`` along axis ``k`` at ``i, k``."""
        with recording(self._is_tracked):
            return torch.stack([self._along(k) for k in self._axes], -1)

    @cached_property
    def divergence(self) -> Tensor:
        """``[..., m, 1]``, of a vector field: one channel for each axis."""
        if self.value.shape[-1] != len(self._axes):
            raise ValueError(
                f"a divergence needs one channel for each of the {len(self._axes)} axes, but f has "
                f"{self.value.shape[-1]}. Select the vector's channels, or index the gradient."
            )
        with recording(self._is_tracked):
            return self.gradient.diagonal(0, -2, -1).sum(-1, keepdim=True)

    @cached_property
    def curl(self) -> Tensor:
        """``[..., m, 3]`` in 3-D. In 2-D a vector has a scalar curl, ``[..., m, 1]``.

        That of a scalar ``f`` in 2-D is the vector ``(f_y, -f_x)``.
        """
        with recording(self._is_tracked):
            df = self.gradient
            match df.shape[-2:]:
                case (3, 3):
                    parts = [df[..., k, j] - df[..., j, k] for j, k in ((1, 2), (2, 0), (0, 1))]
                case (2, 2):
                    parts = [df[..., 1, 0] - df[..., 0, 1]]
                case (1, 2):
                    parts = [df[..., 0, 1], -df[..., 0, 0]]
                case _:
                    raise ValueError(
                        "a curl needs 3 channels in 3-D, or 1 or 2 in 2-D, but f has "
                        f"{df.shape[-2]} in {df.shape[-1]}-D. Select the vector's channels."
                    )
            return torch.stack(parts, -1)

    @cached_property
    def laplacian(self) -> Tensor:
        """``[..., m, c]``, of each channel."""
        with recording(self._is_tracked):
            return torch.stack([self._along(k, k) for k in self._axes]).sum(0)

    @cached_property
    def hessian(self) -> Tensor:
        """``[..., m, c, d, d]``, of each channel."""
        with recording(self._is_tracked):
            rows = [torch.stack([self._along(j, k) for k in self._axes], -1) for j in self._axes]
            return torch.stack(rows, -2)

    def _along(self, *axes: int) -> Tensor:
        if len(axes) > self.order:
            raise ValueError(f"only order={self.order} was asked for. Pass order={len(axes)}.")
        return self._partial(*sorted(axes))

    def __repr__(self) -> str:
        return f"Derivatives({list(self.value.shape)}, dim={len(self._axes)}, order={self.order})"
