"""The table and the figure of the Navier-Stokes experiment."""

from pathlib import Path
from typing import NamedTuple

from pygno.plotting.saving import save
from pygno.refinement.figure import COLORS, label_axes, log_axis, new_figure

# In the order in which they are shown. Networks are dashed.
STYLES = {
    "U-Net": ("s--", COLORS[1]),
    "U-Net, mixed resolutions": ("D--", COLORS[4]),
    "ViT": ("v--", COLORS[6]),
    "U-Net, interpolated kernels": ("s-", COLORS[1]),
    "U-Net, interpolated input and output": ("D-", COLORS[4]),
    "FNO": ("o-", COLORS[0]),
    "FNO + LocalConv": ("^-", COLORS[5]),
    "FNO + DiffConv": ("v-", "black"),
    "OFormer": ("P-", COLORS[2]),
    "GINO": ("X-", COLORS[3]),
}


class Result(NamedTuple):
    """Relative errors by the points along an axis, and by the points of a cloud."""

    name: str
    parameters: int
    seconds: float
    grids: list[tuple[int, float]]
    clouds: list[tuple[int, float]]


def in_order(results: list[Result]) -> list[Result]:
    return sorted(results, key=lambda result: [*STYLES].index(result.name))


def table(results: list[Result]) -> str:
    clouds = max((result.clouds for result in results), key=len)
    sizes = [f"{n}²" for n, _ in results[0].grids] + [f"{n:,} scattered" for n, _ in clouds]
    rows = [["model", "parameters", *sizes], ["---"] + ["--:"] * (1 + len(sizes))]
    for result in in_order(results):
        errors = [f"{100 * error:.1f}" for _, error in result.grids + result.clouds]
        rows.append([result.name, f"{result.parameters:,}", *errors])
    return "\n".join(f"| {' | '.join(row + [''] * (len(rows[0]) - len(row)))} |" for row in rows)


def plot(results: list[Result], resolution: int, path: Path) -> None:
    figure = new_figure(height=4.6)
    grids, clouds = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
    for result in in_order(results):
        style, color = STYLES[result.name]
        for axes, errors in ((grids, result.grids), (clouds, result.clouds)):
            if errors:
                axes.plot(*zip(*errors, strict=True), style, color=color, label=result.name, ms=5)
    for axes in (grids, clouds):
        sizes = sorted({int(n) for line in axes.lines for n in line.get_xdata()})
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{n:,}" for n in sizes])
        axes.set_xticks([], minor=True)
        log_axis(axes, percent=True)
    grids.axvline(resolution, color="0.9", linewidth=8, zorder=0)
    title = f"Grids, after training on {resolution} × {resolution}"
    label_axes(grids, title, "points along an axis", "relative L2 error")
    label_axes(clouds, "Scattered points", "points", "")
    figure.legend(*grids.get_legend_handles_labels(), loc="outside right center", frameon=False)
    save(figure, path)
