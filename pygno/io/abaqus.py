"""Abaqus input files, through meshio."""

import io
import re
from pathlib import Path

import meshio

from pygno.io.contents import Contents, Unreadable, meshio_contents, text_of

FORMAT = "Abaqus input"

# These add or move nodes or elements, and meshio passes over them.
_UNSUPPORTED = {"INCLUDE", "NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY"}
# Abaqus has many names for each shape. meshio knows only some, and always the one on the right.
_SHAPES = {
    r"(D?C(PS|PEG?|AX|2D)|S|M3D|R3D|STRI)3[A-Z]*": "S3",
    r"(D?C(PS|PEG?|AX|2D)|S|M3D|R3D)4([A-Z]+5?)?": "S4",
    r"D?C3D4[A-Z]*": "C3D4",
    r"D?C3D6[A-Z]*": "C3D6",
    r"D?C3D8[A-Z]*": "C3D8",
    r"(T[23]D2|B[23]1)[A-Z]*": "T3D2",
}


def read(path: Path) -> Contents:
    # meshio stops at a comment inside a table and keeps only the last *NODE, so it is given
    # one table of nodes followed by the elements.
    text = re.sub(r"(?m)^[ \t]*\*\*.*\n?", "", text_of(path).upper())
    nodes, elements, keywords = ["*NODE\n"], [], []
    for block in re.split(r"(?m)^[ \t]*\*", text)[1:]:
        line, _, rows = block.partition("\n")
        keyword, *options = "".join(line.split()).split(",")
        keywords.append(keyword)
        if keyword in _UNSUPPORTED or (keyword in ("INSTANCE", "SYSTEM") and rows.strip()):
            raise Unreadable(f"*{keyword} is not supported here. Write a flat input file.")
        if keyword not in ("NODE", "ELEMENT"):
            continue
        if any(option.startswith(("INPUT=", "SYSTEM=C", "SYSTEM=S")) for option in options):
            raise Unreadable(f"*{line.strip()} is not supported. Write a flat input file.")
        if keyword == "NODE":
            nodes.append(re.sub(r"(?m),[ \t]*$", "", rows) + "\n")
        else:
            elements.append(f"*ELEMENT,TYPE={_shape(options)}\n{rows}\n")
    numbers = re.findall(r"(?m)^[ \t]*(\d+)", "".join(nodes))
    if max(map(keywords.count, ("PART", "INSTANCE"))) > 1 or len(set(numbers)) < len(numbers):
        raise Unreadable("it has several parts, or repeats a node number. Write a flat input file.")
    return meshio_contents(meshio.abaqus.read(io.StringIO("".join(nodes + elements))))


def _shape(options: list[str]) -> str:
    name = dict(option.split("=") for option in options if "=" in option)["TYPE"]
    for pattern, shape in _SHAPES.items():
        if re.fullmatch(pattern, name):
            return shape
    raise Unreadable(f"{name} elements are not supported. Use linear solids, shells or beams.")
