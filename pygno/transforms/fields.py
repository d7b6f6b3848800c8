"""From the fields of a file to the input and target of a model."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import blocks
from pygno.data import cell_field_key, point_field_key
from pygno.mesh.attributes import cell_field_names, is_label, key_of, pos_of
from pygno.mesh.cells import cells_of, dim_of
from pygno.quadrature.cells.weights import cell_shares, distinct
from pygno.quadrature.coarsening import Coarsening
from pygno.transforms.attributes import names_of
from pygno.transforms.merging import merge
from pygno.transforms.transform import Transform


class SelectFields(Transform):
    """Put point fields side by side as ``x`` and ``y``, each ``[n, c]``.

    Vectors and tensors give a column for each component, and integers and masks become floats.
    A name may also be a group's, or that of an attribute such as ``"pos"``.

    Args:
        x: The names of the inputs. Without any, ``x`` is left as it is.
        y: The names of the targets, likewise.
    """

    _is_pointwise = True

    def __init__(self, x: str | Sequence[str] = (), y: str | Sequence[str] = ()) -> None:
        self.x, self.y = names_of(x, "x"), names_of(y, "y")

    def forward(self, data: Data) -> Data:
        chosen = {"x": self.x, "y": self.y}
        return data.update({key: _columns(data, names) for key, names in chosen.items() if names})


class CellsToPoints(Transform):
    """Give each cell field a point field of the same name and the same integral.

    A node gets the mean of the cells around it, weighted by what each adds to its ``quad_weight``.
    An integer field takes the value with the most weight, and a mask is set if it is in any cell.

    Args:
        fields: The names of cell fields. By default, all that have no point field yet.
    """

    def __init__(self, fields: str | Sequence[str] | None = None) -> None:
        self.fields = None if fields is None else names_of(fields, "fields")

    def forward(self, data: Data) -> Data:
        known = cell_field_names(data)
        names = self.fields
        if names is None:
            names = [name for name in known if point_field_key(name) not in data]
        for name in names:
            if name not in known:
                raise ValueError(f"data has no cell field {name!r}. Its cell fields are {known}.")
        if names:
            cell, corners = _corners(data)
            for name in names:
                data[point_field_key(name)] = merge(data[cell_field_key(name)][cell], corners)
        return data


def _columns(data: Data, names: list[str]) -> Tensor:
    n, columns = len(pos_of(data)), []
    for name in names:
        key = key_of(data, name)
        if key.startswith("cell_"):
            raise ValueError(f"{name!r} is a cell field. Apply CellsToPoints first.")
        if data[key].shape[:1] != (n,):
            raise ValueError(f"{name!r} has the shape {list(data[key].shape)}, for {n} nodes.")
        columns.append(data[key].reshape(n, -1))
    joined = torch.cat(columns, dim=1)
    return joined.to(data.pos.dtype) if is_label(joined) else joined


def _corners(data: Data) -> tuple[Tensor, Coarsening]:
    """The cell of each corner that has weight, and how the corners merge into the nodes."""
    dim, coordinates = dim_of(data), pos_of(data).double().T.contiguous()
    parts = []
    for name, rows, index in blocks(cells_of(data)):
        if ELEMENTS[name].dim == dim:
            first = distinct(index, ELEMENTS[name])
            runs = zip(*cell_shares(coordinates, name, index[first]), strict=True)
            nodes, share = (torch.cat(run, dim=1) for run in runs)
            parts.append([part[share > 0] for part in (rows[first].expand_as(nodes), nodes, share)])
    cell, node, share = (torch.cat(column) for column in zip(*parts, strict=True))
    weight = share.new_zeros(len(data.pos)).index_add(0, node, share)
    return cell, Coarsening(
        data.pos, weight, node.new_zeros(len(weight)), node, share / weight[node]
    )
