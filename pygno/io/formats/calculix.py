"""CalculiX's results, with the sets of the input deck that lies beside them."""

import functools
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pygno.io.contents import Contents, Steps, Unreadable
from pygno.io.formats.abaqus import files as abaqus
from pygno.io.formats.vtk.data import from_dataset

FORMAT = "CalculiX output"

# The header of a result: its value, such as a time, its number of nodes, and its name.
_BLOCK = re.compile(rb"(\n  100C.{6})(.{12})(.{12})(.*\n -4 +)(\S+)")


class _Step(NamedTuple):
    time: float
    counts: dict[str, int]


def read(path: Path) -> Steps:
    try:
        from pyvista_frd import FRDReader
    except ModuleNotFoundError:
        raise Unreadable("this format needs pip install 'pygno[calculix]'.") from None
    raw = path.read_bytes()
    if not raw.rstrip().endswith(b"9999"):
        raise Unreadable("it lacks its last line, 9999. Was the solver stopped?")
    steps: list[_Step] = []

    def numbered(block: re.Match[bytes]) -> bytes:
        """The reader would sort the steps by their value, and merge two modes of one frequency."""
        time, name = float(block[2]), block[5].decode(errors="replace")
        if not steps or steps[-1].time != time or name in steps[-1].counts:
            steps.append(_Step(time, {}))
        steps[-1].counts[name] = int(block[3])
        return b"%s%12.5E%s%s%s" % (block[1], len(steps), block[3], block[4], block[5])

    # It warns of elements that it skips.
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="error", category=UserWarning),
    ):
        Path(folder, path.name).write_bytes(_BLOCK.sub(numbered, raw))
        reader = FRDReader(Path(folder, path.name))
    steps = steps or [_Step(0.0, {})]
    return [functools.partial(_at, path, reader, *step) for step in enumerate(steps)]


def _at(path: Path, reader: Any, number: int, step: _Step) -> Contents:
    if step.counts:
        reader.set_active_time_point(number)
    contents = from_dataset(reader.read()).at(step.time)
    partial = [name for name, count in step.counts.items() if count < len(contents.points)]
    contents.leave_out(partial, "only some of the nodes have them")
    for name in [name for name in contents.point_fields if name.partition("_")[0] in partial]:
        del contents.point_fields[name]
    numbers, deck = contents.point_fields.pop("original_node_ids"), path.with_suffix(".inp")
    if deck.is_file():
        try:
            _add_sets(contents, numbers, *abaqus.read_numbered(deck))
        except Unreadable as error:
            contents.leave_out([f"the sets of {deck.name}"], str(error))
    return contents


def _add_sets(results: Contents, numbers: np.ndarray, deck: Contents, own: np.ndarray) -> None:
    _, here, there = np.intersect1d(numbers, own, return_indices=True)
    rounding = 1e-5 * abs(results.points).max()  # The results have six digits.
    if len(here) < len(numbers) or abs(results.points[here] - deck.points[there]).max() > rounding:
        raise Unreadable("its nodes are not those of the results, as when shells are expanded")
    results.notes += deck.notes
    for name, nodes in deck.groups.items():
        results.add_to_group(name, here[np.isin(there, nodes)])
