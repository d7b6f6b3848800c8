"""``pygno refine``: the radius-refinement test of a default layer."""

from typing import Any

import torch

from pygno.cli import console
from pygno.data import MeshData
from pygno.nn import GNOConv
from pygno.refinement import RadiusReport, radius_study
from pygno.refinement.domain import cell_widths, mesh_of
from pygno.refinement.radii import remarks_on, summary_of, table_of


def default_gno(dim: int, radius: float) -> GNOConv:
    return GNOConv(4, 4, dim, radius, hidden=(32, 32), mollifier="quartic")


def study_gno(
    data: MeshData, radii: list[float], device: torch.device | str = "cpu", **options: Any
) -> RadiusReport:
    return radius_study(
        lambda r: default_gno(data.pos.size(1), r).to(device), data, radii, **options
    )


def default_radii(data: MeshData) -> list[float]:
    """Radii that double, from about the width of the cells that fill most of the domain."""
    mesh = mesh_of(data)
    widths = cell_widths(mesh).sort().values
    filled = (widths**mesh.dim).cumsum(0)
    return doubling_radii(float(widths[torch.searchsorted(filled, filled[-1] / 2)]))


def doubling_radii(width: float) -> list[float]:
    return [float(f"{width:.1g}") * factor for factor in (1, 2, 4, 8)]


def show_radii(report: RadiusReport) -> None:
    header, *rows = table_of(report)
    console.print_table(header, rows, left=2)
    for remark in remarks_on(report):
        console.say(remark)
    console.say(summary_of(report), style="bold")
