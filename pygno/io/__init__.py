"""Mesh files as ``MeshData``."""

from pygno.io.reading import MeshError, read

__all__ = ["MeshError", "read"]
