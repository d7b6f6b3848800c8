"""The pictures of a run: its errors over time, and its predictions beside the truth."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from torch import Tensor
from torch_geometric.data import Data

from pygno.mesh.attributes import drop
from pygno.mesh.cells import dim_of
from pygno.plotting import plot
from pygno.plotting.pieces import varying_axes
from pygno.refinement.figure import COLORS, label_axes, log_axis, new_figure
from pygno.training.data.case import Case
from pygno.training.data.sample import by_target, regions_of
from pygno.training.data.schema import CASE, Field
from pygno.training.evaluation.scores import Score
from pygno.training.inference.predictor import Predictor

_MAX_TARGETS, _COLUMNS = 4, 3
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
    label_axes(axes, "Error over the standard deviation", "seconds", "")
    return figure


@torch.no_grad()
def comparison(predictor: Predictor, case: Case, name: str) -> Figure:
    """A row for each field, at the last time of a series. Targets of the case are in the title."""
    schema, sample = predictor.schema, predictor.solved(case)
    pairs = torch.stack(predictor.network.beside_truth(sample), 2)[:, :, :, -1]
    fields, title = [], [name] * bool(name)
    for field, (_, pair) in zip(schema.targets, by_target(sample, schema, pairs), strict=True):
        out, truth = pair.cpu().unbind(1)
        if field.location != CASE:
            fields.append((field, truth, out))
        elif field.channels == 1:
            title.append(f"{field.name}: {float(out):.4g} for {float(truth):.4g}")
    shown = fields[:_MAX_TARGETS]
    figure = new_figure(height=0.6 + 3.2 * len(shown))
    figure.suptitle(".  ".join(title), parse_math=False, wrap=True)
    if shown:
        for row, values in zip(
            figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True
        ):
            _draw_row(row, case, *values)
    return figure


def parity_plots(scores: Sequence[Score]) -> Figure:
    """Each number or peak against its truth, with bars of two deviations."""
    figure, panels = _panels(len(scores))
    for axes, score in zip(panels, scores, strict=False):
        truth, out, std = (
            np.array(row, float) for row in (score.truth, score.predicted, score.std)
        )
        axes.errorbar(
            truth, out, 2 * np.nan_to_num(std), fmt="o", markersize=4, color=COLORS[0], elinewidth=1
        )
        axes.axline((np.nanmean(truth),) * 2, slope=1, color="0.6", linewidth=1, zorder=0)
        _label(axes, score.name, "truth", "prediction")
    return figure


@torch.no_grad()
def wall_plots(predictor: Predictor, case: Case) -> Figure | None:
    """Each field along its curve; one of a planar domain along the patch where it varies most."""
    schema, sample = predictor.schema, predictor.solved(case)
    out, truth = predictor.network.beside_truth(sample)
    std = predictor.deviation(sample, out, predictor.assess(case, None, sample)[0])
    stacked = torch.stack([out, truth, 0 * out if std is None else std], 2)[:, :, :, -1]
    regions, curves = regions_of(case, schema), []
    for field, (own, values) in zip(
        schema.targets, by_target(sample, schema, stacked), strict=True
    ):
        if field.location == CASE:
            continue
        own, values, pos = own.cpu(), values.cpu(), sample.pos[0, own].cpu()
        values = values[..., 0] if field.channels == 1 else values.norm(dim=2)
        name, dim = (
            field.name if field.channels == 1 else f"|{field.name}|",
            dim_of(case.mesh(field.patch)),
        )
        patches = {k: w[own] > 0 for k, w in regions.items() if k is not None and w[own].any()}
        if dim == 1:
            curves.append((name, pos, values))
        elif dim == schema.dim == 2 and patches:
            patch = max(patches, key=lambda k: float(values[patches[k], 1].std(correction=0)))
            curves.append((f"{name} at {patch}", pos[patches[patch]], values[patches[patch]]))
    if not curves:
        return None
    figure, panels = _panels(len(curves))
    for axes, (name, pos, values) in zip(panels, curves, strict=False):
        axis = int((pos.amax(0) - pos.amin(0)).argmax())
        along, (found, wanted, deviation) = pos[:, axis], values.T
        axes.errorbar(
            along,
            found,
            2 * deviation,
            fmt=".",
            color=COLORS[1],
            ecolor="#f3cdb0",
            label="prediction ± 2σ",
        )
        axes.plot(along, wanted, ".", color="black", markersize=2, zorder=3, label="truth")
        _label(axes, name, "xyz"[min(axis, 2)], "")
    panels[0].legend(frameon=False)
    return figure


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / _COLUMNS)
    figure = new_figure(height=3.4 * rows)
    grid = figure.add_gridspec(rows, _COLUMNS)
    return figure, [figure.add_subplot(grid[k]) for k in range(count)]


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    label_axes(axes, "", x, y)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False)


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
