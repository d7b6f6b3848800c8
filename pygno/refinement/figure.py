"""Figures of refinement studies. They use no pyplot, so they need no display and leak nothing."""

import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pygno.plotting.saving import save

if TYPE_CHECKING:
    from pygno.refinement.report import RefinementReport

COLORS = ("#0072B2", "#D55E00", "#CC79A7", "#009E73", "#E69F00", "#56B4E9", "#555555")
_MARKERS = "osD^vP"
_PANELS = {
    "change": ("Does the output settle?", "change from the level before"),
    "gap": ("On the same limit?", "graded mesh against uniform"),
    "reach": ("Does it still see as far?", "receptive field"),
}


def plot_studies(
    studies: Mapping[str, "RefinementReport"], path: str | os.PathLike[str] | None
) -> Figure:
    figure = new_figure(height=4)
    draw_studies(figure, studies)
    if path is not None:
        save(figure, path)
    return figure


def new_figure(height: float) -> Figure:
    return Figure(figsize=(11, height), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08))


def draw_studies(figure: Figure | SubFigure, studies: Mapping[str, "RefinementReport"]) -> None:
    """One panel for each measurement, with one line for each study."""
    depth = max(len(study.levels) for study in studies.values())
    for axes, (key, (title, label)) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for i, (name, study) in enumerate(studies.items()):
            fitted = study.verdict == "converges" and study.order is not None
            order = f", order {study.order:.1f}" if fitted else ""
            axes.plot(
                [getattr(level, key) or math.nan for level in study.levels],
                color=COLORS[i % len(COLORS)],
                marker=_MARKERS[i % len(_MARKERS)],
                markersize=5,
                linewidth=2,
                zorder=3 + len(studies) - i,
                label=f"{name}\n{study.verdict}{order}",
            )
        first = 0 if key == "reach" else 1
        axes.set(xticks=range(first, depth), xlim=(first - 0.2, depth - 0.8))
        if any(getattr(level, key) for study in studies.values() for level in study.levels):
            log_axis(axes, percent=key != "reach")
        else:
            axes.set_yticks([])
            axes.text(0.5, 0.5, "none measured", ha="center", transform=axes.transAxes)
        label_axes(axes, title, "times the cells were halved", label)
    legend = figure.legend(
        axes.lines,
        [str(line.get_label()) for line in axes.lines],
        loc="outside lower center",
        ncols=min(len(studies), 5),
        columnspacing=3,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def log_axis(axes: Axes, percent: bool) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 10 * low:
        axes.set_ylim(math.sqrt(low * high / 10), math.sqrt(low * high * 10))
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 200 * low else (1, 2, 5)))
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda y, _: f"{100 * y:g}%" if percent else f"{y:g}")
    )
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(which="minor", length=0)
    axes.grid(axis="y", color="0.9")


def label_axes(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
