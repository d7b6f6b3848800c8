"""Kernel integrals over balls."""
