"""The pictures of a run: its errors over time, and one prediction beside its truth."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh.attributes import drop
from pygno.plotting import plot
from pygno.plotting.pieces import varying_axes
from pygno.refinement.figure import COLORS, label_axes, log_axis, new_figure
from pygno.training.data.case import Case
from pygno.training.data.sample import solved
from pygno.training.data.schema import CASE, Field, by_field
from pygno.training.surrogate import Surrogate

_MAX_TARGETS = 4
_MAX_DRAWN = 200_000  # nodes; Matplotlib takes minutes for more cells


def loss_curve(history: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for key, color in zip(("training", "validation"), COLORS, strict=False):
        if known := [(row["seconds"], row[key]) for row in history if row[key]]:
            axes.plot(*zip(*known, strict=True), "o-", markersize=3, color=color, label=key)
    if axes.lines:
        log_axis(axes, percent=True)
        axes.legend(frameon=False)
    label_axes(axes, "Relative L2 error", "seconds", "")
    return figure


@torch.no_grad()
def comparison(model: Surrogate, case: Case, name: str) -> Figure:
    """A row for each field, at the last time of a series. Targets of the case are in the title."""
    schema = model._config.schema
    sample = model._with_walls(solved(case, schema), case)
    out, truth = (
        by_field(f[0, :, -1], schema.targets) for f in model._network.beside_truth(sample)
    )
    fields, title = [], [name]
    for field, ours, theirs in zip(schema.targets, out, truth, strict=True):
        own = sample.location[0] == schema.locations.index(field.location)
        if field.location != CASE:
            fields.append((field, theirs[own], ours[own]))
        elif field.channels == 1:
            title.append(f"{field.name}: {float(ours[own]):.4g} for {float(theirs[own]):.4g}")
    shown = fields[:_MAX_TARGETS]
    figure = new_figure(height=0.6 + 3.2 * len(shown))
    figure.suptitle(".  ".join(title), parse_math=False, wrap=True)
    if shown:
        for row, values in zip(
            figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True
        ):
            _draw_row(row, case, *values)
    return figure


def _draw_row(row: SubFigure, case: Case, field: Field, truth: Tensor, out: Tensor) -> None:
    def size(f: Tensor) -> Tensor:
        return f[:, 0] if field.channels == 1 else f.norm(dim=1)

    pos, weight = case.points(field.location)
    values, used = [size(truth), size(out), size(out - truth).abs()], weight > 0
    low, high = map(float, values[0][used].aminmax())
    if len(used) > _MAX_DRAWN or pos.shape[1] > 3:
        step = math.ceil(len(used) / _MAX_DRAWN)
        mesh, values = Data(pos=pos[used][::step, :3]), [f[used][::step] for f in values]
        key = "value"
    else:
        mesh = copy.copy(case.mesh(field.patch))
        values = [f.masked_fill(~used, torch.nan) for f in values]
        drop(mesh, "value")
        key = "cell_value" if field.support == "cells" else "value"
    in_space = len(varying_axes(mesh.pos)) == 3
    panels = row.subplots(1, 3, subplot_kw={"projection": "3d"} if in_space else {})
    label = field.name if field.channels == 1 else f"|{field.name}|"
    row.suptitle(label, parse_math=False)
    scale: dict[str, Any] = {"limits": (low, high) if low < high else None}
    titles, styles = ("truth", "prediction", "error"), (scale, scale, {"cmap": "magma"})
    for axes, value, title, style in zip(panels, values, titles, styles, strict=True):
        plot(mesh.update({key: value}), "value", ax=axes, title=title, **style)
    if mesh.pos.shape[1] == 2 and len(varying_axes(mesh.pos)) == 2:
        _zoom(panels, mesh.pos)


def _zoom(panels: Iterable[Axes], pos: Tensor) -> None:
    """On the nodes around their median, if they take up little of a far field."""
    centre = pos.median(0).values
    reach = (pos - centre).abs().amax(1)
    if (half := 1.5 * float(reach.median())) < reach.max() / 5:
        x, y = centre.tolist()
        for axes in panels:
            axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half))
