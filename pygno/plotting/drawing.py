"""Pieces on Matplotlib's axes. Nothing here uses pyplot, so it needs no display."""

import io
import math
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, Normalize, to_rgba
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d import art3d  # type: ignore[import-untyped]
from torch import Tensor

from pygno.plotting.pieces import Pieces, bisected, varying_axes

_MISSING, _PLAIN, _INK = "0.6", "#9ecae1", "0.2"
_VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}
# Above and to the left of Matplotlib's default view.
_LIGHT = (0.24, -0.56, 0.79)


class Picture(Figure):
    """A figure that a notebook shows even though pyplot has not set that up."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_scale(cmap: str | Colormap, limits: tuple[float, float]) -> ScalarMappable:
    colors = colormaps.get_cmap(cmap)
    if colors.get_bad()[3] == 0:
        colors = colors.with_extremes(bad=_MISSING)
    return ScalarMappable(Normalize(*limits), colors)


def draw(
    panels: list[Pieces],
    scale: ScalarMappable | None,
    label: str,
    title: str | None,
    ax: Axes | None,
) -> Figure:
    """One panel for each sample, in ``ax`` or in a new figure, with one colour bar."""
    shown = [varying_axes(panel.corners.flatten(0, 1)) for panel in panels]
    if (most := max(map(len, shown))) > 3:
        raise ValueError(f"data fills {most} dimensions. Plot Data(pos=data.pos[:, :3]) instead.")
    if ax is None:
        all_axes = _new_axes([len(dims) == 3 for dims in shown])
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    elif most == 3 and ax.name != "3d":
        raise ValueError('data fills three dimensions, so ax must be made with projection="3d".')
    else:
        all_axes = [ax]

    colored = []
    for axes, dims, (corners, values) in zip(all_axes, shown, panels, strict=True):
        if axes.name == "3d" and len(dims) < 3:
            corners = torch.nn.functional.pad(corners, (0, 3))
            dims = sorted([*dims, *(i for i in range(3) if i not in dims)][:3])
        names = ["xyz"[i] if i < 3 else f"axis {i}" for i in dims]
        axes.set(**{f"{axis}label": name for axis, name in zip("xyz", names, strict=False)})
        pieces = Pieces(corners[..., dims], values)
        if len(dims) == 1:
            _draw_graph(axes, pieces, scale, label)
        else:
            (_draw_plane if len(dims) == 2 else _draw_space)(axes, pieces, scale)
            colored.append(axes)

    parent: Any = all_axes[0].figure
    if scale is not None and colored:
        in_space = any(axes.name == "3d" for axes in colored)
        bar = parent.colorbar(scale, ax=all_axes, shrink=0.8, pad=0.1 if in_space else 0.03)
        bar.set_label(label, **_VERBATIM)
    if title is not None:
        (parent.suptitle if len(all_axes) > 1 else all_axes[0].set_title)(title, **_VERBATIM)
    return parent.figure


def _new_axes(in_space: list[bool]) -> list[Axes]:
    columns = math.ceil(math.sqrt(len(in_space))) if len(in_space) > 3 else len(in_space)
    rows = math.ceil(len(in_space) / columns)
    figure = Picture(figsize=(3.4 * columns + 3, 3 * rows + 1.8), layout="constrained")
    all_axes = []
    for i, is_3d in enumerate(in_space):
        all_axes.append(
            figure.add_subplot(rows, columns, i + 1, projection="3d" if is_3d else None)
        )
        if len(in_space) > 1:
            all_axes[-1].set_title(f"sample {i}")
    return all_axes


def _draw_graph(axes: Axes, pieces: Pieces, scale: ScalarMappable | None, label: str) -> None:
    """The values over the one coordinate that varies."""
    x, y = pieces.corners[..., 0], pieces.values
    earlier = axes.get_ylim() if axes.has_data() else ()
    gaps = torch.full_like(x[:, :1], torch.nan)
    style = "." if x.size(1) == 1 else "-|" if scale is None else "-"
    axes.plot(*(torch.cat([v, gaps], 1).flatten().numpy() for v in (x, y)), style)
    if (missing := y.isnan().any(1)).any():
        along = torch.cat([x, gaps], 1)[missing].flatten().numpy()
        foot = axes.get_xaxis_transform()
        axes.plot(along, 0 * along + 0.02, style, color=_MISSING, linewidth=4, transform=foot)
    if scale is None:
        axes.set_yticks([])
        return
    low, high = scale.get_clim()
    ends = [low - (high - low) / 20, high + (high - low) / 20, *earlier]
    axes.set_ylim(min(ends), max(ends))
    axes.set_ylabel(label, **_VERBATIM)


def _draw_plane(axes: Any, pieces: Pieces, scale: ScalarMappable | None) -> None:
    k = pieces.values.size(1)
    if k == 1:
        _draw_points(axes, pieces, scale)
    elif k == 2 or scale is None:
        axes.add_collection(_lines(LineCollection, pieces, scale))
        axes.autoscale_view()
    else:
        # Matplotlib blends the colours of the corners, which is the colour of the blended value
        # only over a short stretch of the scale.
        corners, values = _graded(pieces, scale, steps=24, budget=400_000)
        x, y = corners.flatten(0, 1).T.numpy()
        axes.tripcolor(
            x,
            y,
            values.flatten().numpy(),
            triangles=np.arange(len(x)).reshape(-1, 3),
            shading="gouraud",
            cmap=scale.cmap,
            norm=scale.norm,
            rasterized=True,
        )
    axes.set_aspect("equal")


def _draw_space(axes: Any, pieces: Pieces, scale: ScalarMappable | None) -> None:
    k, had_data = pieces.values.size(1), axes.has_data()
    low, high = pieces.corners.flatten(0, 1).aminmax(dim=0)
    if k == 1:
        _draw_points(axes, pieces, scale, depthshade=scale is None)
    elif k == 2:
        axes.add_collection3d(_lines(art3d.Line3DCollection, pieces, scale))
    else:
        # Each triangle has one colour and one depth, so a long one would hide what is before it.
        length = float((high - low).norm()) / 50
        corners, values = _graded(pieces, scale, steps=48, budget=40_000, length=length)
        normal = torch.linalg.cross(*(corners[:, 1:] - corners[:, :1]).unbind(1))
        light = (normal @ normal.new_tensor(_LIGHT) / normal.norm(dim=1)).abs().nan_to_num(1)
        colors = _colors(values, scale, _PLAIN)
        colors[:, :3] *= 1 - (0.6 if scale is None else 0.25) * (1 - light[:, None].numpy())
        style = {"linewidths": 0, "antialiased": False, "rasterized": True}
        axes.add_collection3d(art3d.Poly3DCollection(corners.numpy(), facecolors=colors, **style))
    # A thin sample gets a thicker box, so that its ticks can be read.
    margin = ((high - low).max() / 4 - (high - low)).clamp(min=0) / 2
    axes.auto_scale_xyz(*torch.stack([low - margin, high + margin], 1).numpy(), had_data)
    axes.set_box_aspect(np.ptp(np.reshape(axes.get_w_lims(), (3, 2)), axis=1), zoom=0.85)
    axes.locator_params(nbins=4)


def _draw_points(axes: Any, pieces: Pieces, scale: ScalarMappable | None, **style: Any) -> None:
    size = min(max(30_000 / len(pieces.values), 1), 40)
    colors = _colors(pieces.values, scale, _INK)
    points = pieces.corners[:, 0].T.numpy()
    axes.scatter(*points, s=size, c=colors, linewidths=0, rasterized=True, **style)


def _lines(kind: Any, pieces: Pieces, scale: ScalarMappable | None) -> Any:
    if scale is None:
        return kind(pieces.corners.numpy(), colors=_INK, linewidths=0.5)
    corners, values = _graded(pieces, scale, steps=128, budget=40_000)
    colors = _colors(values, scale, _INK)
    return kind(corners.numpy(), colors=colors, linewidths=2.5, capstyle="round")


def _colors(values: Tensor, scale: ScalarMappable | None, plain: str) -> np.ndarray:
    """One for each piece, ``[s, 4]``."""
    if scale is None:
        return np.tile(to_rgba(plain), (len(values), 1))
    return scale.to_rgba(values.mean(1).numpy())


def _graded(
    pieces: Pieces, scale: ScalarMappable | None, steps: int, budget: int, length: float = math.inf
) -> Pieces:
    """Pieces whose edges span at most one of the scale's ``steps``, and at most ``length``."""
    low, high = (0, 1) if scale is None else scale.get_clim()

    def excess(a: Pieces, b: Pieces) -> Tensor:
        rise = (a.values.clamp(low, high) - b.values.clamp(low, high)).abs() / (high - low)
        return torch.fmax(steps * rise, (a.corners - b.corners).norm(dim=2) / length)

    return bisected(pieces, excess, budget)
