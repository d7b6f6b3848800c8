"""Losses on function spaces, whose values do not depend on the mesh."""

from pygno.losses.balancer import LossBalancer
from pygno.losses.norms import H1Loss, LpLoss
from pygno.losses.residual import ResidualLoss
from pygno.losses.standardizer import Standardizer

__all__ = ["H1Loss", "LossBalancer", "LpLoss", "ResidualLoss", "Standardizer"]
