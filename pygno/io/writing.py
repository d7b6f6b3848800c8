"""Writes a mesh beside its destination, reads it back, and only then moves it there."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
from torch_geometric.data import Data

from pygno.cells.elements import family_name
from pygno.cells.storage import blocks
from pygno.files import replacing
from pygno.io.contents import Contents, MeshError
from pygno.io.exporting import as_array, check_single, to_contents
from pygno.io.formats.npz import archive
from pygno.io.importing import warn_of
from pygno.io.reading import parse
from pygno.io.registry import describe_fault, format_of, suffix_of

_REMEDY = "Write .vtu or .npz instead"


def write(path: str | os.PathLike[str], data: Data) -> None:
    """Writes a mesh or cloud with its fields and groups, in the format of the suffix.

    ``.npz`` is pygno's own format and keeps every attribute as it is. The others get the mesh
    with ``origin`` added back, its fields under their original names, and every other tensor
    that has a row for each node, such as ``x``, ``y`` or a prediction. A warning names whatever
    the format cannot hold. If writing fails, an existing file stays as it was.

    Args:
        path: The file. ``.vtu`` suits ParaView and holds every kind of cell.
        data: One mesh, not a ``Batch``.

    Raises:
        MeshError: If the format cannot hold the cells, or the file cannot be made.

    Example:
        >>> mesh.prediction = model(mesh)
        >>> pygno.write("result.vtu", mesh)
    """
    check_single(data)
    file = Path(path)
    try:
        with replacing(file) as draft:
            notes = archive.save(draft, data) if suffix_of(file) == ".npz" else _export(draft, data)
    except OSError as error:
        raise MeshError(f"{file}: it cannot be written ({error.strerror or error}).") from error
    except ValueError as error:
        raise MeshError(f"{file}: {error}") from error
    warn_of(notes, file)


def _export(draft: Path, data: Data) -> list[str]:
    writer, contents = format_of(draft), to_contents(data)
    if not hasattr(writer, "write"):
        raise ValueError(f"this format is only read. {_REMEDY}.")
    holds_cells = getattr(writer, "HOLDS_CELLS", True)
    if not holds_cells and "quad_weight" in data:  # The points alone would get other weights.
        contents.point_fields["quad_weight"] = as_array(data.quad_weight)
    try:
        writer.write(draft, contents)
        kept = parse(draft)
    except OSError:
        raise
    except ModuleNotFoundError as error:
        raise ValueError(f"this format needs {error.name}. Install it with pip.") from error
    except Exception as error:  # Writers refuse a mesh with errors of every class.
        detail = str(error).rstrip(".") if isinstance(error, ValueError) else describe_fault(error)
        raise ValueError(
            f"the mesh cannot be written in this format ({detail}). {_REMEDY}."
        ) from error
    assert isinstance(kept, Contents)
    kept.masks_to_groups()
    _compare(contents, kept, holds_cells)
    return contents.notes


def _compare(given: Contents, kept: Contents, holds_cells: bool) -> None:
    """Refuses a file that has lost cells, and notes anything else that it has lost."""
    if lost := _census(given) - _census(kept):
        if holds_cells:
            raise ValueError(f"this format cannot hold its {', '.join(lost)} cells. {_REMEDY}.")
        given.notes.append(f"left out the cells, which a table of points cannot hold. {_REMEDY}")
    before, after = given.xyz(), kept.xyz()
    tolerance = 1e-6 * np.ptp(before, axis=0).max()
    if before.shape != after.shape or not np.allclose(before, after, rtol=0, atol=tolerance):
        given.notes.append(f"this format renumbers or rounds the nodes. {_REMEDY}")
    missing = [
        name
        for place in ("point_fields", "cell_fields", "case_fields", "groups")
        for name in getattr(given, place)
        if name not in getattr(kept, place)
    ]
    given.leave_out(missing, f"this format cannot hold them under these names. {_REMEDY}")
    if holds_cells:
        faces = [name for name in given.patches if name not in kept.patches and name in kept.groups]
        given.leave_out(faces, f"this format keeps only the nodes of these patches. {_REMEDY}")


def _census(contents: Contents) -> Counter[str]:
    census: Counter[str] = Counter()
    for name, rows, _ in blocks(contents.cells):
        census[family_name(name)] += len(rows)
    return census
