"""``pygno info``: what a file holds, what is wrong with it, and what a radius graph would cost."""

import dataclasses
import math
from collections import Counter
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from pygno.cells.elements import ELEMENTS, family_name
from pygno.cells.storage import blocks, split_cells
from pygno.cli import console
from pygno.cli.refine import default_radii, doubling_radii
from pygno.data import MeshData
from pygno.mesh.boundary import Boundary, Sides
from pygno.mesh.cells import dim_of
from pygno.mesh.diagnostics import diagnose
from pygno.mesh.patches import all_patches
from pygno.quadrature.cells.weights import node_weights
from pygno.quadrature.inputs import stored_cells
from pygno.refinement.radii import neighbor_counts
from pygno.transforms import ComputeWeights

_MEASURES = {0: "weight", 1: "length", 2: "area", 3: "volume"}


def describe(data: MeshData, radii: list[float] | None) -> dict[str, Any]:
    # pygno's own format also holds a plain Data, which may lack weights and cells.
    data = data if "quad_weight" in data else ComputeWeights()(data)
    problems = diagnose(data)
    return {
        "format": "pygno.info",
        "version": 1,
        "num_nodes": len(data.pos),
        "unused_nodes": sum(t.count for t in problems if t.kind == "unused_nodes"),
        "bounds": list(zip(data.pos.amin(0).tolist(), data.pos.amax(0).tolist(), strict=True)),
        "cells": _count_cells(data),
        "measure": float(data.quad_weight.sum()),
        "point_fields": {name: _field(value) for name, value in data.point_fields().items()},
        "cell_fields": {name: _field(value) for name, value in data.cell_fields().items()},
        "groups": {name: int(mask.sum()) for name, mask in data.groups().items()},
        "case_fields": {name: _value(value) for name, value in data.case_fields().items()},
        **_boundary(data),
        "neighbors": [_neighbors(data.pos, r) for r in sorted(set(radii or _radii(data)))],
        "trouble": list(map(dataclasses.asdict, problems)),
    }


def show_description(about: dict[str, Any]) -> None:
    dim = max((ELEMENTS[name].dim for name in about["cells"]), default=0)
    lines = {
        "nodes": f"{about['num_nodes']:,} in {len(about['bounds'])}-D",
        "bounds": " x ".join(_interval(*ends) for ends in about["bounds"]),
        "cells": _counts(about["cells"]) or "none",
        "groups": _counts(about["groups"]),
        _MEASURES[dim]: f"{about['measure']:.6g}",
    }
    if about["boundary"] is not None:
        of_sides = _MEASURES[dim - 1] if dim > 1 else "ends"
        lines["walls"] = f"{of_sides} {about['boundary']:.6g}" if about["boundary"] else "none"
        lines["seams"] = f"{about['seams']:,} sides, which are not walls" * bool(about["seams"])
        lines["patches"] = ", ".join(f"{k} ({size:.6g})" for k, size in about["patches"].items())
    lines["case"] = ", ".join(f"{name} = {value}" for name, value in about["case_fields"].items())
    console.say(about["file"], style="bold")
    for label, text in lines.items():
        if text:
            console.say(f"  {label + ':':9}{text}")
    fields = [
        [name, place, str(f["shape"]), _span(f), f"{f['non_finite']:,}"]
        for place in ("point", "cell")
        for name, f in about[f"{place}_fields"].items()
    ]
    if fields:
        console.print_table(["field", "on", "shape", "range", "NaN or inf"], fields, left=3)
    console.print_table(
        ["radius", "fewest neighbours", "median", "most", "edges"],
        [
            [f"{n['radius']:g}", *(f"{n[key]:,}" for key in ("min", "median", "max", "edges"))]
            for n in about["neighbors"]
        ],
    )
    console.say("Problems:" if about["trouble"] else "No problems found.", style="bold")
    for problem in about["trouble"]:
        console.say(f"  {problem['message']}", style="yellow")


def _boundary(data: MeshData) -> dict[str, Any]:
    """The measure of the walls and of each patch, and how many sides lie on seams."""
    if not dim_of(data):
        return {"boundary": None, "seams": 0, "patches": {}}

    def measure(sides: Sides) -> float:
        return float(node_weights(data.pos, split_cells(*sides.cells)).sum())

    boundary = Boundary(data)
    return {
        "boundary": measure(boundary.walls),
        "seams": int(boundary.is_seam.sum()),
        "patches": {name: measure(sides) for name, sides in all_patches(boundary).items()},
    }


def _value(value: Any) -> Any:
    """Text, a number or a list of them. JSON has no NaN."""
    if not isinstance(value, Tensor):
        return value
    numbers = [x if math.isfinite(x) else None for x in value.flatten().tolist()]
    return numbers[0] if len(numbers) == 1 else numbers


def _count_cells(data: MeshData) -> dict[str, int]:
    counts: Counter[str] = Counter()
    if len(data.get("cell_size", ())) or dim_of(data):
        for name, rows, _ in blocks(stored_cells(data)):
            counts[family_name(name)] += len(rows)
    return dict(counts)


def _radii(data: MeshData) -> list[float]:
    """The radii of ``pygno refine``, or multiples of the nodes' spacing where it has none."""
    try:
        return default_radii(data)
    except ValueError:
        places = data.pos.unique(dim=0).numpy()
        spacing = np.median(KDTree(places).query(places, [2])[0])
        return doubling_radii(float(spacing) if len(places) > 1 else 1.0)


def _interval(low: float, high: float) -> str:
    """With enough digits to tell the ends apart, however far they are from zero."""
    digits = 6 + int(math.log10(max(abs(low) / (high - low), 1))) if high > low else 6
    return f"[{low:.{digits}g}, {high:.{digits}g}]"


def _field(value: Tensor) -> dict[str, Any]:
    real = (value.abs() if value.is_complex() else value).double()
    finite = real[real.isfinite()]
    low, high = map(float, finite.aminmax()) if len(finite) else (None, None)
    missing = real.numel() - len(finite)
    return {"shape": list(value.shape), "min": low, "max": high, "non_finite": missing}


def _neighbors(pos: Tensor, radius: float) -> dict[str, Any]:
    counts = neighbor_counts(pos, radius)
    return {
        "radius": radius,
        "min": int(counts.min()),
        "median": int(counts.median()),
        "max": int(counts.max()),
        "edges": round(float(counts.double().mean()) * len(pos)),
    }


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _span(field: dict[str, Any]) -> str:
    return "-" if field["min"] is None else f"{field['min']:.4g} to {field['max']:.4g}"
