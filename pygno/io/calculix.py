"""CalculiX's results, with the sets of the input deck that lies beside them."""

import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pygno.io import abaqus
from pygno.io.contents import Contents, Steps, Unreadable
from pygno.io.vtk_data import from_dataset

FORMAT = "CalculiX output"


def read(path: Path) -> Steps:
    try:
        from pyvista_frd import FRDReader
    except ModuleNotFoundError:
        raise Unreadable("this format needs pip install 'pygno[calculix]'.") from None
    if not path.read_bytes().rstrip().endswith(b"9999"):
        raise Unreadable("it lacks its last line, 9999. Was the solver stopped?")
    with warnings.catch_warnings(action="error", category=UserWarning):  # of skipped elements
        reader = FRDReader(path)
    return [functools.partial(_at, path, reader, k) for k in range(len(reader.time_values) or 1)]


def _at(path: Path, reader: Any, step: int) -> Contents:
    if reader.time_values:
        reader.set_active_time_point(step)
    contents = from_dataset(reader.read()).at(reader.active_time_value)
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
