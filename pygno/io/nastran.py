"""Nastran bulk data, through meshio."""

import io
import re
from pathlib import Path

import meshio

from pygno.io.contents import Contents, Unreadable, meshio_contents, text_of

FORMAT = "Nastran bulk data"

_FACE_OR_SOLID = r"(?m)^C(?:TRI|TRAX|QUAD|SHEAR|PLST|TETRA|PYRA|PENTA|HEXA)"


def read(path: Path) -> Contents:
    text = re.sub(r"\$.*", "", text_of(path).upper().expandtabs(8))
    bulk, ended, _ = text.rpartition("BEGIN BULK")[2].partition("\nENDDATA")
    if not ended:  # meshio would wait for it for ever.
        raise Unreadable("it has no ENDDATA. It is cut short, or is not Nastran bulk data.")
    if card := re.search(r"(?m)^(INCLUDE|GRDSET|BEGIN|GRID\* *,)", bulk):
        raise Unreadable(f"{card[1]} cards are not supported. Write one flat, fixed-field file.")
    mesh = meshio.nastran.read(io.StringIO(f"BEGIN BULK\n{bulk}\nENDDATA\n"))
    if any(mesh.point_data.get("nastran:ref", ())):
        raise Unreadable("GRID points in local coordinate systems are not supported.")
    mesh.point_data, mesh.cell_data = {}, {}
    contents = meshio_contents(mesh)
    # meshio passes over the cards that it does not know.
    if len(re.findall(_FACE_OR_SOLID, bulk)) != (contents.cells.size > 2).sum():
        raise Unreadable(
            "some of its elements are not supported. Use CTRIA3, CQUAD4, CTETRA, CPYRAM, CPENTA "
            "and CHEXA, in small or free fields."
        )
    return contents
