"""OpenFOAM case directories, through VTK's reader."""

import functools
import gzip
import re
from pathlib import Path

import numpy as np

from pygno.io.blocks import join_blocks
from pygno.io.case_directory import case_directory, time_directories
from pygno.io.contents import Contents, Steps, Unreadable

FORMAT = "OpenFOAM"

_MESH_FILES = ("points", "faces", "owner", "neighbour", "boundary")


def read(path: Path) -> Steps:
    case = case_directory(path)
    root = _results(case)
    parts = _processors(case) if root != case else [case]
    for part in parts:
        mesh = part / "constant" / "polyMesh"
        if missing := [name for name in _MESH_FILES if _stored(mesh / name) is None]:
            raise Unreadable(
                f"it has no mesh: {mesh.relative_to(case).as_posix()} lacks {', '.join(missing)}. "
                "Run the mesher, or for a case of several regions, export one with foamToVTK."
            )
    times: list[float | None] = [*sorted(time_directories(root))]
    return [functools.partial(_at, case, parts, time) for time in times or [None]]


def _results(case: Path) -> Path:
    """The case itself, or its first processor if the decomposed fields are the later ones."""

    def progress(root: Path) -> tuple[bool, float]:
        has_mesh = _stored(root / "constant" / "polyMesh" / "faces") is not None
        return has_mesh, max(time_directories(root), default=-np.inf)

    root = max(case, case / "processor0", key=progress)
    for collated in case.glob("processors*"):
        if progress(collated) > progress(root):
            raise Unreadable(
                f"its last fields are collated in {collated.name}, which VTK cannot read. Run "
                "reconstructPar."
            )
    return root


def _processors(case: Path) -> list[Path]:
    """VTK reads those that it finds, so a case without one of them would have a hole."""
    parts = sorted(case.glob("processor[0-9]*"))
    for part in parts:
        for number in re.findall(r"\bprocBoundary\d+to(\d+)", _boundary_text(part)):
            if case / f"processor{number}" not in parts:
                raise Unreadable(f"it is decomposed, and processor{number} is missing.")
    return parts


def _check_fields(parts: list[Path], time: float) -> None:
    """VTK passes over a field that is empty, or that some processor has not written."""
    folders = [time_directories(part).get(time) for part in parts]
    files = [
        list(filter(Path.is_file, folder.glob("[!.]*"))) if folder else [] for folder in folders
    ]
    names = {file.name for own in files for file in own}
    for part, own in zip(parts, files, strict=True):
        if missing := names - {file.name for file in own if file.stat().st_size}:
            raise Unreadable(
                f"{part.name} lacks the field {min(missing)} at time {time:g}. Was the solver "
                "stopped while it wrote? Choose an earlier time with step=."
            )


def _stored(file: Path) -> Path | None:
    return next(filter(Path.is_file, (file, file.with_name(f"{file.name}.gz"))), None)


def _at(case: Path, parts: list[Path], time: float | None) -> Contents:
    from pygno.io.formats.vtk.data import blocks_of
    from pygno.io.formats.vtk.process import load

    if time is not None:
        _check_fields(parts, time)
    reader = FORMAT if parts == [case] else f"decomposed {FORMAT}"
    found = blocks_of(load(reader, case / "case.foam", time)["leaves"])  # which need not exist
    blocks, empty = [], _empty_patches(parts[0])
    flat_axes: set[int] = set()
    for block in found:
        block.contents.case_fields.clear()  # VTK adds the path of the case.
        block.contents.point_fields.clear()  # such as the displacement of a moving mesh
        if len(block.contents.cells.size):
            blocks.append(block._replace(names=block.names[1:]))
            if empty.intersection(block.names[1:]):
                flat_axes |= _normal_axes(block.contents)
    contents = join_blocks(blocks).at(time or 0.0)
    contents.flat_axes = tuple(sorted(flat_axes, reverse=True))
    return contents


def _normal_axes(patch: Contents) -> set[int]:
    """The axes that some face of a patch is normal to."""
    nodes, size, _ = (part.numpy() for part in patch.cells)
    corners, first = patch.points[nodes], size.cumsum() - size
    extent = np.maximum.reduceat(corners, first) - np.minimum.reduceat(corners, first)
    return set(extent.argmin(1).tolist())


def _empty_patches(root: Path) -> set[str]:
    """VTK does not tell the type of a patch."""
    return set(re.findall(r'([^\s{}()"]+)"?\s*\{[^{}]*?\btype\s+empty\s*;', _boundary_text(root)))


def _boundary_text(root: Path) -> str:
    """The list of patches, without comments."""
    if (file := _stored(root / "constant" / "polyMesh" / "boundary")) is None:
        return ""
    raw = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    return re.sub(r"(?s)//[^\n]*|/\*.*?\*/", " ", raw.decode(errors="replace"))
