"""``pygno.plot``: from a sample and a field to what is drawn."""

import math
import os
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh.attributes import key_of, node_values, pos_of
from pygno.plotting.pieces import Components, Pieces, pieces_of
from pygno.quadrature.inputs import Array, as_tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

_MAX_PANELS = 16


def plot(
    data: Data,
    field: str | Array | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    ax: "Axes | None" = None,
    title: str | None = None,
    cmap: "str | Colormap" = "viridis",
    limits: tuple[float, float] | None = None,
) -> "Figure":
    """Draws a field on a curve, a planar mesh, a surface, the boundary of a solid, or a cloud.

    It needs no display and does not use pyplot. Vectors, tensors and complex numbers are drawn
    by their magnitude. Where the field is NaN or infinite the picture is grey.

    Args:
        data: A mesh or cloud. A batch gets a panel for each sample, and one colour scale.
        field: The name of a field, group or attribute, or values ``[n, ...]`` at the nodes or
            ``[m, ...]`` on the cells. Nodes come first where both fit. Without it, the mesh
            alone is drawn.
        path: Where to save the figure. The suffix picks the format.
        ax: Matplotlib axes to draw into, with ``projection="3d"`` for a sample that fills space.
        title: Shown as it is, never as a formula.
        cmap: A Matplotlib colour map or its name.
        limits: The values ``(low, high)`` at the ends of the scale. By default the least and the
            greatest that are drawn.

    Returns:
        The Matplotlib figure.

    Example:
        >>> figure = pygno.plot(mesh, "pressure", path="pressure.png")
        >>> figure = pygno.plot(mesh, model(mesh) - mesh.y, cmap="RdBu", limits=(-1, 1))
    """
    from pygno.plotting.drawing import draw, new_scale
    from pygno.plotting.saving import check_figure_path, save

    if not isinstance(data, Data):
        raise TypeError(f"data must be a Data, as pygno.read returns, not {type(data).__name__}.")
    if path is not None:
        check_figure_path(path)
    samples = _samples(data, _MAX_PANELS if ax is None else 1)
    values = None if field is None else _field(data, field)
    panels = [pieces_of(data, nodes, values) for nodes in samples]
    scale = None if values is None else new_scale(cmap, _limits(panels, limits))
    figure = draw(panels, scale, "" if values is None else values.label, title, ax)
    if path is not None:
        save(figure, path)
    return figure


def _samples(data: Data, most: int) -> list[Tensor]:
    """The nodes of each sample, as masks."""
    batch = torch.zeros(len(pos_of(data))) if data.batch is None else data.batch.cpu()
    numbers = batch.unique()
    if len(numbers) > most:
        room = "ax has room for one" if most == 1 else f"a figure has room for {most}"
        raise ValueError(f"data is a batch of {len(numbers)} samples, and {room}. Plot data[i].")
    return [batch == number for number in numbers]


def _field(data: Data, field: str | Array) -> Components:
    n = len(data.pos)
    m = len(data.get("cell_size", ())) or (0 if data.face is None else data.face.size(1))
    if isinstance(field, str):
        key = key_of(data, field)
        value, label, on_cells = data[key], field, key.startswith("cell_")
        fits = value.shape[:1] == (m if on_cells else n,)
        fits &= on_cells or key in ("pos", "quad_weight", *node_values(data))
    else:
        value, label = as_tensor(field, "field"), ""
        on_cells = value.shape[:1] != (n,)
        fits = value.shape[:1] in ((n,), (m,))
    if not (fits and value.numel()):
        raise ValueError(
            f"field must lie on the {n} nodes{f' or on the {m} cells' if m else ''}, with a row "
            f"for each, but its shape is {list(value.shape)}. For values at other points, plot "
            "Data(pos=points)."
        )
    columns = value.detach().cpu().reshape(len(value), -1)
    columns = torch.view_as_real(columns.resolve_conj()) if columns.is_complex() else columns
    columns = columns.flatten(1).double()
    if columns.size(1) > 1:
        label = f"|{label}|" if label else "magnitude"
    return Components(columns, on_cells, label)


def _limits(panels: list[Pieces], limits: tuple[float, float] | None) -> tuple[float, float]:
    if limits is not None:
        given = as_tensor(limits, "limits")
        if given.shape != (2,) or not -math.inf < given[0] < given[1] < math.inf:
            raise ValueError(f"limits must be finite (low, high) with low < high, not {limits!r}.")
        return float(given[0]), float(given[1])
    values = torch.cat([panel.values.flatten() for panel in panels])
    values = values[values.isfinite()]
    low, high = map(float, values.aminmax()) if len(values) else (0.0, 0.0)
    if high - low > 1e-12 * abs(high):
        return low, high
    margin = abs(high) / 10 or 1.0  # A constant gets the middle of the scale.
    return low - margin, high + margin
