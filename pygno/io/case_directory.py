"""The layout of an OpenFOAM case on disk."""

import os
import re
from pathlib import Path

_TIME = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_case(path: str | os.PathLike[str]) -> bool:
    """Whether this is the directory of an OpenFOAM case, be it complete or not."""
    return any(Path(path, part).is_dir() for part in ("constant", "system", "processor0"))


def has_run(path: str | os.PathLike[str]) -> bool:
    """Whether a case holds fields at a time other than that of its initial conditions, zero."""
    case = case_directory(Path(path))
    return any(
        time != 0
        for folder in (case, *case.glob("processor*"))
        for time in time_directories(folder)
    )


def case_files(path: Path) -> list[Path]:
    """The files that decide what a case reads as: its meshes and its fields."""
    case = case_directory(path)
    folders = [
        folder
        for root in (case, *case.glob("processor*"))
        for folder in (root / "constant" / "polyMesh", *time_directories(root).values())
    ]
    return sorted(file for folder in folders for file in folder.rglob("*") if file.is_file())


def case_directory(path: Path) -> Path:
    """ParaView opens a case by an empty file in it."""
    return path if path.is_dir() else path.parent


def time_directories(folder: Path) -> dict[float, Path]:
    """The time directories that hold any field."""
    entries = [e for e in folder.glob("*") if _TIME.fullmatch(e.name) and e.is_dir()]
    return {float(e.name): e for e in entries if any(map(Path.is_file, e.glob("[!.]*")))}
