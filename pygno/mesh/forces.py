"""The force and the moment that pressure and shear exert on a patch or surface."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh.attributes import key_of, node_mask, pos_of
from pygno.mesh.boundary import Boundary
from pygno.mesh.cells import cells_of, dim_of, per_cell
from pygno.mesh.orientation import facing
from pygno.mesh.patches import patch_sides
from pygno.mesh.sides import area_vectors
from pygno.mesh.walls import domain_simplices


def force(
    data: Data, pressure: str | None = None, shear: str | None = None, *, patch: str | None = None
) -> Tensor:
    r"""The force of a fluid on a wall, :math:`\int (\tau - p\,n)`, ``[d]``.

    The normal :math:`n` points into the fluid. That is the domain, if ``data`` fills space. If it
    is a surface or a plane curve, the fluid lies where it faces, which is outside a closed one.
    The result is exact for cell fields, and for point fields that are linear on flat faces. In a
    plane it is the force on a unit of depth.

    Args:
        data: One mesh.
        pressure: The name of a point or cell field.
        shear: The name of a point or cell field of vectors: the traction :math:`\tau` on the wall.
            OpenFOAM's ``wallShearStress`` is its negative.
        patch: The name of a patch of a domain, or of a group of a surface. By default, all walls.

    Example:
        >>> along_x, along_y = force(mesh, "pressure", patch="outlet")
    """
    _, load = _loads(data, pressure, shear, patch)
    return load.mean(1).sum(0).to(data.pos.dtype)


def moment(
    data: Data,
    pressure: str | None = None,
    shear: str | None = None,
    *,
    patch: str | None = None,
    about: Sequence[float] | Tensor | None = None,
) -> Tensor:
    r"""The moment of :func:`force`, :math:`\int (x - x_0) \times (\tau - p\,n)`, as exact as it.

    Args:
        data: One mesh.
        pressure: As for :func:`force`.
        shear: Likewise.
        patch: Likewise.
        about: The point :math:`x_0` in the file's coordinates, ``pos + origin``. By default zero.

    Returns:
        ``[3]``; or in a plane one number, which is positive anticlockwise.
    """
    corners, load = _loads(data, pressure, shear, patch)
    k = corners.size(1)
    center = torch.as_tensor([0] * k if about is None else about, dtype=torch.float64).to(corners)
    if center.shape != (k,):
        raise ValueError(f"about must be a point with {k} coordinates, not {about!r}.")
    arm = corners + (data.get("origin", 0) - center)
    # The mass matrix of a simplex is (1 + δ) / (k (k + 1)) of its measure.
    nodal = (load + load.sum(1, keepdim=True)) / (k * (k + 1))
    total = torch.linalg.cross(*(torch.nn.functional.pad(v, (0, 3 - k)) for v in (arm, nodal)))
    return total.sum((0, 1))[... if k == 3 else 2].to(data.pos.dtype)


def _loads(
    data: Data, pressure: str | None, shear: str | None, patch: str | None
) -> tuple[Tensor, Tensor]:
    """The corners of the wall's simplices, and the traction there times their measure."""
    if pressure is None and shear is None:
        raise ValueError("Name a field as pressure, as shear, or one as each.")
    simplices, sign, on_cells = _wall(data, patch)
    corners, d = data.pos.double()[simplices], data.pos.size(1)
    area = (sign[:, None] * area_vectors(corners) / math.factorial(d - 1))[:, None]

    def at_corners(name: str, widths: set[int]) -> Tensor:
        key = key_of(data, name)
        field = data[key].reshape(len(data[key]), -1).double()
        if field.size(1) not in widths:
            raise ValueError(f"{name!r} must have {min(widths)} component(s), not {field.size(1)}.")
        value = on_cells(field)[:, None] if key.startswith("cell_") else field[simplices]
        if not value.isfinite().all():
            raise ValueError(f"{name!r} is NaN or infinite on the wall. Name a patch that has it.")
        return value

    load = torch.zeros_like(corners)
    if pressure is not None:
        load = load - at_corners(pressure, {1}) * area
    if shear is not None:
        traction = at_corners(shear, {d, 3})
        if traction[..., d:].norm() > 1e-3 * traction.norm():
            raise ValueError(
                f"{shear!r} has a third component, but the mesh is planar. Give the two that lie "
                "in its plane as a field of their own."
            )
        load = load + traction[..., :d] * area.norm(dim=2, keepdim=True)
    return corners, load


def _wall(data: Data, patch: str | None) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
    """Its simplices, the signs that turn them to the fluid, and what takes a cell field to them."""
    dim, d = dim_of(data), pos_of(data).size(1)
    if d not in (2, 3) or dim < d - 1:
        raise ValueError("Forces need the cells of a solid, a surface, a plane or a plane curve.")
    if dim == d:
        boundary = Boundary(data)
        sides = boundary.walls if patch is None else patch_sides(boundary, patch)
        owner = boundary.owners(sides)
        simplices, side, sign = boundary.outward(sides, owner)
        return simplices, -sign, lambda field: sides.values(field, owner)[side]
    simplices, cell = domain_simplices(data)
    sign = facing(simplices, data.pos)
    if patch is not None:
        chosen = per_cell(cells_of(data), node_mask(data, patch), torch.all)[cell]
        if not chosen.any():
            raise ValueError(f"group {patch!r} holds all the nodes of no face.")
        simplices, sign, cell = simplices[chosen], sign[chosen], cell[chosen]
    return simplices, sign, lambda field: field[cell]
