"""Integrals and derivatives of functions: callables, and values on a mesh or cloud."""

from pygno.calculus.derivatives import curl, differentiate, divergence, gradient, hessian, laplacian
from pygno.calculus.result import Derivatives

__all__ = [
    "Derivatives",
    "curl",
    "differentiate",
    "divergence",
    "gradient",
    "hessian",
    "laplacian",
]
