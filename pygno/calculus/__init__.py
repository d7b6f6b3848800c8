"""Integrals and derivatives of functions: callables, and values on a mesh or cloud."""

from pygno.calculus.derivatives import curl, differentiate, divergence, gradient, hessian, laplacian
from pygno.calculus.integrals import inner, integral, mean, norm
from pygno.calculus.result import Derivatives
from pygno.calculus.stencils import Stencils

__all__ = [
    "Derivatives",
    "Stencils",
    "curl",
    "differentiate",
    "divergence",
    "gradient",
    "hessian",
    "inner",
    "integral",
    "laplacian",
    "mean",
    "norm",
]
