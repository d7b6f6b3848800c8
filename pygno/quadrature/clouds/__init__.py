"""Quadrature weights for points without cells."""
