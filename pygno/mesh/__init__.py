"""One domain, however it was stored: its walls, its patches and the forces on them."""

from pygno.mesh.diagnostics import Problem, diagnose
from pygno.mesh.forces import force, moment
from pygno.mesh.patches import patch, patch_names
from pygno.mesh.planar.flattening import Flattened, NotPlanar, flatten
from pygno.mesh.walls import Surface, surface

__all__ = [
    "Flattened",
    "NotPlanar",
    "Problem",
    "Surface",
    "diagnose",
    "flatten",
    "force",
    "moment",
    "patch",
    "patch_names",
    "surface",
]
