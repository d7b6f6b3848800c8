"""Layers that pass through finitely many coefficients."""
