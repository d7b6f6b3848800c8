"""One set of names for the derivatives of callables and of values on a mesh."""

from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.automatic import differentiate_callable
from pygno.calculus.result import Derivatives
from pygno.calculus.stencils import Stencils

Function = Callable[[Tensor], Tensor] | Tensor
Where: TypeAlias = Tensor | Data | Stencils


def differentiate(f: Function, at: Where, order: int = 1) -> Derivatives:
    """A function and its derivatives up to ``order``.

    Args:
        f: A callable from queries ``[m, d]`` to ``[..., m, c]``, which is differentiated
            automatically. Each row of its output must depend on its own query only.
            Or the values ``[..., n, c]`` at the points of a mesh or cloud.
        at: For a callable, the queries, or a ``Data`` whose ``pos`` they are. For values, their
            mesh or cloud, its ``pos``, or its :class:`Stencils`.
        order: 0, 1 or 2.
    """
    if order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}. Nest calls for higher ones.")
    if isinstance(f, Tensor):
        return (at if isinstance(at, Stencils) else Stencils(at))._differentiate(f, order)
    if not callable(f):
        raise TypeError(f"f must be a callable or a tensor of values, not {type(f).__name__}.")
    query = at.pos if isinstance(at, Data) else at
    if not isinstance(query, Tensor) or query.dim() != 2 or not query.is_floating_point():
        raise TypeError("at must be floating-point queries [m, d], or a Data that has them as pos.")
    return differentiate_callable(f, query, order)


def gradient(f: Function, at: Where) -> Tensor:
    """The gradient of each channel, ``[..., m, c, d]``. See :func:`differentiate`."""
    return differentiate(f, at, 1).gradient


def divergence(f: Function, at: Where) -> Tensor:
    """The divergence of a vector field, ``[..., m, 1]``. See :func:`differentiate`."""
    return differentiate(f, at, 1).divergence


def curl(f: Function, at: Where) -> Tensor:
    """The curl, shaped as :attr:`Derivatives.curl` says. See :func:`differentiate`."""
    return differentiate(f, at, 1).curl


def laplacian(f: Function, at: Where) -> Tensor:
    """The Laplacian of each channel, ``[..., m, c]``. See :func:`differentiate`."""
    return differentiate(f, at, 2).laplacian


def hessian(f: Function, at: Where) -> Tensor:
    """The Hessian of each channel, ``[..., m, c, d, d]``. See :func:`differentiate`."""
    return differentiate(f, at, 2).hessian
