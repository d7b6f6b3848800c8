"""Whole operators, called as ``model(data)`` or ``model(data, query_pos, query_batch)``."""

from pygno.models.gino import GINO
from pygno.models.gno import GNO
from pygno.models.multiscale import MultiScaleGNO
from pygno.models.transformer import TransformerNO

__all__ = ["GINO", "GNO", "MultiScaleGNO", "TransformerNO"]
