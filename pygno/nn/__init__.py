"""Layers that converge as the mesh is refined. All are called in the same way."""

from pygno.nn.gno_conv import GNOConv

__all__ = ["GNOConv"]
