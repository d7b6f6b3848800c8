"""Whole operators, called as ``model(data)`` or ``model(data, query_pos, query_batch)``."""

from pygno.models.transformer import TransformerNO

__all__ = ["TransformerNO"]
