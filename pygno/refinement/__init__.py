"""Measures whether an operator's output depends on how its domain was meshed."""

from pygno.refinement.radii import RadiusReport, radius_study
from pygno.refinement.report import RefinementReport
from pygno.refinement.study import refinement_study

__all__ = ["RadiusReport", "RefinementReport", "radius_study", "refinement_study"]
