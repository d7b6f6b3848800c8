"""Weights for integrals over the boundary of a mesh."""

from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.storage import split_cells
from pygno.quadrature.cells.weights import node_weights
from pygno.quadrature.inputs import Array, as_mask, stored_cells
from pygno.quadrature.orders import converges


@converges(boundary=2)
def boundary_weights(data: Data, group: str | Array | None = None) -> Tensor:
    r"""Each node's share of the boundary, :math:`\int_{\partial\Omega} N_i`, ``[n]``.

    The boundary is found from the cells, so the mesh need not list it, and it is as curved as
    they are. The ends of a curve count one each, and a closed surface gets zeros. Seams between
    the pieces of a mesh are no part of it.

    Args:
        data: One mesh.
        group: The name of one of ``data.groups()``, a mask or node numbers. Only the faces
            of that patch count, or the sides whose nodes are all in it. They may lie inside the
            domain, as an interface does, if the mesh lists them as cells.

    Example:
        >>> flux = boundary_weights(mesh, "outlet") @ mesh.velocity[:, 0]
    """
    from pygno.mesh.boundary import Boundary  # pygno.mesh is built on this package.

    stored_cells(data)  # refuses a batch or a cloud
    boundary = Boundary(data)
    if group is None:
        sides = boundary.walls
    elif isinstance(group, str):
        names = [key[6:] for key in data.to_dict() if key.startswith("group_")]
        if group not in names:
            raise ValueError(f"data has no group {group!r}. Its groups are {names}.")
        sides = boundary.named(group)
    else:
        sides = boundary.within(as_mask(group, len(data.pos), "group").to(data.pos.device))
        if not len(sides.listed):
            raise ValueError("group holds all the nodes of no side of the boundary.")
    return node_weights(data.pos, split_cells(*sides.cells)).to(data.pos.dtype)
