"""What passes between a format and the rest of pygno.

A format is a module with a ``FORMAT``, for messages, and ``read(path)``, which returns
``Contents``, or ``Steps`` if the format can hold a time series. It may have
``write(path, contents)`` too.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np
import torch

from pygno.cells.storage import Cells
from pygno.data import PATCH
from pygno.quadrature.inputs import as_cells

# Most formats have no named groups, but hold a mask as a point field with this before its name.
GROUP_PREFIX = "group:"
# The faces of a patch are marked by a cell field with this before its name.
PATCH_PREFIX = PATCH.removeprefix("cell_")
# More than zlib, LZ4 or LZMA in blocks can shrink their input.
MAX_COMPRESSION = 10_000


class MeshError(ValueError):
    """A file that cannot be read or written as a mesh. The message names it and the cause."""


class Unreadable(ValueError):
    """A cause that a reader recognised, in words for the user."""


@dataclass
class Contents:
    """The arrays of a file, in its own order and precision.

    Attributes:
        groups: The numbers of the nodes in each named group, repeats allowed.
        patches: For the groups that are made of listed faces, the numbers of those cells.
        case_fields: The values of the whole case: text, ``[1]`` or ``[1, k]``.
        flat_axes: The axes along which the file says that nothing varies.
        notes: What the user must be warned of, each a clause that follows the file's name.
        time: That of a step in a series.
    """

    points: np.ndarray
    cells: Cells = field(default_factory=lambda: as_cells([]))
    point_fields: dict[str, np.ndarray] = field(default_factory=dict)
    cell_fields: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    time: float = 0.0
    patches: dict[str, np.ndarray] = field(default_factory=dict)
    case_fields: dict[str, np.ndarray | str] = field(default_factory=dict)
    flat_axes: tuple[int, ...] = ()

    def at(self, time: float) -> "Contents":
        self.time = time
        return self

    def add_to_group(self, name: str, nodes: np.ndarray) -> None:
        self.groups[name] = np.append(self.groups[name], nodes) if name in self.groups else nodes

    def add_node_set(self, name: str, nodes: np.ndarray) -> None:
        """A group of nodes, apart from any group of cells or faces that has the name."""
        is_other = name in self.groups and len(np.setxor1d(self.groups[name], nodes))
        self.groups[f"{name}.nodes" if is_other else name] = nodes

    def add_to_patch(self, name: str, rows: np.ndarray) -> None:
        self.patches[name] = np.append(self.patches[name], rows) if name in self.patches else rows

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        if listed := ", ".join(map(repr, names)):
            self.notes.append(f"left out {listed}: {reason}")

    def fields_and_masks(self) -> dict[str, np.ndarray]:
        """The point fields, and the groups as further point fields."""
        fields = dict(self.point_fields)
        for name, nodes in self.groups.items():
            fields[GROUP_PREFIX + name] = np.zeros(len(self.points), np.uint8)
            fields[GROUP_PREFIX + name][nodes] = 1
        return fields

    def cell_fields_and_masks(self) -> dict[str, np.ndarray]:
        """The cell fields, and the patches as further cell fields."""
        fields = dict(self.cell_fields)
        for name, rows in self.patches.items():
            fields[PATCH_PREFIX + name] = np.zeros(len(self.cells.size), np.uint8)
            fields[PATCH_PREFIX + name][rows] = 1
        return fields

    def masks_to_groups(self) -> None:
        """The inverse of ``fields_and_masks`` and ``cell_fields_and_masks``."""
        for name, mask in list(self.cell_fields.items()):
            if name.startswith(PATCH_PREFIX) and mask.ndim == 1 and np.isin(mask, (0, 1)).all():
                self.add_to_patch(name.removeprefix(PATCH_PREFIX), np.flatnonzero(mask))
                del self.cell_fields[name]
        for name, mask in list(self.point_fields.items()):
            if name.startswith(GROUP_PREFIX) and mask.ndim == 1 and np.isin(mask, (0, 1)).all():
                self.add_to_group(name.removeprefix(GROUP_PREFIX), np.flatnonzero(mask))
                del self.point_fields[name]

    def xyz(self) -> np.ndarray:
        """The points with three coordinates, which is what most formats ask for."""
        if self.points.shape[1] > 3:
            raise ValueError(f"it has room for three coordinates, not {self.points.shape[1]}")
        return np.pad(self.points, [(0, 0), (0, 3 - self.points.shape[1])])


Steps = list[Callable[[], Contents]]


def join(pieces: Sequence[Contents], names: Sequence[str] = ()) -> Contents:
    """One piece after another, sharing no nodes. Each of several with a name becomes a group."""
    if len(pieces) < 2:
        return pieces[0] if pieces else Contents(np.empty((0, 3)))
    first = np.cumsum([0] + [len(piece.points) for piece in pieces]).tolist()
    moved = (p.cells._replace(nodes=p.cells.nodes + first[i]) for i, p in enumerate(pieces))
    cells = Cells(*map(torch.cat, zip(*moved, strict=True)))
    whole = Contents(np.concatenate([piece.xyz() for piece in pieces]), cells)
    for place in ("point_fields", "cell_fields"):
        tables = [getattr(piece, place) for piece in pieces]
        present = dict.fromkeys(name for table in tables for name in table)
        partial = [name for name in present if not all(name in table for table in tables)]
        whole.leave_out(partial, "only some of the pieces have them")
        for name in present:
            if name not in partial:
                getattr(whole, place)[name] = np.concatenate([table[name] for table in tables])
    whole.case_fields = common_case_fields(pieces, whole)
    first_cell = np.cumsum([0] + [len(piece.cells.size) for piece in pieces]).tolist()
    for i, piece in enumerate(pieces):
        whole.notes += piece.notes
        for name, rows in piece.patches.items():
            whole.add_to_patch(name, rows + first_cell[i])
        for name, nodes in piece.groups.items():
            whole.add_to_group(name, nodes + first[i])
        if names and names[i]:
            whole.add_to_group(names[i], np.arange(first[i], first[i + 1]))
    return whole


def common_case_fields(pieces: Sequence[Contents], whole: Contents) -> dict[str, np.ndarray | str]:
    """The case fields on which the pieces that have them agree. ``whole`` notes the others."""
    found = {name: value for piece in pieces for name, value in piece.case_fields.items()}
    differing = {
        name: None
        for piece in pieces
        for name, value in piece.case_fields.items()
        if not same_value(value, found[name])
    }
    whole.leave_out(differing, "the pieces differ in this field data")
    return {name: value for name, value in found.items() if name not in differing}


def same_value(one: np.ndarray | str, other: np.ndarray | str) -> bool:
    has_text = isinstance(one, str) or isinstance(other, str)
    return np.array_equal(one, other, equal_nan=not has_text)


def open_text(path: Path) -> TextIO:
    """Only comments and names hold anything but ASCII, so no number depends on the encoding."""
    return path.open(encoding="utf-8-sig", errors="replace")


def text_of(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def included_text(path: Path, directive: str, parents: tuple[Path, ...] = ()) -> str:
    """The text with each match of ``directive`` replaced by the file that its group names."""
    if path.resolve() in parents:
        raise Unreadable(f"{path.name} includes itself.")

    def expand(match: re.Match[str]) -> str:
        other = path.parent / match[1].strip()
        if not other.is_file():
            raise Unreadable(f"it includes {other}, which is missing.")
        return included_text(other, directive, (*parents, path.resolve()))

    return re.sub(directive, expand, text_of(path))
