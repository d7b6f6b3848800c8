"""``pygno info``: what a file holds, and what a radius graph on it would cost."""

from typing import Any

from torch import Tensor

from pygno.cli import console
from pygno.cli.refine import default_radii
from pygno.data import MeshData
from pygno.quadrature.elements import ELEMENTS
from pygno.refinement.radii import neighbor_counts

_MEASURES = {0: "measure of the convex hull", 1: "length", 2: "area", 3: "volume"}


def describe(data: MeshData, radii: list[float] | None) -> dict[str, Any]:
    return {
        "format": "pygno.info",
        "version": 1,
        "num_nodes": len(data.pos),
        "unused_nodes": int((data.quad_weight == 0).sum()),
        "bounds": list(zip(data.pos.amin(0).tolist(), data.pos.amax(0).tolist(), strict=True)),
        "cells": {name: len(index) for name, index in data.cells().items()},
        "measure": float(data.quad_weight.sum()),
        "point_fields": {name: _field(value) for name, value in data.point_fields().items()},
        "cell_fields": {name: _field(value) for name, value in data.cell_fields().items()},
        "groups": {
            key.removeprefix("group_"): int(mask.sum())
            for key, mask in data.items()
            if key.startswith("group_")
        },
        "neighbors": [_neighbors(data.pos, r) for r in sorted(set(radii or default_radii(data)))],
    }


def show_description(about: dict[str, Any]) -> None:
    unused = f", {about['unused_nodes']:,} of them in no cell" if about["unused_nodes"] else ""
    dim = max((ELEMENTS[name].dim for name in about["cells"]), default=0)
    lines = {
        "nodes": f"{about['num_nodes']:,} in {len(about['bounds'])}-D{unused}",
        "bounds": " x ".join(f"[{low:.6g}, {high:.6g}]" for low, high in about["bounds"]),
        "cells": _counts(about["cells"]) or "none",
        "groups": _counts(about["groups"]),
        _MEASURES[dim]: f"{about['measure']:.6g}",
    }
    console.say(about["file"], style="bold")
    for label, text in lines.items():
        if text:
            console.say(f"  {label + ':':8}{text}" if len(label) < 7 else f"  {label}: {text}")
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
