"""Point fields that describe the shape: normals, and where and how far the boundary is."""

from torch_geometric.data import Data

from pygno.mesh.attributes import pos_of, unit
from pygno.mesh.boundary import Boundary
from pygno.mesh.cells import cells_of, dim_of, renumbered, used_nodes
from pygno.mesh.nearest.tree import SimplexTree
from pygno.mesh.orientation import facing, rim_weld
from pygno.mesh.sides import area_vectors, simplices_of
from pygno.mesh.walls import domain_simplices, mean_normals, wall_simplices
from pygno.transforms.transform import Transform


class AddNormals(Transform):
    """Set ``normal`` to unit normals, ``[n, d]``.

    Where the cells fill space, they point out of the boundary and are zero inside. On a surface in
    3-D or a curve in 2-D they point outward if it is closed, and otherwise the way that most of its
    cells face. The faces around a node count by their angle there, so it does not matter how they
    are cut into triangles.
    """

    def forward(self, data: Data) -> Data:
        cells_of(data)  # refuses a cloud
        dim, pos = dim_of(data), pos_of(data).double()
        if dim == pos.size(1):
            boundary = Boundary(data)
            (simplices, sign), weld = wall_simplices(boundary), boundary.weld
        elif dim == pos.size(1) - 1 < 3:
            simplices = domain_simplices(data)[0]
            sign, weld = facing(simplices, pos), rim_weld(simplices, pos)
        else:
            raise ValueError(f"cells of dimension {dim} in {pos.size(1)}-D have no one normal.")
        normal = sign[:, None] * unit(area_vectors(pos[simplices]))
        normal = mean_normals(pos[simplices], normal, weld[simplices], len(pos))[weld]
        data.normal = normal.to(data.pos.dtype)
        return data


class AddBoundaryMask(Transform):
    """Set ``boundary_mask``, ``[n]``, at the nodes of the walls. Seams are not walls."""

    def forward(self, data: Data) -> Data:
        boundary = Boundary(data)
        walls = renumbered(boundary.walls.cells, boundary.weld)
        data.boundary_mask = used_nodes(walls, len(data.pos))[boundary.weld]
        return data


class AddBoundaryDistance(Transform):
    """Set ``boundary_distance``, ``[n]``: the straight distance to the boundary's nearest point.

    That point may lie anywhere on a segment or face, so refining the mesh does not change it.
    It is differentiable in ``pos``.

    Args:
        group: The name of a group or mask of nodes, to use only the sides that lie in it.
    """

    def __init__(self, group: str | None = None) -> None:
        self.group = group

    def forward(self, data: Data) -> Data:
        pos = pos_of(data).double()
        simplices = simplices_of(Boundary(data).named(self.group).cells, pos.detach())[0]
        distance = SimplexTree(pos[simplices]).distance(pos).to(data.pos)
        data.boundary_distance = distance.index_fill(0, simplices.flatten(), 0)
        return data
