"""A graded mesh around an airfoil, with the exact potential flow on it."""

import cmath
import math

import torch
from torch import Tensor

from pygno.data import MeshData
from pygno.quadrature import from_cells

_CENTRE = complex(-0.1, 0.09)  # of the circle through 1: sets the thickness and the camber
_POWER = 1.93  # 2 less the angle of the trailing edge over π
_INCIDENCE = math.radians(4)
_FAR_FIELD = 9.0  # in radii of the circle


def airfoil_mesh(wall_nodes: int = 64) -> MeshData:
    """Triangles around a Kármán–Trefftz airfoil, out to about 2.5 chords.

    The chord runs from x = 0 to 1. The mesh is the conformal image of rings of near-equilateral
    triangles around a circle, so its cells are well shaped although their size varies a
    hundredfold. The fields ``velocity`` and ``pressure`` (the pressure coefficient) are those of
    the potential flow of unit speed at 4° of incidence.

    Args:
        wall_nodes: The number of nodes on the airfoil. The mesh has about 0.42 times its square.
    """
    if not isinstance(wall_nodes, int) or wall_nodes < 16:
        raise ValueError(f"wall_nodes must be an integer of at least 16, not {wall_nodes!r}.")
    step = 2 * math.pi / wall_nodes
    rings = 1 + round(math.log(_FAR_FIELD) / (step * math.sqrt(3) / 2))
    ring = torch.arange(rings, dtype=torch.float64).unsqueeze(1)
    angle = step * (torch.arange(wall_nodes) + ring / 2)
    zeta = _CENTRE + (1 - _CENTRE) * (_FAR_FIELD ** (ring / (rings - 1) + 0j)) * (1j * angle).exp()
    zeta = zeta.flatten()
    z, velocity = _map(zeta), _velocity(zeta)
    # The flow stagnates at the trailing edge, where the formulas are 0 / 0.
    z[0], velocity[0] = _POWER, 0
    nose = z.real[:wall_nodes].min()
    return from_cells(
        torch.view_as_real((z - nose) / (_POWER - nose)).float(),
        {"triangle": _triangles(rings, wall_nodes)},
        point_fields={
            "velocity": torch.view_as_real(velocity),
            "pressure": 1 - velocity.abs() ** 2,
        },
    )


def _map(zeta: Tensor) -> Tensor:
    """z with (z − n) / (z + n) = ((ζ − 1) / (ζ + 1))ⁿ."""
    ratio = ((zeta - 1) / (zeta + 1)) ** _POWER
    return _POWER * (1 + ratio) / (1 - ratio)


def _velocity(zeta: Tensor) -> Tensor:
    """u + iv: flow past the circle, with the circulation that makes it leave at ζ = 1."""
    stream, offset, edge = cmath.exp(1j * _INCIDENCE), zeta - _CENTRE, 1 - _CENTRE
    vortex = stream * edge.conjugate() - edge / stream
    around_circle = 1 / stream - stream * abs(edge) ** 2 / offset**2 + vortex / offset
    stretch = (_map(zeta) ** 2 - _POWER**2) / (zeta**2 - 1)
    return (around_circle / stretch).conj().resolve_conj()


def _triangles(rings: int, around: int) -> Tensor:
    node = torch.arange(rings * around).view(rings, around)
    inner, outer = node[:-1], node[1:]
    inner_next, outer_next = inner.roll(-1, dims=1), outer.roll(-1, dims=1)
    corners = [inner, outer, inner_next, inner_next, outer, outer_next]
    return torch.stack(corners, dim=-1).view(-1, 3)
