"""One set of names for the derivatives of callables and of values on a mesh."""

from collections.abc import Callable

from torch import Tensor

from pygno.calculus.automatic import differentiate_callable
from pygno.calculus.result import Derivatives

Function = Tensor | Callable[[Tensor], Tensor]


def differentiate(f: Callable[[Tensor], Tensor], at: Tensor, order: int = 1) -> Derivatives:
    """The value of a function and its derivatives up to ``order``, from one call of it.

    Args:
        f: Maps queries ``[m, d]`` to ``[..., m, c]``. Each row of the output must depend on its
            own query only.
        at: The queries, ``[m, d]``.
        order: 1 or 2.
    """
    return differentiate_callable(f, at, order)


def gradient(f: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """The gradient of each channel, ``[..., m, c, d]``. See :func:`differentiate`."""
    return differentiate(f, at, 1).gradient


def divergence(f: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """The divergence of a vector field, ``[..., m, 1]``. See :func:`differentiate`."""
    return differentiate(f, at, 1).divergence


def curl(f: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """The curl, shaped as :attr:`Derivatives.curl` says. See :func:`differentiate`."""
    return differentiate(f, at, 1).curl


def laplacian(f: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """The Laplacian of each channel, ``[..., m, c]``. See :func:`differentiate`."""
    return differentiate(f, at, 2).laplacian


def hessian(f: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """The Hessian of each channel, ``[..., m, c, d, d]``. See :func:`differentiate`."""
    return differentiate(f, at, 2).hessian
