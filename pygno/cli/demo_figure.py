"""The demo's picture: the mesh and its radii above, the four layers below."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from pygno.data import MeshData
from pygno.refinement import RadiusReport, RefinementReport
from pygno.refinement.figure import COLORS, draw_studies, label_axes, log_axis, new_figure

_UNSUPPORTED = "0.6"


def demo_figure(
    data: MeshData, studies: Mapping[str, RefinementReport], radii: RadiusReport
) -> Figure:
    figure = new_figure(height=7.2)
    grid = figure.add_gridspec(2, 2, width_ratios=[2, 1], height_ratios=[1, 1.15])
    left, right, below = map(figure.add_subfigure, (grid[0, 0], grid[0, 1], grid[1, :]))
    _draw_mesh(left.subplots(), data, radii.smallest_radius)
    _draw_radii(right.subplots(), radii)
    draw_studies(below, studies)
    return figure


def _draw_mesh(axes: Axes, data: MeshData, radius: float | None) -> None:
    x, y = data.pos.T.numpy()
    axes.triplot(x, y, data.face.T.numpy(), color="0.35", linewidth=0.35)
    if radius is not None:
        for centre in ((0.0, 0.05), (2.05, 0.05)):
            distance = (data.pos - data.pos.new_tensor(centre)).norm(dim=1)
            query = data.pos[distance.argmin()]
            inside = data.pos[(data.pos - query).norm(dim=1) <= radius]
            at = (float(query[0]), float(query[1]))
            axes.add_patch(Circle(at, radius, facecolor=COLORS[0] + "22", edgecolor=COLORS[0]))
            axes.scatter(inside[:, 0], inside[:, 1], s=4, color=COLORS[0], linewidths=0, zorder=3)
            axes.text(
                at[0],
                at[1] + radius + 0.05,
                f"{len(inside)} nodes within {radius:g}",
                color=COLORS[0],
                ha="center",
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 1.5},
            )
    axes.set(xlim=(-0.75, 2.7), ylim=(-0.62, 0.81), aspect="equal", anchor="N")
    axes.set_axis_off()
    label_axes(axes, "A fixed ball, and each node weighted by its share of the area", "", "")


def _draw_radii(axes: Axes, report: RadiusReport) -> None:
    errors = {r: study.error for r, study in report.studies.items() if study.error is not None}
    axes.plot(list(errors), list(errors.values()), color=_UNSUPPORTED, linewidth=1)
    for radius, error in errors.items():
        color = _UNSUPPORTED if radius in report.problems else COLORS[0]
        axes.plot(radius, error, "o", color=color)
        axes.annotate(
            f"{report.edges[radius] / 1000:,.0f}k edges",
            (radius, error),
            xytext=(5, 5),
            textcoords="offset points",
            fontsize=8.5,
        )
    axes.axhline(report.tol, color="0.3", linestyle="--", linewidth=1)
    axes.text(max(errors) * 1.9, report.tol * 1.1, "tolerance", ha="right", fontsize=8.5)
    axes.set_xscale("log")
    axes.set_xticks(list(errors), [f"{radius:g}" for radius in errors])
    axes.set_xticks([], minor=True)
    axes.set_xlim(min(errors) / 1.15, max(errors) * 1.9)
    axes.set_ylim(min(errors.values()) / 1.4, max(errors.values()) * 1.8)
    log_axis(axes, percent=True)
    label_axes(axes, "Which radius is enough?", "radius", "error on this mesh")
