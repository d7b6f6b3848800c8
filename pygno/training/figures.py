"""The pictures of a run: its errors over time, and one prediction beside its truth."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from torch import Tensor
from torch_geometric.data import Data

from pygno.plotting import plot
from pygno.plotting.pieces import varying_axes
from pygno.refinement.figure import COLORS, label_axes, log_axis, new_figure
from pygno.training.examples import Example
from pygno.training.fields import by_field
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
def comparison(model: Surrogate, example: Example, name: str) -> Figure:
    """A row for each target, at the last time of a series."""
    targets = model._config.targets
    out, truth = (by_field(f[:, -1], targets) for f in model._beside_truth(example.as_data()))
    shown = list(truth)[:_MAX_TARGETS]
    figure = new_figure(height=0.3 + 3.2 * len(shown))
    figure.suptitle(name, parse_math=False)
    for row, target in zip(figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True):
        _draw_row(row, example.mesh, target, truth[target], out[target])
    return figure


def _draw_row(row: SubFigure, mesh: Data, name: str, truth: Tensor, out: Tensor) -> None:
    def size(f: Tensor) -> Tensor:
        return f.flatten() if f[0].numel() == 1 else f.flatten(1).norm(dim=1)

    values, used = [size(truth), size(out), size(out - truth).abs()], mesh.quad_weight > 0
    low, high = map(float, values[0][used].aminmax())
    if len(used) > _MAX_DRAWN or mesh.pos.shape[1] > 3:
        step = math.ceil(len(used) / _MAX_DRAWN)
        mesh, values = Data(pos=mesh.pos[used][::step, :3]), [f[used][::step] for f in values]
    else:
        values = [f.masked_fill(~used, torch.nan) for f in values]
    in_space = len(varying_axes(mesh.pos)) == 3
    panels = row.subplots(1, 3, subplot_kw={"projection": "3d"} if in_space else {})
    label = name if truth[0].numel() == 1 else f"|{name}|"
    limits = (low, high) if low < high else None
    plot(mesh, values[0], ax=panels[0], title=f"{label}: truth", limits=limits)
    plot(mesh, values[1], ax=panels[1], title="prediction", limits=limits)
    plot(mesh, values[2], ax=panels[2], title="error", cmap="magma")
    if mesh.pos.shape[1] == 2 and len(varying_axes(mesh.pos)) == 2:
        _zoom(panels, mesh.pos)


def _zoom(panels: Iterable[Axes], pos: Tensor) -> None:
    """On the half of the nodes around their median, if they take up little of a far field."""
    centre = pos.median(0).values
    reach = (pos - centre).abs().amax(1)
    if (half := float(reach.median())) < reach.max() / 8:
        x, y = centre.tolist()
        for axes in panels:
            axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half))
