"""Which inputs are one value for a whole case, and which lie on its walls."""

import torch
from torch import Tensor

from pygno.ops import ranks
from pygno.training.data.case import Case
from pygno.training.data.schema import NODES, Field, Role, by_field, channels


def roles_of(case: Case, field: Field, nodal: Tensor) -> set[Role]:
    """The roles that an input can take in this case, given its values at the nodes."""
    present = nodal[case.points(NODES)[1] > 0]
    roles: set[Role] = {"field"}
    if _is_constant(present.flatten(0, 1)):
        roles |= {"parameter", "linear"}
    walls = case.walls if _is_constant(present.transpose(0, 1)) else None
    if walls is not None and (field.patch is not None or _marks_walls(nodal[:, 0], case)):
        roles.add("wall")
    return roles


def check_roles(case: Case, inputs: list[Field], nodal: Tensor) -> None:
    """A model that has learned an input as one number, or on the walls, would miss the rest."""
    if ranks.is_split():  # No rank sees the whole, and none may fail alone.
        return
    for field, values in zip(inputs, by_field(nodal[..., : channels(inputs)], inputs), strict=True):
        if field.role != "field" and field.role not in roles_of(case, field, values):
            trained = "zero but on faces of the walls" if field.role == "wall" else "constant"
            raise ValueError(
                f"{field.name!r} was {trained} in each training case, and here it is not. "
                "Train on cases like this one."
            )


def narrowest(roles: set[Role]) -> Role:
    return min(roles, key=["linear", "parameter", "wall", "field"].index)


def _is_constant(values: Tensor) -> bool:
    """Along the first axis, but for rounding."""
    least, most = values.aminmax(dim=0)
    return bool((most - least <= 1e-12 * most.abs()).all())


def _marks_walls(values: Tensor, case: Case) -> bool:
    """Whether the values are zero but on whole faces of a solid's or a planar mesh's boundary.

    A point load is not, and an integral over the walls would miss it.
    """
    assert case.walls is not None
    (_, corners, dim), faces = case.walls.corners.shape, case.walls.nodes
    is_marked = (values != 0).any(1)
    on_faces = torch.zeros_like(is_marked)
    on_faces[faces[is_marked[faces].all(1)]] = True
    has_inside = case.is_surface or len(faces.unique()) < len(values)
    return corners == dim and has_inside and torch.equal(on_faces, is_marked)
