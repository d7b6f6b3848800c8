"""Abaqus input. meshio knows no parts, keeps only the last *NODE and stops at a comment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pygno.io.connectivity import rows_of, starts
from pygno.io.contents import Contents, Unreadable, join
from pygno.io.formats.abaqus.elements import kind_of
from pygno.io.formats.abaqus.sets import Sets
from pygno.io.formats.abaqus.syntax import KeywordBlock, keyword_blocks
from pygno.io.formats.meshio import write as write
from pygno.quadrature.inputs import as_cells

FORMAT = "Abaqus input"


@dataclass
class _Scope:
    """An instance, or the model around the instances. Each numbers its own nodes and elements."""

    prefix: str
    blocks: list[KeywordBlock]
    placement: list[list[str]] = field(default_factory=list)


def read(path: Path) -> Contents:
    return read_numbered(path)[0]


def read_numbered(path: Path) -> tuple[Contents, np.ndarray]:
    """Also gives the number that each node has in its part."""
    scopes = _scopes(path)
    pieces, numbers = zip(*map(_nodes, scopes), strict=True)
    whole = join(pieces)
    whole.cells = as_cells(_elements(scopes, numbers))
    if not len(whole.cells.size):
        raise Unreadable("it has no *ELEMENT. It is cut short, or is not Abaqus input.")
    sets = Sets(whole, {scope.prefix: own for scope, own in zip(scopes, numbers, strict=True)})
    for scope in scopes:
        for block in scope.blocks:
            sets.add(scope.prefix, block)
    sets.make_groups()
    return whole, np.concatenate([own["NSET"] for own in numbers])


def _scopes(path: Path) -> list[_Scope]:
    model = _Scope("", [])
    parts: dict[str, list[KeywordBlock]] = {}
    instances, target = [], model.blocks
    for block in keyword_blocks(path):
        if block.keyword == "PART":
            target = parts[block.options["NAME"].upper()] = []
        elif block.keyword == "INSTANCE":
            target = list(parts[block.options["PART"].upper()])
            instances.append(_Scope(f"{block.options['NAME']}.", target, block.rows()))
        elif block.keyword in ("ENDPART", "ENDINSTANCE"):
            target = model.blocks
        else:
            target.append(block)
    if target is not model.blocks:
        raise Unreadable("its last *PART or *INSTANCE has no end. The file is cut short.")
    return [*(instances or (_Scope(f"{name}.", part) for name, part in parts.items())), model]


def _elements(scopes: list[_Scope], numbers: Sequence[dict[str, np.ndarray]]) -> Iterator[tuple]:
    """Elements of the assembly, such as springs, may join the nodes of several instances."""
    names = [scope.prefix[:-1].upper() for scope in scopes]
    first = starts(np.array([len(own["NSET"]) for own in numbers]))
    for k, scope in enumerate(scopes):
        for block in (block for block in scope.blocks if block.keyword == "ELEMENT"):
            kind, table = kind_of(block.options["TYPE"].upper()), block.table()
            numbers[k]["ELSET"] = np.append(numbers[k]["ELSET"], table[:, 0])
            index, owner = table[:, 1:].copy(), np.full(table.shape, k)
            if "." in block.text:
                owner.flat[:] = [names.index(name) if name else k for name in block.instances()]
            for j in np.flatnonzero(np.bincount(owner.ravel())).tolist():
                own = owner[:, 1:] == j
                index[own] = first[j] + rows_of(numbers[j]["NSET"], index[own])
            yield kind, index[:, [0, 2, 1]] if kind == "line3" else index


def _nodes(scope: _Scope) -> tuple[Contents, dict[str, np.ndarray]]:
    """The nodes of a scope, and the numbers that it calls them by."""
    nodes = np.vstack([np.empty((0, 4)), *(b.table() for b in scope.blocks if b.keyword == "NODE")])
    numbers = {"NSET": nodes[:, 0].astype(np.int64), "ELSET": np.empty(0, np.int64)}
    points = nodes[:, 1:]
    # An instance is moved, and then turned about the line through two points.
    for row in (np.array(row, np.float64) for row in scope.placement):
        if len(row) == 7:
            axis = (row[3:6] - row[:3]) / np.linalg.norm(row[3:6] - row[:3])
            turn = Rotation.from_rotvec(row[6] * axis, degrees=True)
            points = turn.apply(points - row[:3]) + row[:3]
        else:
            points = points + np.pad(row, (0, 3 - len(row)))
    return Contents(points), numbers
