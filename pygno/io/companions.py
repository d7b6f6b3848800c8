"""The other files that a mesh file draws on, found without parsing it."""

import html
import os
import re
from pathlib import Path

from pygno.io.case_directory import case_files
from pygno.io.registry import suffix_of

_PIECE = rb"""<(?:Piece|DataSet)\b[^>]*?\b(?:Source|file)\s*=\s*(?:"([^"]+)"|'([^']+)')"""
_HEAVY_DATA = (
    rb"""(?i)Format\s*=\s*["'](?:HDF["'][^>]*>([^<]+):[^<:]*|Binary["'][^>]*>([^<]+))</DataItem"""
)
_INCLUDE = rb"""(?im)^[ \t]*(?:\*INCLUDE[ \t]*,[ \t]*INPUT[ \t]*=|INCLUDE\s)\s*["']?([^"',\n]+)"""
_ENSIGHT = rb"""(?im)^\s*(?:model|\w[\w ]* per [\w ]+):.*?"?([^\s"/][^\s"]*)"?\s*$"""
_REFERENCES = {
    **dict.fromkeys((".case", ".encas"), _ENSIGHT),
    **dict.fromkeys((".pvd", ".vtm", ".pvtu", ".pvtp", ".pvts", ".pvtr", ".pvti"), _PIECE),
    **dict.fromkeys((".xdmf", ".xmf"), _HEAVY_DATA),
    **dict.fromkeys((".inp", ".bdf", ".nas", ".fem"), _INCLUDE),
}
# The suffix of a second file with the same stem.
_PARTNERS = {".ele": ".node", ".node": ".ele", ".frd": ".inp", ".cas": ".dat", ".cas.h5": ".dat.h5"}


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
    if suffix in _PARTNERS:
        return [file.with_name(file.name[: -len(suffix)] + _PARTNERS[suffix])]
    if suffix not in _REFERENCES:
        return []
    try:
        matches = re.finditer(_REFERENCES[suffix], file.read_bytes())
    except OSError:  # The reader reports this when the sample is asked for.
        return []
    names = {b"".join(match.groups(b"")).strip() for match in matches}
    named = [html.unescape(os.fsdecode(name)) for name in names if b"\0" not in name]
    if _REFERENCES[suffix] == _ENSIGHT:  # where asterisks stand for the step
        return [part for name in named for part in file.parent.glob(re.sub(r"\*+", "*", name))]
    return [file.parent / name for name in named]
