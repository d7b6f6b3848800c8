"""Tecplot's text format, through VTK's reader."""

import functools
import re
import tempfile
from pathlib import Path

import numpy as np

from pygno.io.blocks import join_blocks
from pygno.io.contents import Contents, Steps, Unreadable, text_of
from pygno.io.formats.meshio import write as write
from pygno.io.formats.table.files import coordinate_columns
from pygno.io.formats.vtk.data import blocks_of
from pygno.io.formats.vtk.process import load

FORMAT = "Tecplot"

_END = "the end of the file"
_VARIABLES = re.compile(
    r'(?is)\bVARIABLES\s*=((?:"[^"]*"|[^"])*?)(?=\b(?:ZONE|\w*AUXDATA|TEXT|GEOMETRY|TITLE)\b)'
)
# What VTK would misread or refuse, and its plain form: 1D5, 1.0-100, 3*0.5 and a FILETYPE.
_REWRITES = {
    r"(?<=[\d.])[dD](?=[-+]?\d+(?:[\s,]|\Z))": "E",
    r"(\.\d+)([-+]\d{3})(?=[\s,]|\Z)": r"\1E\2",
    r"(?<=[\s,])(\d{1,7})\*([-+.\dEe]+)": lambda match: f"{match[2]}\n" * int(match[1]),
    r"(?i)FILETYPE\s*=\s*(FULL|GRID)": "",
}


def read(path: Path) -> Steps:
    text = re.sub(r"(?m)^\s*#.*", "", text_of(path))
    if not (listed := _VARIABLES.search(text)):
        raise Unreadable("it lacks Tecplot's VARIABLES or ZONE. If it is Fluent's, open its .cas.")
    names = [a or b for a, b in re.findall(r'"([^"]*)"|([^\s,"]+)', listed[1])]
    axes = coordinate_columns(names)
    axes = axes if len(axes) > 1 else [0, 1]
    # VTK would take I, J and K for coordinates too.
    plain = ["XYZ"[axes.index(k)] if k in axes else f"V{k}" for k in range(len(names))]
    text = f"{text[: listed.start(1)]}{', '.join(plain)}\n{text[listed.end() :]}"
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, path.name).write_text(f'{text}\nTITLE="{_END}"\n\n', "utf-8")
        answer = load(FORMAT, Path(folder, path.name))
    if answer["title"] != _END:  # It takes what is missing for zeros.
        raise Unreadable("its zones do not hold as many values as they declare. Is it cut short?")
    for leaf in answer["leaves"]:
        for key in {"point_data", "cell_data"} & leaf.keys():
            leaf[key] = {names[plain.index(name)]: value for name, value in leaf[key].items()}
    times = list(map(_time, re.split(r"(?im)^\s*ZONE\b", text)[1:]))
    if len(times) != sum("points" in leaf for leaf in answer["leaves"]):
        raise Unreadable("VTK cannot read all its zones. Export it as .vtu.")

    def at(time: float) -> Contents:
        zones = zip(blocks_of(answer["leaves"]), times, strict=True)
        now = [block for block, own in zones if own in (None, time)]
        meshes = {
            (b.contents.points.tobytes(), np.asarray(b.contents.cells.nodes).tobytes()) for b in now
        }
        if len(meshes) < len(now):
            raise Unreadable("several of its zones are one mesh. Give each its SOLUTIONTIME.")
        return (join_blocks(now) if len(now) > 1 else now[0].contents).at(time)

    return [functools.partial(at, t) for t in sorted({t for t in times if t is not None}) or [0.0]]


def _time(zone: str) -> float | None:
    """None for a zone that holds at all times."""
    stamp = re.search(r"(?i)SOLUTIONTIME\s*=\s*([-+.\dE]+)", zone)
    return None if not stamp or re.search(r"(?i)STRANDID\s*=\s*0\b", zone) else float(stamp[1])
