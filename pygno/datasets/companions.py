"""The other files that a mesh file draws on, found without parsing it."""

import html
import os
import re
from pathlib import Path

from pygno.io.formats import suffix_of
from pygno.io.openfoam import case_files

_PIECE = rb"""<(?:Piece|DataSet)\b[^>]*?\b(?:Source|file)\s*=\s*(?:"([^"]+)"|'([^']+)')"""
_HEAVY_DATA = (
    rb"""(?i)Format\s*=\s*["'](?:HDF["'][^>]*>([^<]+):[^<:]*|Binary["'][^>]*>([^<]+))</DataItem"""
)
_INCLUDE = rb"""(?im)^[ \t]*(?:\*INCLUDE[ \t]*,[ \t]*INPUT[ \t]*=|INCLUDE\s)\s*["']?([^"',\n]+)"""
_REFERENCES = {
    **dict.fromkeys((".pvd", ".vtm", ".pvtu", ".pvtp", ".pvts", ".pvtr", ".pvti"), _PIECE),
    **dict.fromkeys((".xdmf", ".xmf"), _HEAVY_DATA),
    **dict.fromkeys((".inp", ".bdf", ".nas", ".fem"), _INCLUDE),
}
_TETGEN = {".ele": ".node", ".node": ".ele"}


def companions(file: Path) -> set[Path]:
    """The pieces, heavy data and includes of a file, and theirs in turn, with links resolved."""
    if file.is_dir() or suffix_of(file) == ".foam":
        return {part.resolve() for part in case_files(file)}
    found, waiting = {file.resolve()}, [file]
    while waiting:
        for other in _named_in(waiting.pop()):
            if other.resolve() not in found:
                found.add(other.resolve())
                waiting.append(other)
    return found - {file.resolve()}


def _named_in(file: Path) -> list[Path]:
    suffix = suffix_of(file)
    if suffix in _TETGEN:
        return [file.with_suffix(_TETGEN[suffix])]
    if suffix not in _REFERENCES:
        return []
    try:
        matches = re.finditer(_REFERENCES[suffix], file.read_bytes())
    except OSError:  # The reader reports this when the sample is asked for.
        return []
    names = {b"".join(match.groups(b"")).strip() for match in matches}
    return [file.parent / html.unescape(os.fsdecode(name)) for name in names if b"\0" not in name]
