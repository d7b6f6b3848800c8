"""pygno's own format: a NumPy archive of every attribute, with no pickle in it.

The entry ``pygno`` is JSON: ``{"version": 1, "tensors": [name, ...], "values": {name: value}}``.
The entry ``tensor_<i>`` is the tensor with the ``i``-th name. A change that an older pygno would
misread needs a higher version.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.storage import Cells, split_cells
from pygno.data import MeshData
from pygno.io.contents import Unreadable
from pygno.io.exporting import as_array
from pygno.quadrature.inputs import check_nodes

HEADER = "pygno"
_VERSION = 1


def save(path: Path, data: Data) -> list[str]:
    """Writes the archive, and returns notes on what it cannot hold."""
    tensors, values, notes = {}, {}, []
    for key, value in data.items():
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, Tensor) or (
            isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
        ):
            tensors[key] = as_array(value)
            continue
        try:
            values[key] = json.loads(json.dumps(value))
        except (TypeError, ValueError):
            notes.append(f"left out {key!r}: it is neither a tensor nor plain numbers and text")
    header = json.dumps({"version": _VERSION, "tensors": list(tensors), "values": values})
    entries: dict = {f"tensor_{i}": array for i, array in enumerate(tensors.values())}
    entries[HEADER] = np.array(header)
    with path.open("wb") as file:  # Given a name, NumPy would add a suffix to ".NPZ".
        np.savez(file, **entries)
    return notes


def load(archive: Mapping[str, np.ndarray]) -> MeshData:
    header = json.loads(str(archive[HEADER]))
    if header["version"] > _VERSION:
        raise Unreadable(
            f"it has format version {header['version']}, and this pygno reads up to {_VERSION}. "
            "Upgrade pygno."
        )
    data = MeshData()
    for i, key in enumerate(header["tensors"]):
        array = archive[f"tensor_{i}"]
        data[key] = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    for key, value in header["values"].items():
        data[key] = value
    n, _ = data.pos.shape
    if "cell_type" in data:
        cells = Cells(data.cell_index, data.cell_size, data.cell_type)
        if cells.size.sum() != len(cells.nodes) or len(cells.size) != len(cells.kind):
            raise Unreadable("its cell_index, cell_size and cell_type do not fit together.")
        check_nodes(cells, n)
        split_cells(*cells)
    return data
