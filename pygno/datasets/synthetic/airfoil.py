"""A graded mesh around an airfoil, with the exact potential flow on it."""

import math

import torch
from torch import Tensor

from pygno.data import MeshData
from pygno.datasets.synthetic.airfoil_flow import POWER, AirfoilFlow, conformal_map
from pygno.quadrature import from_cells

LEAST_WALL_NODES = 16


def airfoil_mesh(wall_nodes: int = 64) -> MeshData:
    """Triangles around a Kármán–Trefftz airfoil, out to about 2.5 chords.

    The chord runs from x = 0 to 1. The mesh is the conformal image of rings of near-equilateral
    triangles around a circle, so its cells are well shaped although their size varies a
    hundredfold. The fields ``velocity`` and ``pressure`` (the pressure coefficient) are those of
    the potential flow of unit speed at 4° of incidence.

    Args:
        wall_nodes: The number of nodes on the airfoil. The mesh has about 0.42 times its square.
    """
    if not isinstance(wall_nodes, int) or wall_nodes < LEAST_WALL_NODES:
        raise ValueError(
            f"wall_nodes must be an integer of at least {LEAST_WALL_NODES}, not {wall_nodes!r}."
        )
    return mesh_of(AirfoilFlow(complex(-0.1, 0.09), aoa=4), wall_nodes, far_field=9)


def mesh_of(
    flow: AirfoilFlow, wall_nodes: int, far_field: float, chord: float | None = None
) -> MeshData:
    """Rings of ``wall_nodes`` nodes, from the wall out to ``far_field`` radii of the circle.

    Lengths are divided by ``chord``, which is by default the extent of the wall's nodes along x.
    """
    step = 2 * math.pi / wall_nodes
    rings = 1 + round(math.log(far_field) / (step * math.sqrt(3) / 2))
    ring = torch.arange(rings, dtype=torch.float64).unsqueeze(1)
    angle = step * (torch.arange(wall_nodes) + ring / 2)
    zeta = flow.circle(far_field ** (ring / (rings - 1) + 0j), angle).flatten()
    z, velocity = conformal_map(zeta), flow.velocity(zeta)
    # The flow stagnates at the trailing edge, where the formulas are 0 / 0.
    z[0], velocity[0] = POWER, 0
    nose = z.real[:wall_nodes].min() if chord is None else POWER - chord
    return from_cells(
        torch.view_as_real((z - nose) / (POWER - nose)).float(),
        {"triangle": _triangles(rings, wall_nodes)},
        point_fields={
            "velocity": torch.view_as_real(velocity),
            "pressure": 1 - velocity.abs() ** 2,
        },
    )


def _triangles(rings: int, around: int) -> Tensor:
    node = torch.arange(rings * around).view(rings, around)
    inner, outer = node[:-1], node[1:]
    inner_next, outer_next = inner.roll(-1, dims=1), outer.roll(-1, dims=1)
    corners = [inner, outer, inner_next, inner_next, outer, outer_next]
    return torch.stack(corners, dim=-1).view(-1, 3)
