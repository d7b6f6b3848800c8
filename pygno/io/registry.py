"""Which module of ``pygno.io.formats`` serves each suffix. It is imported when first needed."""

import importlib
from pathlib import Path
from types import ModuleType

# An asterisk marks a suffix whose files can hold a time series.
_MODULES = {
    "gmsh.files": ".msh*",
    "vtk.files": ".vtu .vtk .vtp .vts .vtr .vti .pvtu .pvtp .pvts .pvtr .pvti .vtm .pvd* "
    ".vtkhdf* .hdf*",
    "results": ".case* .encas* .cas .cas.h5 .msh.h5 .dat.h5 .e* .exo* .ex2* .exii*",
    "cgns": ".cgns*",
    "tecplot": ".dat* .tec*",
    "calculix": ".frd*",
    "openfoam": ".foam*",
    "xdmf.files": ".xdmf* .xmf*",
    "su2": ".su2",
    "abaqus.files": ".inp",
    "nastran": ".bdf .nas .fem",
    "medit": ".mesh .meshb",
    "stl": ".stl",
    "ply": ".ply",
    "obj": ".obj",
    "off": ".off",
    "glb": ".glb",
    "table.files": ".csv .tsv .xyz .pts .txt",
    "wkt": ".wkt",
    "npz.files": ".npz",
    "meshio": ".avs .dato .dato.gz .ele .f3grid .h5m .hmf .mdpa .med .node .post .post.gz .ugrid "
    ".vol .vol.gz .xml",
}
_MARKED = {suffix: name for name, suffixes in _MODULES.items() for suffix in suffixes.split()}
SUFFIXES = {suffix.rstrip("*"): name for suffix, name in _MARKED.items()}
SERIES_SUFFIXES = tuple(suffix[:-1] for suffix in _MARKED if suffix.endswith("*"))


def suffix_of(path: Path) -> str:
    """In lower case, and with the one before it if that tells the format."""
    return "".join(path.suffixes[-2 if path.suffix.lower() in (".gz", ".h5") else -1 :]).lower()


def format_of(path: Path) -> ModuleType:
    if path.is_dir():
        return importlib.import_module("pygno.io.formats.openfoam")
    if suffix_of(path) not in SUFFIXES:
        raise ValueError(f"the suffix {suffix_of(path)!r} is none of {' '.join(SUFFIXES)}.")
    return importlib.import_module(f"pygno.io.formats.{SUFFIXES[suffix_of(path)]}")


def describe_fault(error: Exception) -> str:
    """Another library's exception, on one short line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")[:200]
