"""Point fields that describe the shape: normals, and where and how far the boundary is."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.storage import split_cells
from pygno.mesh.nearest import SimplexTree
from pygno.quadrature.boundary import boundary_cells
from pygno.transforms.attributes import pos_of, unit
from pygno.transforms.mesh import cells_of, dim_of, domain_of
from pygno.transforms.sides import (
    area_vectors,
    boundary_of,
    oriented,
    outward,
    owners,
    simplices_of,
)
from pygno.transforms.transform import Transform


class AddNormals(Transform):
    """Set ``normal`` to unit normals, ``[n, d]``.

    Where the cells fill space, they point out of the boundary and are zero inside. On a surface in
    3-D or a curve in 2-D they face the way that most of its cells do. The faces around a node
    count by their angle there, so it does not matter how they are cut into triangles.
    """

    def forward(self, data: Data) -> Data:
        cells, dim, pos = cells_of(data), dim_of(data), pos_of(data).double()
        if dim == pos.size(1):
            sides = boundary_of(data)
            simplices, side = simplices_of(sides, pos)
            sign = outward(data, simplices, owners(sides, cells, len(pos))[side])
        elif dim == pos.size(1) - 1 < 3:
            simplices, _ = simplices_of(domain_of(data), pos)
            sign = oriented(simplices, area_vectors(pos[simplices]).norm(dim=1))
        else:
            raise ValueError(f"cells of dimension {dim} in {pos.size(1)}-D have no one normal.")
        facing = sign[:, None] * unit(area_vectors(pos[simplices]))
        terms = (_angles(pos[simplices])[..., None] * facing[:, None]).flatten(0, 1)
        normal = torch.zeros_like(pos).index_add(0, simplices.flatten(), terms)
        data.normal = unit(normal).to(data.pos.dtype)
        return data


class AddBoundaryMask(Transform):
    """Set ``boundary_mask``, ``[n]``, at the nodes of the sides that belong to one cell only."""

    def forward(self, data: Data) -> Data:
        mask = pos_of(data).new_zeros(len(data.pos), dtype=torch.bool)
        for index in boundary_cells(split_cells(*cells_of(data))).values():
            mask[index] = True
        data.boundary_mask = mask
        return data


class AddBoundaryDistance(Transform):
    """Set ``boundary_distance``, ``[n]``: the straight distance to the boundary's nearest point.

    That point may lie anywhere on a segment or face, so refining the mesh does not change it.

    Args:
        group: The name of a group or mask of nodes, to use only the sides that lie in it.
    """

    def __init__(self, group: str | None = None) -> None:
        self.group = group

    def forward(self, data: Data) -> Data:
        pos = pos_of(data).detach().double()
        simplices = simplices_of(boundary_of(data, self.group), pos)[0]
        distance = SimplexTree(pos[simplices]).distance(pos).to(data.pos)
        data.boundary_distance = distance.index_fill(0, simplices.flatten(), 0)
        return data


def _angles(corners: Tensor) -> Tensor:
    """At the corners of triangles, ``[s, 3]``. The ends of segments all count alike."""
    if corners.size(1) < 3:
        return torch.ones_like(corners[..., 0])
    u, v = corners.roll(1, 1) - corners, corners.roll(-1, 1) - corners
    return torch.atan2(torch.linalg.cross(u, v).norm(dim=2), (u * v).sum(2))
