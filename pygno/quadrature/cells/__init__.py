"""Quadrature weights from the cells of a mesh."""
