"""Linear maps of space, which take weights, normals, queries and ``origin`` along."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.checks import Bounds, check_box, check_count
from pygno.data import POINT_SETS
from pygno.mesh.attributes import drop, drop_edges, key_of, normals, pos_of, unit
from pygno.mesh.cells import dim_of, domain_of
from pygno.quadrature.cells.weights import node_weights
from pygno.transforms.attributes import bounding_box, names_of, weight_of
from pygno.transforms.transform import Transform


class Scale(Transform):
    """Multiply the coordinates, and the weights by the change of length, area or volume.

    Args:
        factor: A positive number, or one for each axis.
        dim: The dimension of the domain that a cloud stands for: 2 for a surface, even in 3-D.
            A cloud with weights needs it. A mesh has that of its cells.
    """

    def __init__(self, factor: float | Sequence[float], *, dim: int | None = None) -> None:
        if not all(0 < f < math.inf for f in torch.as_tensor(factor, dtype=torch.float64).view(-1)):
            raise ValueError(f"factor must be positive and finite, not {factor!r}.")
        self.factor, self.dim = factor, dim if dim is None else check_count(dim, "dim", 0)

    def forward(self, data: Data) -> Data:
        pos = pos_of(data)
        factor = torch.as_tensor(self.factor, dtype=torch.float64, device=pos.device).view(-1)
        if len(factor) not in (1, pos.size(1)):
            raise ValueError(f"factor has {len(factor)} entries for {pos.size(1)} axes.")
        factor = factor.expand(pos.size(1))
        return _move(_stretch(data, factor, self.dim), factor.diag())


class NormalizeCoordinates(Transform):
    """Shift and scale a box into the unit box, keeping its proportions.

    Its low corner goes to zero, and its longest side gets length one. The shift is added to
    ``origin``, so ``pos + origin`` is only scaled.

    Args:
        bounds: The corners ``(low, high)`` of the box, each a number or one for each axis. Give
            them to map a whole data set alike. Otherwise each sample uses the smallest box
            around its points that have weight, and so loses its size and place.
        dim: As for :class:`Scale`.
    """

    def __init__(self, bounds: Bounds | None = None, *, dim: int | None = None) -> None:
        self.bounds, self.dim = bounds, dim if dim is None else check_count(dim, "dim", 0)

    def forward(self, data: Data) -> Data:
        pos = pos_of(data)
        box = bounding_box(data) if self.bounds is None else self.bounds
        low, high = (corner.to(pos.device) for corner in check_box(box, pos.size(1), "bounds"))
        if not 0 < (side := (high - low).max()) < math.inf:
            raise ValueError("the box to normalise has no finite size. Give bounds that have one.")
        factor = (1 / side).expand(pos.size(1))
        return _move(_stretch(data, factor, self.dim), factor.diag(), low)


class Rotate(Transform):
    """Turn the sample anticlockwise about ``pos = 0``. The weights stay as they are.

    Args:
        degrees: The angle, or a range ``(low, high)`` from which each sample draws its own.
        axis: In 3-D, the number of an axis or a direction. A plane turns about axis 2.
        fields: The names of the point or cell fields that turn too: vectors ``[n, d]`` and
            tensors ``[n, d, d]``. In a plane they may have three components. ``normal`` always
            turns.
    """

    def __init__(
        self,
        degrees: float | tuple[float, float],
        axis: int | Sequence[float] = 2,
        *,
        fields: str | Sequence[str] = (),
    ) -> None:
        self.degrees, self.axis, self.fields = degrees, axis, names_of(fields, "fields")
        self._range = torch.as_tensor(degrees, dtype=torch.float64).view(-1)
        if len(self._range) not in (1, 2) or not self._range.isfinite().all():
            raise ValueError(f"degrees must be a finite number or a pair, not {degrees!r}.")
        direction = torch.as_tensor(axis, dtype=torch.float64)
        if direction.dim() == 0:
            direction = (torch.arange(3) == direction).double()
        if direction.shape != (3,) or not 0 < direction.norm() < math.inf:
            raise ValueError(f"axis must be 0, 1, 2 or a direction in 3-D, not {axis!r}.")
        self._direction = direction / direction.norm()

    def forward(self, data: Data) -> Data:
        pos = pos_of(data)
        d = pos.size(1)
        if d not in (2, 3) or (d == 2 and self._direction[:2].any()):
            raise ValueError(f"{d}-D coordinates cannot turn about axis={self.axis!r}.")
        low, high = self._range[0], self._range[-1]
        angle = (low if low == high else low + (high - low) * torch.rand(())).deg2rad()
        cross = torch.linalg.cross(torch.eye(3, dtype=torch.float64), self._direction[None])
        turn = torch.linalg.matrix_exp(angle * cross).to(pos.device)
        keys = {key for name in self.fields for key in _keys(data, name)} - {*POINT_SETS}
        for key in keys | set(normals(data)):
            data[key] = _turned(data[key], turn, d, key)
        return _move(data, turn[:d, :d])


def _move(data: Data, matrix: Tensor, shift: Tensor | None = None) -> Data:
    """Sends each point ``p`` to ``matrix @ (p - shift)``. Edges found by distance go stale."""
    drop_edges(data)
    if shift is not None:
        data.origin = data.get("origin", 0) + shift[None]
    if "origin" in data:
        data.origin = data.origin.double() @ matrix.T
    for key in POINT_SETS:
        if key in data:
            points = data[key].double() if shift is None else data[key].double() - shift
            data[key] = (points @ matrix.T).to(data[key].dtype)
    return data


def _stretch(data: Data, factor: Tensor, dim: int | None) -> Data:
    """Prepares all that has a length in it for scaling each axis by its factor."""
    if "quad_weight" in data:
        weight, growth = weight_of(data), _growth(data, factor, dim)
        data.quad_weight = (weight.double() * growth).to(weight.dtype)
        if "query_quad_weight" in data:
            if growth.dim():
                raise ValueError(
                    "the queries' weights cannot be stretched. Scale before AddQueries."
                )
            data.query_quad_weight = data.query_quad_weight * growth
    if "latent_quad_weight" in data:
        data.latent_quad_weight = data.latent_quad_weight * factor.prod()
    if not (factor == factor[0]).all():
        drop(data, "boundary_distance")
        for key, normal in normals(data).items():
            data[key] = unit(_tilted(normal, factor)).to(normal.dtype)
    elif "boundary_distance" in data:
        data.boundary_distance = data.boundary_distance * factor[0]
    return data


def _growth(data: Data, factor: Tensor, dim: int | None) -> Tensor:
    """The ratio of new to old measure: one number, or one for each node."""
    d, cells = len(factor), dim_of(data)
    # On a line the weights are lengths, unless they count the ends that ExtractBoundary left.
    if cells or (dim is None and d == 1 and not len(data.get("cell_size", ()))):
        dim = cells or 1
    if dim is None or dim > d:
        raise ValueError(
            f"the weights of a cloud may be lengths, areas or volumes. Say which with dim= (0 to "
            f"{d}), or scale it before ComputeWeights, Subsample and Coarsen."
        )
    if dim in (0, d) or (factor == factor[0]).all():
        return factor[:dim].prod()
    if cells:
        pos, domain = data.pos.double(), domain_of(data)
        old = node_weights(pos, domain)
        return node_weights(pos * factor, domain) / torch.where(old > 0, old, 1)
    if (
        dim == d - 1
        and "normal" in normals(data)
        and data.normal[data.quad_weight > 0].any(1).all()
    ):
        return factor.prod() * _tilted(unit(data.normal.double()), factor).norm(dim=1)  # Nanson
    raise ValueError(
        "unequal factors stretch a curve or surface according to its direction, which this cloud "
        "does not tell. Give it normal, or scale it before ComputeWeights, Subsample and Coarsen."
    )


def _tilted(normal: Tensor, factor: Tensor) -> Tensor:
    """Normals map by the inverse transpose. In a plane they may have a third component."""
    return normal / torch.cat([factor, factor.new_ones(normal.size(1) - len(factor))])


def _keys(data: Data, name: str) -> list[str]:
    """A field, and its copies on the cells and on the queries."""
    copies = [key for key in (f"cell_{name}", f"query_{name}") if key in data]
    return [key_of(data, name), *copies]


def _turned(value: Tensor, turn: Tensor, d: int, key: str) -> Tensor:
    k = value.size(-1)
    if value.dim() < 2 or set(value.shape[1:]) != {k} or k not in (d, 3) or value.dim() > 3:
        raise ValueError(
            f"{key!r} must be [n, {d}] or [n, {d}, {d}] to turn, not {list(value.shape)}."
        )
    exact = value.to(torch.promote_types(value.dtype, torch.float64))
    turn = turn[:k, :k].to(exact.dtype)
    turned = exact @ turn.T if value.dim() == 2 else turn @ exact @ turn.T
    return turned.to(torch.result_type(value, 1.0))
