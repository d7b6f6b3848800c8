"""Whole operators, called as ``model(data)`` or ``model(data, query_pos, query_batch)``."""

from pygno.models.base import Model
from pygno.models.boundary import BoundaryNO
from pygno.models.deeponet import DeepONet
from pygno.models.fno import FNO, SFNO
from pygno.models.gino import GINO
from pygno.models.gno import GNO
from pygno.models.multiscale import MultiScaleGNO
from pygno.models.oformer import OFormer
from pygno.models.parts.blocks import Block
from pygno.models.pca_net import PCANet
from pygno.models.transformer import TransformerNO
from pygno.models.uno import UNO

__all__ = [
    "FNO",
    "GINO",
    "GNO",
    "SFNO",
    "UNO",
    "Block",
    "BoundaryNO",
    "DeepONet",
    "Model",
    "MultiScaleGNO",
    "OFormer",
    "PCANet",
    "TransformerNO",
]
